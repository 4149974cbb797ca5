"""Finding this machine's GPUs without taking any of their memory."""

import functools
import json
import os
import shutil
import subprocess
import sys

import jax

from acdc_envs.machine.devices import Device

# JAX cannot close a card that it has opened, so a process of its own looks at them.
_PROBE = """
import json, jax
from acdc_envs.machine.devices import as_gpu
print(json.dumps([as_gpu(device)[1:] for device in jax.devices("gpu")]))
"""


@functools.cache
def several_gpus() -> dict[str, Device]:
    """Return JAX's GPUs, by their names in CUDA_VISIBLE_DEVICES, if there are several.

    In that case this process is kept to the CPU from here on, and leaves the cards to its workers.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not shutil.which("nvidia-smi") or (visible is not None and "," not in visible):
        return {}
    sparing = os.environ | {
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    probe = subprocess.run([sys.executable, "-P", "-c", _PROBE], env=sparing, capture_output=True)
    # If JAX can use no card, the sweep stays in this process, which explains why.
    found = [] if probe.returncode else json.loads(probe.stdout.splitlines()[-1])
    if len(found) < 2:
        return {}
    jax.config.update("jax_platforms", "cpu")
    names = visible.split(",") if visible else [str(number) for number in range(len(found))]
    return {name.strip(): Device("gpu", *card) for name, card in zip(names, found, strict=False)}
