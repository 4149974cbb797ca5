"""The simulation faults of some episodes, summed on the host."""

import jax

from acdc_envs.task import State, Task


def summed_faults(task: Task, states: State) -> dict[str, int]:
    """Return each count of `task.faults`, summed over one episode or a batch of them."""
    return {name: int(count.sum()) for name, count in jax.device_get(task.faults(states)).items()}


def checked_faults(task: Task, states: State, steps: float = float("inf")) -> dict[str, int]:
    """Return `summed_faults`, or raise if they spoil these episodes, which took `steps` in all."""
    faults = summed_faults(task, states)
    task.raise_on_faults({**faults, "steps": steps})
    return faults
