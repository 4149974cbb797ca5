"""Training, or resuming, one run."""

import contextlib
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.physics import BACKENDS
from acdc_jax import loop
from acdc_jax.config.backend_choice import Choice
from acdc_jax.config.config import Config
from acdc_jax.config.naming import method_name
from acdc_jax.host.console import say
from acdc_jax.host.signals import Interrupted
from acdc_jax.runs import disk, memory
from acdc_jax.runs.display import describe, epochs_in_words
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.placing import BegunRuns
from acdc_jax.runs.run import Run, require_32_bits
from acdc_jax.runs.shapes import require_shapes
from acdc_jax.runs.wandb_logger import WandbLogger
from acdc_jax.runs.wave import Wave

_MOST_COMPILED_GROUPS = 8
_compiled_groups: set[str] = set()


def train(
    config: Config | Mapping[str, Any], callback: Callable[[dict[str, float]], Any] | None = None
) -> Path:
    """Train, or resume, the run that `config` describes, and return its folder.

    `config` is a `Config`, or a mapping of the arguments for one. A wrong setting or folder raises
    `UsageError`, and a run that diverges raises `SimulationError`.

    `callback` is called with each epoch's metrics. If it returns True, the run is saved and stops
    there, and the same call resumes it.
    """
    require_32_bits()
    config = as_begun(config if isinstance(config, Config) else Config(**config))
    with contextlib.closing(train_epochs(config)) as epochs:
        for metrics in epochs:
            answer = callback(dict(metrics)) if callback else None
            if isinstance(answer, bool | np.bool_ | jax.Array) and answer:
                break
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
        say(f"{run.folder.path} has finished {epochs_in_words(run.saved_epochs)}. {advice}.")
        return
    require_shapes(run.trainer)
    run.require_source()
    memory.warn_if_short(run.trainer, run.config.group)
    if problem := disk.shortfall(need := disk.need_of([[run]]), run.folder.path):
        say(f"Warning: {problem}")
    say(f"{describe(run.config)}\n{need.describe()}")
    _make_room_to_compile(run.config.group)
    with WandbLogger() as wandb, contextlib.closing(Wave([run], 1).train(wandb)) as epochs:
        try:
            for _ in epochs:
                yield run.history[-1]
        except Interrupted:
            if not run.is_finished:
                raise
    if run.failure:
        raise SimulationError(run.failure)


def _make_room_to_compile(group: str) -> None:
    """Forget the compiled programs once too many groups have one. Another seed adds no group."""
    if len(_compiled_groups | {group}) > _MOST_COMPILED_GROUPS:
        loop.forget_programs()
        _compiled_groups.clear()
    _compiled_groups.add(group)


def as_begun(config: Config) -> Config:
    """Return `config` with the folder and the backend of the run that it has begun, if any."""
    if config["out"]:
        # `Run` explains a fault in the folder.
        with contextlib.suppress(UsageError):
            return _moved(
                _on_backend_of(config, RunFolder(config.folder).read_config()), config.folder
            )
        return config
    begun = BegunRuns(config.folder.parent.glob(f"{method_name(config)}*-seed{config['seed']}"))
    for folder in sorted(begun.stored, key=lambda folder: folder != config.folder):
        with contextlib.suppress(UsageError):  # This request cannot run on that backend.
            kept = _on_backend_of(config, begun.stored[folder])
            if begun.folder_of(kept) == folder:
                return _moved(kept, folder)
    return _moved(config, begun.folder_of(config))


def _on_backend_of(config: Config, stored: Mapping[str, Any]) -> Config:
    """`auto` may choose differently today, and the preset goes by its choice."""
    is_free = config.backend_is_auto and stored.get("backend") in [*BACKENDS]
    return config.choosing(Choice.kept(stored["backend"])) if is_free else config


def _moved(config: Config, folder: Path) -> Config:
    return config if config.folder == folder else config.moved_to(folder)
