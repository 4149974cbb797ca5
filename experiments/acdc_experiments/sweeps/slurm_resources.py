"""The cores and memory that a Slurm job asks for. Many sites give one core and 1 GB by default."""

import dataclasses
import math
import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from typing import Any

from acdc_envs.machine.devices import CARDS, Device
from acdc_envs.physics import BACKENDS
from acdc_envs.robot import MujocoTask
from acdc_experiments.sweeps.plan import WaveLimits
from acdc_experiments.sweeps.study import Study
from acdc_jax.config.config import Config
from acdc_jax.runs import memory
from acdc_jax.runs.shapes import require_shapes

_GB, _MIB = 10**9, 2**20
_CORES_TO_COMPUTE, _CORES_TO_COMPILE = 8, 4
# For JAX, CUDA's libraries and the compiler.
_GPU_PROCESS_BYTES = 8 * _GB
# A first compilation on the CPU may briefly take this much, before any state exists.
_COMPILER_BYTES = 2 * _GB
# A job on the CPU narrows its waves to fit, and a larger request would wait longer in the queue.
_MOST_FOR_A_WAVE = 16 * _GB
_CPU = Device("cpu", "cpu", _MOST_FOR_A_WAVE)
_CORE_OPTIONS = {"cpus-per-task", "cpus-per-gpu", "mincpus", "exclusive"}
_MEMORY_OPTIONS = {"mem", "mem-per-cpu", "mem-per-gpu"}


def asks_for_a_gpu(options: Mapping[str, Any]) -> bool:
    """Return whether sbatch's `options`, or its environment variables, give the job a GPU."""
    for name, value in _with_environment(options).items():
        for item in str(value).split(","):
            is_gpu = name.startswith("gpus") or (
                name.startswith(("gres", "tres-per"))
                and re.match(r"(gres[:/])?(gpu|mps|shard)\b", item)
            )
            if is_gpu and not re.search(r"(^|[:=])0$", item):
                return True
    return False


def resources(study: Study, jobs: int, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return sbatch's options for each job's cores and memory, where the user has given none.

    Slurm refuses a job that no node can hold, so the request stays within the largest node. A
    cluster that does not account for memory reports 1 MB, and is asked for none.
    """
    has_gpu, given = asks_for_a_gpu(options), _with_environment(options)
    # Presets are the same on every card.
    configs = dataclasses.replace(study, device=CARDS["h100"] if has_gpu else _CPU).configs()
    kinds = list({config.group: config for config in configs}.values())
    for trainer in (config.trainer() for config in kinds):  # Sizing a run traces its task.
        require_shapes(trainer)
    if has_gpu:
        cores = _CORES_TO_COMPUTE if any(map(_simulates_on_the_host, kinds)) else _CORES_TO_COMPILE
        # Saving holds about two copies of one run's state on the host.
        least = _GPU_PROCESS_BYTES + 2 * max(memory.state_bytes(c.trainer()) for c in kinds)
        wanted = least
    else:
        cores = _CORES_TO_COMPUTE
        least, wanted = _for_waves(kinds, study.limits, math.ceil(len(configs) / jobs))

    most_cores, most_bytes = _largest_node(given.get("partition"))
    asked: dict[str, Any] = {}
    if _CORE_OPTIONS.isdisjoint(given):
        asked["cpus-per-task"] = min(cores, most_cores)
    if _MEMORY_OPTIONS.isdisjoint(given) and least <= most_bytes:
        asked["mem"] = f"{math.ceil(min(wanted, most_bytes) / _MIB)}M"
    return asked


def _simulates_on_the_host(config: Config) -> bool:
    return isinstance(config.make_task(), MujocoTask) and not BACKENDS[config["backend"]].on_device


def _for_waves(kinds: list[Config], limits: WaveLimits, runs: int) -> tuple[int, int]:
    """The memory that a job on the CPU needs for one run at a time, and for a wave."""
    footprints = [memory.footprint(config.trainer(), _CPU) for config in kinds]
    alone = max(_COMPILER_BYTES, *(footprint.of(1) for footprint in footprints))
    together = max(footprint.of(min(runs, limits.most_runs)) for footprint in footprints)
    wave = max(alone, limits.memory_bytes or min(together, _MOST_FOR_A_WAVE))
    usable_share = memory.available_bytes(_CPU) / _CPU.memory_bytes
    return math.ceil(alone / usable_share), math.ceil(wave / usable_share)


def _largest_node(partition: str | None) -> tuple[float, float]:
    """The cores and bytes of the partition's largest node, or no bound if sinfo does not tell."""
    listing = ""
    if shutil.which("sinfo"):
        command = ["sinfo", "--noheader", "--exact", "--format=%P %c %m"]
        listing = subprocess.run(command, capture_output=True, text=True).stdout
    nodes = [
        (int(cores), int(mebibytes) * _MIB)
        for name, is_default, cores, mebibytes in re.findall(r"(\S+?)(\*?) (\d+) (\d+)", listing)
        if (name in str(partition).split(",") if partition else is_default)
    ]
    return max(nodes, default=(math.inf, math.inf))


def _with_environment(options: Mapping[str, Any]) -> dict[str, Any]:
    """sbatch reads most options from variables too, as SBATCH_GRES for gres."""
    variables = {
        name.removeprefix("SBATCH_").lower().replace("_", "-").replace("mem-per-node", "mem"): value
        for name, value in os.environ.items()
        if name.startswith("SBATCH_") and value
    }
    return {**options, **variables}
