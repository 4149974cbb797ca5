"""Training, or resuming, one run."""

import contextlib
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs.errors import SimulationError
from acdc_jax import memory
from acdc_jax.config import Config
from acdc_jax.console import say
from acdc_jax.display import describe
from acdc_jax.run import Run
from acdc_jax.signals import Interrupted
from acdc_jax.wandb_logger import WandbLogger
from acdc_jax.wave import Wave


def train(config: Config | Mapping[str, Any]) -> Path:
    """Train, or resume, the run that `config` describes, and return its folder."""
    config = config if isinstance(config, Config) else Config(**config)
    for _ in train_epochs(config):
        pass
    return config.folder


def train_epochs(config: Config) -> Generator[dict[str, float], None, None]:
    """The same, giving each epoch's metrics once they are logged."""
    config.require_device()
    run = Run(config)
    run.fall_back_if_damaged()
    if run.is_finished:
        done = len(run.folder.history(run.saved_epochs))
        say(f"{run.folder.path} has finished {done} epochs. A larger --epochs extends it.")
        return
    memory.require_room(run.config.trainer(), run.config.group, memory.total_bytes())
    say(describe(run.config))
    with WandbLogger() as wandb, contextlib.closing(Wave([run], 1).train(wandb)) as epochs:
        try:
            for _ in epochs:
                yield run.history[-1]
        except Interrupted:
            if not run.is_finished:
                raise
    if run.failure:
        raise SimulationError(run.failure)
