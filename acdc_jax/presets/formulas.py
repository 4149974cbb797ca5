"""The presets' values that follow from a task's horizon, units or box of contexts."""

import math

from acdc_envs.contexts import ContextSpace
from acdc_envs.parameters import context_units
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.core.component import inherits
from acdc_jax.features.hints import length_unit


def goal_unit(task: Task) -> float:
    """Return the length that plays the part of a metre in the task."""
    return task.goal_unit


def action_delay(task: Task) -> int:
    """Return the steps before an action acts."""
    return task.action_delay


def solved_return(task: Task) -> float:
    """Return the return at which a context counts as solved."""
    return _contexts(task).solved_return


def point_mass_transport(task: Task) -> float:
    """Return the ε of CURROT whose radius is Point Mass's, as a share of the box's diagonal."""
    return round((0.0645 * math.hypot(*_contexts(task).extent / context_units(task))) ** 2, 6)


def walker_transport(task: Task) -> float:
    """Return CURROT's published ε for the walker, which is a share of the box's diagonal."""
    return round(0.05 * math.hypot(*_contexts(task).extent), 6)


def width(task: Task) -> int:
    """Return the episodes in a cycle: fewer if they are long, so that the policy stays fresh."""
    return 20 if task.spec.horizon <= 100 else 10


def epoch_episodes(task: Task) -> int:
    """Return the episodes, in whole cycles, that take about 10,000 steps, or else 100."""
    return max(100, 20 * round(500 / task.spec.horizon))


def eval_episodes(task: Task) -> int:
    """Return the episodes, in whole cycles, that fit in 5,000 steps, but from 20 to 100."""
    return min(100, 20 * max(1, 250 // task.spec.horizon))


def run_episodes(task: Task) -> int:
    """Return the episodes in 30 epochs."""
    return 30 * epoch_episodes(task)


def updates(task: Task) -> int:
    """Return an episode's updates, at about one for every six steps."""
    return max(1, round(0.16 * task.spec.horizon))


def discount(task: Task) -> float:
    """Return the discount that looks half an episode ahead, and from 10 to 200 steps."""
    return round(1 - 1 / min(max(task.spec.horizon / 2, 10), 200), 4)


def noise_hold(task: Task) -> int:
    """Return the steps for which noise lasts if an episode draws it about 12 times."""
    return max(1, task.spec.horizon // 12)


def key_frames(task: Task) -> int:
    """Return the published five, or all the states of a shorter episode."""
    return min(5, task.spec.horizon + 1)


def quality_sigma(task: Task) -> float:
    """Return four tolerances, which on Fetch is the published σ."""
    return 4 * length_unit(task) / task.goal_unit


def found_effector(task: GymTask) -> str:
    """Return the entries that a few random steps suggest are the effector's position."""
    return task.probe.effector


def has_hints(task: Task) -> bool:
    """Say whether the task defines hints of its own."""
    return not inherits(task, Task, "critic_hints")


def has_mirrors(task: Task) -> bool:
    """Say whether the task declares any mirror."""
    return bool(task.symmetry.mirrors)


def smoke_buffer(task: Task) -> int:
    """Return the transitions in 64 episodes."""
    return 64 * task.spec.horizon


def smoke_cycle(task: Task) -> int:
    """Return enough steps for about eight episodes to end, and at most 2,048."""
    return 128 * min(math.ceil(task.spec.horizon / 16), 16)


def _contexts(task: Task) -> ContextSpace:
    assert task.context_space is not None  # A teacher with such a setting needs the box.
    return task.context_space
