"""The simulation faults of some episodes, summed on the host."""

import functools
import math

import jax
import numpy as np

from acdc_envs.task import State, Task


def summed_faults(task: Task, states: State) -> dict[str, int]:
    """Return each count of `task.faults`, summed over one episode or a batch of them."""
    return _summed(_faults(task, states))


def checked_faults(task: Task, states: State, steps: float = math.inf) -> dict[str, int]:
    """Return `summed_faults`, or raise if they spoil these episodes, which took `steps` in all."""
    return checked_counts(task, _faults(task, states), steps)


def checked_counts(task: Task, counts: dict, steps: float = math.inf) -> dict[str, int]:
    """Do as `checked_faults` does, given the `counts` that `task.faults` returned."""
    task.raise_on_faults({**(faults := _summed(counts)), "steps": steps})
    return faults


def _summed(counts: dict) -> dict[str, int]:
    return {name: int(np.asarray(count).sum()) for name, count in counts.items()}


@functools.partial(jax.jit, static_argnums=0)
def _faults(task: Task, states: State) -> dict[str, jax.Array]:
    """Uncompiled, this would take several times as long as a step of one episode."""
    return task.faults(states)
