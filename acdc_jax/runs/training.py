"""Training, or resuming, one run."""

import contextlib
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acdc_envs import registry
from acdc_envs.errors import SimulationError
from acdc_envs.tasks.gym import task as gym
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.config.naming import method_name
from acdc_jax.host.console import say
from acdc_jax.host.signals import Interrupted
from acdc_jax.runs import disk, memory
from acdc_jax.runs.display import describe, epochs_in_words
from acdc_jax.runs.resuming import BegunRuns, as_stored
from acdc_jax.runs.run import Run, require_32_bits
from acdc_jax.runs.shapes import require_shapes
from acdc_jax.runs.wandb_logger import WandbLogger
from acdc_jax.runs.watching import require_filmable
from acdc_jax.runs.wave import Wave

_MOST_COMPILED_GROUPS = 8
_compiled_groups: set[str] = set()
_code_in_use: dict[str, str] = {}  # By the name of each user's class that has trained here.


def train(
    config: Config | Mapping[str, Any], callback: Callable[[dict[str, float]], Any] | None = None
) -> Path:
    """Train, or resume, the run that `config` describes, and return its folder.

    `config` is a `Config`, or a mapping of the arguments for one. A wrong setting or folder raises
    `UsageError`, and a run that diverges raises `SimulationError`.

    `callback` is called with each epoch's metrics. If it returns True, the run is saved and stops
    there, and the same call resumes it.
    """
    run = open_run(config if isinstance(config, Config) else Config(**config))
    with contextlib.closing(_epochs(run)) as epochs:
        for metrics in epochs:
            answer = callback(dict(metrics)) if callback else None
            if isinstance(answer, bool | np.bool_ | jax.Array) and answer:
                break
    return run.folder.path


def train_epochs(config: Config) -> Generator[dict[str, float], None, None]:
    """Train as `train` does, and yield each epoch's metrics once they are logged."""
    yield from _epochs(open_run(config))


def _epochs(run: Run) -> Generator[dict[str, float], None, None]:
    run.config.require_device()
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
    require_filmable([run])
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


def open_run(config: Config) -> Run:
    """Return the run that `config` resumes or begins, and say what is unusual about it."""
    require_32_bits()
    run = Run(as_begun(_with_current_code(config)))
    for note in run.notes:
        say(note)
    return run


def as_begun(config: Config) -> Config:
    """Return `config` with the folder and the settings of the run that it has begun, if any."""
    if config["out"]:
        return as_stored(config)
    parent, method = config.folder.parent, method_name(config).partition("-")[0]
    begun = BegunRuns([parent], f"{method}-*-seed{config['seed']}")
    if why := begun.why_new(placed := begun.placed(config, parent)):
        say(why)
    return placed


def _with_current_code(config: Config) -> Config:
    """In a notebook, a class stays the same object when a value or function that it uses changes.

    The tasks and programs that were made for it would then go on with the earlier ones.
    """
    code = {config[role]: one for role, one in config.code.items()}
    was_edited = any(_code_in_use.get(name, one) != one for name, one in code.items())
    if isinstance(task := config.make_task(), gym.GymTask):
        is_stale = gym.was_redefined(config["task"], type(task))
    else:  # The user may have built this task, and then edited it, before its first run.
        is_stale = config["task"] in code.keys() - _code_in_use.keys()
    _code_in_use.update(code)
    if not (was_edited or is_stale):
        return config
    registry.forget_tasks()
    if was_edited:
        jax.clear_caches()
    fresh = Config(device=config.device, **config.given)
    return fresh.moved_to(config.folder) if config["out"] else fresh
