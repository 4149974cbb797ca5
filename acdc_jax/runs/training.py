"""Training, or resuming, one run."""

import contextlib
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs.devices import local_device
from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.physics import BACKEND_NAMES
from acdc_jax.host.console import say
from acdc_jax.host.signals import Interrupted
from acdc_jax.runs import disk, memory
from acdc_jax.runs.display import describe
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.run import Run, keeping_backend, require_32_bits
from acdc_jax.runs.shapes import require_shapes
from acdc_jax.runs.wandb_logger import WandbLogger
from acdc_jax.runs.wave import Wave
from acdc_jax.settings.config import Config
from acdc_jax.settings.naming import method_name


def train(config: Config | Mapping[str, Any]) -> Path:
    """Train, or resume, the run that `config` describes, and return its folder.

    `config` is a `Config`, or a mapping of the arguments for one. A wrong setting or folder raises
    `UsageError`, and a run that diverges raises `SimulationError`.
    """
    require_32_bits()
    config = as_begun(config if isinstance(config, Config) else Config(**config))
    for _ in train_epochs(config):
        pass
    return config.folder


def train_epochs(config: Config) -> Generator[dict[str, float], None, None]:
    """Train as `train` does, and yield each epoch's metrics once they are logged."""
    require_32_bits()
    config.require_device()
    run = Run(as_begun(config))
    run.fall_back_if_damaged()
    if run.is_finished:
        run.drop_unwanted_states()
        advice = (
            "It kept only its policy" if run.has_policy_only else "A larger --epochs extends it"
        )
        say(f"{run.folder.path} has finished {run.saved_epochs} epochs. {advice}.")
        return
    require_shapes(run.trainer)
    memory.require_memory(run.trainer, run.config.group, local_device().memory_bytes)
    disk.require_space(need := disk.need_of([[run]]), run.folder.path)
    say(f"{describe(run.config)}\n{need.describe()}")
    with WandbLogger() as wandb, contextlib.closing(Wave([run], 1).train(wandb)) as epochs:
        try:
            for _ in epochs:
                yield run.history[-1]
        except Interrupted:
            if not run.is_finished:
                raise
    if run.failure:
        raise SimulationError(run.failure)


def as_begun(config: Config) -> Config:
    """Return `config` with the folder and the backend of the run that it has begun, if any.

    The default folder's name follows from the preset, which a release or `auto` may have changed.
    """
    folders = [config.folder]
    if not config["out"]:
        for digest in ("", "-" + "[0-9a-f]" * 8):
            pattern = f"{method_name(config)}{digest}-seed{config['seed']}"
            folders += sorted(config.folder.parent.glob(pattern))
    in_own_folder = []
    for folder in folders:
        # `Run` explains a fault in this request's own folder, and other folders do not matter.
        with contextlib.suppress(UsageError):
            stored, kept = RunFolder(folder).read_config(), config
            if config.backend_is_auto and stored.get("backend") in BACKEND_NAMES:
                kept = keeping_backend(config, stored["backend"])
            if kept.wrote(stored):
                return kept if kept.folder == folder else kept.moved_to(folder)
            in_own_folder += [kept] if kept.folder == folder else []
    return in_own_folder[0] if in_own_folder else config
