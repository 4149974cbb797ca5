"""The simulation faults of some episodes, summed on the host."""

import functools

import jax
import numpy as np

from acdc_envs.task import State, Task


def summed_faults(task: Task, states: State) -> dict[str, int]:
    """Return each count of `task.faults`, summed over one episode or a batch of them."""
    return {name: int(np.asarray(count).sum()) for name, count in _faults(task, states).items()}


def checked_faults(task: Task, states: State, steps: float = float("inf")) -> dict[str, int]:
    """Return `summed_faults`, or raise if they spoil these episodes, which took `steps` in all."""
    faults = summed_faults(task, states)
    task.raise_on_faults({**faults, "steps": steps})
    return faults


@functools.partial(jax.jit, static_argnums=0)
def _faults(task: Task, states: State) -> dict[str, jax.Array]:
    """Uncompiled, this would take several times as long as a step of one episode."""
    return task.faults(states)
