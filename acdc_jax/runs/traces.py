"""Keeping traced programs between commands. JAX must trace one to find it in its own cache.

A stale program would be a wrong result. So one is kept only where its key covers all that could
shape it, which rules out any process that runs a user's code: that may read files, or patch ours.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import pickle
import platform
import sys
import uuid
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

import acdc_envs
import acdc_jax
from acdc_envs.machine.cache import cache_folder
from acdc_envs.plugins import loading
from acdc_envs.plugins.locations import is_users
from acdc_envs.robot import MujocoTask
from acdc_envs.sensing import sensing_of
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.loop import Trainer
from acdc_jax.runs.run import environment

_LIBRARIES = (
    "chex", "flax", "gymnasium_robotics", "jax", "jaxlib", "mujoco", "mujoco.mjx", "numpy", "optax",
    "scipy",
)  # fmt: skip


def call(function: Callable, trainers: Trainer, *rest: Any) -> Any:
    """Return `function(trainers, *rest)` under `jit`, from an earlier command's trace if possible.

    The function's name must tell it from any other. A trace that is not kept is exported too,
    since that changes how XLA rounds, and a run must give the same bits however it is started.
    """
    if isinstance(task := trainers.schedule.task, GymTask):  # It is never kept.
        return function(trainers, *rest)
    leaves, structure = jax.tree.flatten((trainers, *rest))
    folder = cache_folder("traces") if not _runs_users_code() and _code() else None
    file = folder and folder / f"{function.__name__.strip('_')}-{key(trainers, *rest)}"
    if not (entry := file and _read(file)):
        results = []  # Their structure, which `jax.export` cannot store.

        @jax.jit
        def flat(*leaves: Any) -> list:
            outputs, tree = jax.tree.flatten(function(*jax.tree.unflatten(structure, leaves)))
            results.append(tree)
            return outputs

        flat.trace(*leaves)  # Its errors are not those of exporting.
        allowed = [*map(jax.export.DisabledSafetyCheck.custom_call, _host_names(task))]
        try:
            exported = jax.export.export(flat, disabled_checks=allowed)(*map(jax.typeof, leaves))
        except (NotImplementedError, ValueError):  # It calls Python or Warp, in this process.
            return jax.tree.unflatten(results[0], flat(*leaves))
        entry = exported.serialize(), results[0]
        if file:
            _write(file, entry)
    return jax.tree.unflatten(entry[1], jax.export.deserialize(entry[0]).call(*leaves))


def key(trainers: Trainer, *rest: Any) -> str:
    """Return a digest of all that shapes a program of ours with these arguments."""
    task, (leaves, structure) = trainers.schedule.task, jax.tree.flatten((trainers, *rest))
    # The structure spells out the task, the parts and every setting that is not traced.
    arguments = structure, [*map(jax.typeof, leaves)], sensing_of(task)
    variables = sorted(item for item in os.environ.items() if item[0].startswith(("JAX_", "FLAX_")))
    machine = environment(), platform.machine(), variables
    facts = _code(), arguments, task.provenance(), _host_names(task), machine
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _runs_users_code() -> bool:
    main = sys.modules["__main__"]
    script = Path(getattr(main, "__file__", ""))
    if loading.imported or not (script.name == "acdc" or script.parent.name == "acdc_experiments"):
        return True
    tops = {name: one for name, one in sys.modules.copy().items() if "." not in name}
    return any(
        is_users(k) for k, one in tops.items() if one is not main and hasattr(one, "__file__")
    )


@functools.cache
def _code() -> str | None:
    """A digest of our source and of the libraries, or None if they changed since we were loaded."""
    ours = [Path(one.__path__[0]).rglob("*.py") for one in (acdc_envs, acdc_jax)]
    files = [file for package in ours for file in sorted(package)]
    # Installing a library writes this file anew, even if it does not hold the version.
    theirs = [Path(str(spec.origin)) for spec in map(importlib.util.find_spec, _LIBRARIES) if spec]
    try:
        facts = [file.read_bytes() for file in files], [file.stat().st_ctime for file in theirs]
        changed = max(file.stat().st_ctime for file in files + theirs)
    except OSError:
        return None
    return hashlib.sha256(pickle.dumps(facts)).hexdigest() if changed < acdc_jax._LOADED else None


def _host_names(task: Task) -> tuple[str, ...]:
    """The names under which the program calls MuJoCo, which depend on the tasks made earlier."""
    if isinstance(task, MujocoTask) and task.backend == "native":
        return task.physics.host_names
    return ()


def _read(file: Path) -> tuple[bytearray, Any] | None:
    try:
        return pickle.loads(zlib.decompress(file.read_bytes()))
    except (OSError, zlib.error):  # It is missing, or fails zlib's checksum.
        return None


def _write(file: Path, entry: tuple[bytearray, Any]) -> None:
    draft = file.with_name(f".{uuid.uuid4().hex}")  # Other commands may be writing the same entry.
    with contextlib.suppress(OSError):
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(zlib.compress(pickle.dumps(entry), 1))
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
