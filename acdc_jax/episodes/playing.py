"""Playing episodes step by step from Python, so that every state can be seen."""

import functools
from collections.abc import Callable, Iterator

import jax

from acdc_envs.faults import checked_faults
from acdc_envs.sensing import seen_in
from acdc_envs.task import State, Task
from acdc_jax.episodes.evaluation import starts

# Training uses no seed from here on.
UNTRAINED = 2**31


def play(task: Task, policy: Callable, keys: jax.Array) -> Iterator[State]:
    """Yield every state of the episodes that `keys` start, which each backend starts alike."""
    state = _start(task, keys)
    yield state
    for _ in range(task.spec.horizon):
        state = _step(task, state, policy(seen_in(state)))
        yield state
    checked_faults(task, state, len(keys) * task.spec.horizon)


def episode_keys(episodes: int, seed: int) -> jax.Array:
    """Return a key for each of `episodes`, from those that no training seed uses."""
    return jax.random.split(jax.random.key(UNTRAINED + seed), episodes)


@functools.partial(jax.jit, static_argnums=0)
def _start(task: Task, keys: jax.Array) -> State:
    return jax.vmap(task.start)(keys) if task.has_goals else starts(task, keys)[1]


@functools.partial(jax.jit, static_argnums=0)
def _step(task: Task, states: State, actions: jax.Array) -> State:
    return jax.vmap(task.step)(states, actions)
