"""Running whole episodes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation, State, Task
from acdc_jax.core.data import Attempt, Metrics

Act = Callable[[Observation, jax.Array], jax.Array]
# No robot here gets near this, in metres, radians or either per second.
_EXPLODED = 1e4


def run_episode(
    task: Task,
    act: Act,
    key: jax.Array,
    noise_hold: int = 1,
    choose_context: Callable[[jax.Array], jax.Array] | None = None,
) -> tuple[Attempt, Metrics]:
    """Play one episode of the task's full horizon, and return it with its faults.

    `key` fixes its start and its context. `act` gets a new key every `noise_hold` steps.
    """

    def step(state: State, key: jax.Array) -> tuple[State, tuple]:
        action = task.spec.clip_action(act(state.obs, key))
        after = task.step(state, action)
        if task.marks_ends:
            action = jnp.where(mark := task.end_mark(state), mark, action)
        return after, (state.obs, action, task.outcome(after))

    start_key, action_key = jax.random.split(key)
    context_key, reset_key = jax.random.split(start_key)
    context = (choose_context or task.sample_context)(context_key)
    horizon = task.spec.horizon
    step_keys = jax.random.split(action_key, horizon)[jnp.arange(horizon) // noise_hold]
    first = task.reset(reset_key, context)
    with jax.named_scope("steps"):
        last, (obs, action, outcomes) = jax.lax.scan(step, first, step_keys)
    obs = jax.tree.map(lambda seen, final: jnp.concatenate([seen, final[None]]), obs, last.obs)
    length = outcomes.terminated.at[-1].set(True).argmax() + 1
    return Attempt.of(context, obs, action, outcomes, length), task.faults(last)


def is_valid(rows: Any) -> jax.Array:
    """Say which rows, along the first axis of a pytree's arrays, are finite and not exploded."""
    bounded = [jnp.abs(field) < _EXPLODED for field in jax.tree.leaves(rows)]
    return jnp.stack([field.all(range(1, field.ndim)) for field in bounded]).all(axis=0)
