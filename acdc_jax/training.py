"""Training, or resuming, one run."""

import contextlib
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs.devices import local_device
from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.physics import BACKEND_NAMES
from acdc_jax import disk, memory
from acdc_jax.config import Config
from acdc_jax.console import say
from acdc_jax.display import describe
from acdc_jax.naming import method_name
from acdc_jax.run import Run, keeping_backend, require_32_bits
from acdc_jax.run_folder import RunFolder
from acdc_jax.signals import Interrupted
from acdc_jax.wandb_logger import WandbLogger
from acdc_jax.wave import Wave


def train(config: Config | Mapping[str, Any]) -> Path:
    """Train, or resume, the run that `config` describes, and return its folder."""
    require_32_bits()
    config = _as_begun(config if isinstance(config, Config) else Config(**config))
    for _ in train_epochs(config):
        pass
    return config.folder


def train_epochs(config: Config) -> Generator[dict[str, float], None, None]:
    """Train as `train` does, and yield each epoch's metrics once they are logged."""
    require_32_bits()
    config.require_device()
    run = Run(_as_begun(config))
    run.fall_back_if_damaged()
    if run.is_finished:
        run.drop_unwanted_states()
        advice = (
            "It kept only its policy" if run.has_policy_only else "A larger --epochs extends it"
        )
        say(f"{run.folder.path} has finished {run.saved_epochs} epochs. {advice}.")
        return
    run.require_shapes()
    memory.require_room(run.trainer, run.config.group, local_device().memory_bytes)
    disk.require_room(need := disk.need_of([[run]]), run.folder.path)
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


def _as_begun(config: Config) -> Config:
    """If `auto` chose the backend and this request has begun a run, use that run's backend."""
    if not config.backend_is_auto:
        return config
    folders = [config.folder]
    if not config["out"]:  # The default folder's name depends on the backend's preset.
        folders += sorted(config.folder.parent.glob(f"{method_name(config)}*-seed{config['seed']}"))
    for folder in folders:
        # `Run` explains a fault in this request's own folder, and other folders do not matter.
        with contextlib.suppress(UsageError):
            backend = RunFolder(folder).read_config().get("backend")
            if (
                backend in BACKEND_NAMES
                and (kept := keeping_backend(config, backend)).folder == folder
            ):
                return kept
    return config
