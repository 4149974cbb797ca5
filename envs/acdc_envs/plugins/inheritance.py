"""Finding what a subclass of a built-in robot's task inherits, and has made untrue."""

import dataclasses
import functools
from collections.abc import Collection
from typing import NamedTuple

import jax
import numpy as np

from acdc_envs.plugins.locations import adds_nothing, is_ours
from acdc_envs.robot import sims_in
from acdc_envs.task import State, Task
from acdc_envs.tasks.fetch.symmetries import broken_mirror
from acdc_envs.tasks.fetch.tasks import Fetch, FetchSlide, FetchWithObject
from acdc_envs.tasks.hand.manipulate import Manipulate
from acdc_envs.tasks.ported import PortedTask


class _Use(NamedTuple):
    member: str  # What the learner reads of the task.
    flag: str  # What ends the use.
    reader: type  # Its version of the member finds the observation's entries by their places.


USES = {
    "mirror": _Use("symmetry", "--mirror false", Fetch),
    "critic_hints": _Use("critic_hints", "--critic-hints false", Fetch),
    "distance_hints": _Use("effector", "--distance-hints false", Fetch),
    "approach_weight": _Use("effector", "--approach-weight 0", Fetch),
    "coasting_model": _Use("state_change", "--coasting-model false", FetchSlide),
    "pose_inputs": _Use("network_inputs", "--pose-inputs false", Manipulate),
    "lookahead": _Use("state_change", "--critic mlp", Manipulate),
}
_EPISODES, _STEPS = 64, 8
# A sensor may be off by this much, in metres or radians, and still be the same entry.
_BIAS = 0.05
# Where agents clip the inputs of a task that `has_known_units`.
_LARGEST_KNOWN = 200


def inheritance_problem(task: Task, uses: Collection[str] = USES) -> str | None:
    """Say which of `uses` a user's subclass inherits and has broken, and the remedy, or None.

    It plays a few short episodes on native physics, unless the subclass overrides nothing.
    """
    if not isinstance(task, PortedTask) or adds_nothing(type(task)):
        return None
    if not (task.has_goals and task.built_in.stock_id):  # It has no whole task for a parent.
        return None
    inherited = [use for use in uses if _reads_by_place(task, use)]
    task = _on_native(task)
    seen, stock = _observations(task)
    if task.has_known_units and np.abs(seen).max() > _LARGEST_KNOWN:
        return (
            f"It observes numbers above {_LARGEST_KNOWN}, which the learner that it inherits would "
            "clip. Set has_known_units = False on the class"
        )
    causes: dict[str, str | None] = dict.fromkeys(inherited, _layout_problem(task, seen, stock))
    if isinstance(task, FetchWithObject) and "mirror" in causes and not any(causes.values()):
        causes["mirror"] = broken_mirror(task)
    if not (broken := [use for use in causes if causes[use]]):
        return None
    members = dict.fromkeys(USES[use].member for use in broken)
    flags = dict.fromkeys(USES[use].flag for use in broken)
    return (
        f"{'. '.join(dict.fromkeys(str(causes[use]) for use in broken))}. Give {' '.join(flags)}, "
        f"or define its own {' and '.join(members)} in place of {task.built_in.__name__}'s"
        + ". With symmetry = acdc_envs.Symmetry() it has no mirrors"
        * ("mirror" in broken)
    )


def _reads_by_place(task: Task, use: str) -> bool:
    member, _, reader = USES[use]
    definer = next(cls for cls in type(task).__mro__ if member in vars(cls))
    return is_ours(definer.__module__) and issubclass(definer, reader)


@functools.cache
def _on_native(task: PortedTask) -> PortedTask:
    return task if task.backend == "native" else dataclasses.replace(task, backend="native")


@functools.cache
def _observations(task: PortedTask) -> tuple[np.ndarray, np.ndarray]:
    """Rows of achieved goal and observation: the task's, and its parent's of the same states."""

    def episode(key: jax.Array) -> tuple[jax.Array, jax.Array]:
        start_key, action_key = jax.random.split(key)
        action = jax.random.uniform(action_key, (task.spec.action_size,), minval=-1)

        def step(state: State, _: None) -> tuple[State, tuple]:
            state = task.step(state, action)
            stock = task.built_in._observe(task, sims_in(state)[0], state.obs.desired_goal)
            return state, (state.obs, stock.obs)

        return jax.lax.scan(step, task.start(start_key), length=_STEPS)[1]

    both = jax.jit(jax.vmap(episode))(jax.random.split(jax.random.key(0), _EPISODES))
    seen, stock = (np.vstack([*np.dstack([obs.achieved_goal, obs.observation])]) for obs in both)
    return seen, stock


def _layout_problem(task: PortedTask, seen: np.ndarray, stock: np.ndarray) -> str | None:
    """Noise, a delay and appended entries pass. An entry that has moved or been rescaled fails."""
    spec, parent = task.built_in.spec, task.built_in.__name__
    goal, size = spec.goal_size, spec.goal_size + spec.observation_size
    if task.spec.goal_size != goal or stock.shape[1] != size:
        return f"Its goals or its joints are not those of {parent}"
    if (count := task.spec.observation_size) < spec.observation_size:
        return f"Its observation has {count} entries, and that of {parent} {spec.observation_size}"

    def gaps(rows: np.ndarray) -> np.ndarray:
        """How far each of the parent's entries is from each entry of `rows`."""
        return np.sqrt(np.square(stock[:, :, None] - rows[:, None, :size]).mean(axis=0))

    error, spread = seen[:, :size] - stock, stock.std(axis=0)
    is_off = gaps(seen).diagonal() > spread / 2
    # Some entries repeat others, and have not moved there.
    is_elsewhere = ((gaps(seen) < spread[:, None] / 4) & (gaps(stock) > spread[:, None])).any(1)
    is_biased = np.abs(error.mean(axis=0)) > _BIAS + error.std(axis=0)
    if (is_off & (error.std(axis=0) > _BIAS) | is_biased)[:goal].any():
        return f"Its achieved goal is not that of {parent}"
    wrong = np.flatnonzero((is_off & is_elsewhere & (spread > 1e-4) | is_biased)[goal:])
    return f"Entry {wrong[0]} of its observation is not that of {parent}" if len(wrong) else None
