"""The presets' values that follow from a task's horizon, units or box of contexts."""

import math

from acdc_envs.contexts import ContextSpace
from acdc_envs.task import Task
from acdc_jax.core.component import inherits


def goal_unit(task: Task) -> float:
    """Return the length that plays the part of a metre in the task."""
    return task.goal_unit


def solved_return(task: Task) -> float:
    """Return the return at which a context counts as solved."""
    return _contexts(task).solved_return


def point_mass_transport(task: Task) -> float:
    """Return the ε of CURROT whose radius is Point Mass's, as a share of the box's diagonal."""
    return round((0.0645 * math.hypot(*_contexts(task).extent)) ** 2, 6)


def walker_transport(task: Task) -> float:
    """Return CURROT's published ε for the walker, which is a share of the box's diagonal."""
    return round(0.05 * math.hypot(*_contexts(task).extent), 6)


def gym_episodes(task: Task) -> int:
    """Return the episodes, in whole cycles of 20, that take about 30,000 steps."""
    return 20 * max(1, round(30_000 / task.spec.horizon / 20))


def gym_run(task: Task) -> int:
    """Return the episodes in 15 such epochs."""
    return 15 * gym_episodes(task)


def gym_updates(task: Task) -> int:
    """Return an episode's updates, at one for every 16 steps."""
    return max(1, round(task.spec.horizon / 16))


def gym_discount(task: Task) -> float:
    """Return a discount that looks further ahead in long episodes."""
    return 0.95 if task.spec.horizon <= 50 else 0.98


def gym_noise_hold(task: Task) -> int:
    """Return the steps for which noise lasts if an episode draws it about 12 times."""
    return max(1, task.spec.horizon // 12)


def smoke_buffer(task: Task) -> int:
    """Return the transitions in 64 episodes."""
    return 64 * task.spec.horizon


def smoke_cycle(task: Task) -> int:
    """Return enough steps for about eight episodes to end, and at most 2,048."""
    return 128 * min(math.ceil(task.spec.horizon / 16), 16)


def _contexts(task: Task) -> ContextSpace:
    assert task.context_space is not None  # A teacher with such a setting needs the box.
    return task.context_space


def has_mirrors(task: Task) -> bool:
    """Say whether the task declares mirrors, which a subclass may have given up."""
    return bool(task.symmetry.mirrors)


def has_absolute_inputs(task: Task) -> bool:
    """Say whether the networks would see coordinates that the task declares to be absolute."""
    is_plain = inherits(task, Task, "network_inputs", "waypoint_towards")
    return is_plain and bool(task.symmetry.absolute_goals)
