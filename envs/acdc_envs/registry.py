"""Tasks by name."""

import functools
import os
import re
from collections.abc import Iterable
from typing import Any

import gymnasium

from acdc_envs.errors import UsageError, choose
from acdc_envs.physics import resolve_backend
from acdc_envs.plugins.loading import GYM, is_plugin, load_class, resolve
from acdc_envs.sensing import with_sensing
from acdc_envs.settings import settings_of
from acdc_envs.task import Task, TaskSpec
from acdc_envs.tasks.fetch import tasks as fetch
from acdc_envs.tasks.fetch.stack import FetchStack
from acdc_envs.tasks.gym import task as gym
from acdc_envs.tasks.hand import manipulate
from acdc_envs.tasks.hand.reach import HandReach
from acdc_envs.tasks.point_mass import PointMass
from acdc_envs.tasks.walker.tasks import MostlyInfeasible, MostlyTrivial

TASKS: dict[str, type[Task]] = {
    "fetch_reach": fetch.FetchReach,
    "fetch_push": fetch.FetchPush,
    "fetch_slide": fetch.FetchSlide,
    "fetch_pick_and_place": fetch.FetchPickAndPlace,
    "fetch_stack": FetchStack,
    "hand_reach": HandReach,
    "hand_block_full": manipulate.BlockFull,
    "hand_block_rotate_xyz": manipulate.BlockRotateXyz,
    "hand_block_rotate_z": manipulate.BlockRotateZ,
    "hand_block_rotate_parallel": manipulate.BlockRotateParallel,
    "hand_egg_full": manipulate.EggFull,
    "hand_egg_rotate": manipulate.EggRotate,
    "hand_pen_full": manipulate.PenFull,
    "hand_pen_rotate": manipulate.PenRotate,
    "point_mass": PointMass,
    "walker_trivial": MostlyTrivial,
    "walker_infeasible": MostlyInfeasible,
}
PORTS = [name for name, task in TASKS.items() if task.stock_id]
_STOCK_IDS = {str(TASKS[name].stock_id): name for name in PORTS}
# Gymnasium also registers each Full task without that word.
_STOCK_IDS |= {id.replace("Full", ""): name for id, name in _STOCK_IDS.items()}
_DENSE_IDS = {id.replace("-v", "Dense-v"): name for id, name in _STOCK_IDS.items()}
SPELLINGS = (*TASKS, *_STOCK_IDS, *_DENSE_IDS)
# Making a task starts JAX's threads, which a process that is forked afterwards does not inherit.
first_process_to_make = functools.cache(os.getpid)


def task_name(name: str) -> str:
    """Return the registered name of the task `name`, given in any accepted spelling.

    Gymnasium ids are accepted too. A user's own `module:Name` is returned unchanged.
    """
    if is_plugin(name):
        return name
    chosen = choose_or_suggest_gym("task", name, SPELLINGS)
    return (_STOCK_IDS | _DENSE_IDS).get(chosen, chosen)


def choose_or_suggest_gym(kind: str, name: str, valid: Iterable[str]) -> str:
    """Return what `choose` does. If `name` is unknown and like a Gymnasium id, suggest `gym:`."""
    try:
        return choose(kind, name, valid)
    except UsageError as error:
        raise _with_gym_hint(error, name) from None


def load_plugin(name: str, base: Any) -> type:
    """Return what `load_class` does. If `name` is Gymnasium's kind of thing, suggest `gym:`."""
    try:
        return load_class(name, base)
    except UsageError as error:
        raise _with_gym_hint(error, name) from error.__cause__


def _with_gym_hint(error: UsageError, name: str) -> UsageError:
    is_gym = bool(re.search(r"-v\d+$", name))
    if not is_gym and is_plugin(name) and error.__cause__ is None:  # It loaded, and is no task.
        found = resolve(name)
        is_gym = issubclass(found, gymnasium.Env) if isinstance(found, type) else callable(found)
    advice = f"{str(error).rstrip('.')}. For a Gymnasium environment, write {GYM}{name}"
    return UsageError(advice.replace("?.", "?")) if is_gym else error


def implied_settings(name: str) -> dict[str, Any]:
    """Return the settings that `name` implies, such as a dense reward for `FetchPushDense-v4`."""
    is_dense = not is_plugin(name) and choose_or_suggest_gym("task", name, SPELLINGS) in _DENSE_IDS
    return {"reward_type": "dense"} if is_dense else {}


def task_class(name: str) -> type[Task]:
    """Return the class of the task `name`, which may be built in or a user's `module:Name`."""
    if name.startswith(GYM):
        return gym.task_class(name)
    return load_plugin(name, Task) if is_plugin(name) else TASKS[task_name(name)]


def make(name: str, backend: str = "auto", **settings: Any) -> Task:
    """Return the task called `name`, whose methods are pure JAX functions.

    `name` is a registered name such as `fetch_push`, a Gymnasium id, `module:Name` for a user's own
    task or `gym:ID` for their environment. `backend` is `native`, `mjx`, `warp` or `auto`, which
    means MJX on a GPU and native MuJoCo elsewhere. `settings` give values to the task's `setting`
    fields. An unknown name or an invalid value raises `UsageError`. Equal arguments give the same
    object.
    """
    first_process_to_make()
    cls = task_class(name)
    known = settings_of(cls)
    values = {key: setting.default for key, setting in known.items()}
    for key, given in (implied_settings(name) | settings).items():
        key = choose(f"setting of {name}", key, known)
        values[key] = known[key].parse(given)
    backend = resolve_backend(backend)
    return _shared_instance(cls, "native" if issubclass(cls, gym.GymTask) else backend, **values)


def forget_tasks() -> None:
    """Let `make` build every task anew, since values that a user's task has read have changed."""
    _shared_instance.cache_clear()
    gym.forget_environments()


@functools.cache
def _shared_instance(cls: type[Task], backend: str, **settings: Any) -> Task:
    # Compiled programs are cached by the task's identity.
    task = cls(backend=backend, **settings)
    if not isinstance(getattr(task, "spec", None), TaskSpec):
        raise UsageError(f"the task {cls.__name__} must define spec as a TaskSpec")
    return with_sensing(task)
