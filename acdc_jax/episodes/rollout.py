"""Running whole episodes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.robot import MujocoTask, sims_in
from acdc_envs.sensing import true_state
from acdc_envs.task import Observation, State, Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.core.trees import Rows, take, where

Act = Callable[[Observation, jax.Array], jax.Array]
# No robot here gets near this, in metres, radians or either per second.
_EXPLODED = 1e4
# In a user's own units any size may be right, until float32 cannot sum its squares.
_TOO_LARGE = 1e12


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
        after = checked_step(task, state, action)
        status = true_state(after).sim.status if isinstance(task, GymTask) else None
        return after, (state.obs, action, task.outcome(after), status)

    start_key, action_key = jax.random.split(key)
    context_key, reset_key = jax.random.split(start_key)
    context = (choose_context or task.sample_context)(context_key)
    horizon = task.spec.horizon
    step_keys = jax.random.split(action_key, horizon)[jnp.arange(horizon) // noise_hold]
    first = task.reset(reset_key, context)
    with jax.named_scope("steps"):
        last, (obs, action, outcomes, status) = jax.lax.scan(step, first, step_keys)
    obs = jax.tree.map(lambda seen, final: jnp.concatenate([seen, final[None]]), obs, last.obs)
    ended, terms = outcomes.terminated, None
    if status:
        terms = jnp.column_stack([status.scale, status.offset, status.bonus])
        outcomes = outcomes._replace(terminated=status.failed > 0)
        ended = outcomes.terminated | (status.stopped > 0)
        action = jnp.where((jnp.cumsum(ended) > 1)[:, None], 0, action)
    attempt = Attempt.of(context, obs, action, outcomes, ended.at[-1].set(True).argmax() + 1)
    return attempt._replace(reward_terms=terms), task.faults(last)


def checked_step(task: Task, state: State, action: jax.Array) -> State:
    """Return the task's next state. Its observation is NaN if a user's robot has exploded.

    That robot's observations may have any units, so the speeds of its joints tell.
    """
    after = task.step(state, action)
    if task.has_known_units or not isinstance(task, MujocoTask):
        return after
    limit = _EXPLODED * max(1.0, task.model.stat.extent)
    is_wild = sum((jnp.abs(sim.qvel) > limit).any() for sim in sims_in(after))
    seen = jnp.where(is_wild, jnp.nan, after.obs.observation).astype(after.obs.observation.dtype)
    return after._replace(obs=after.obs._replace(observation=seen))


def restarted(task: Task, ended: jax.Array, waiting: Rows, rows: jax.Array, states: Rows) -> Rows:
    """Return `states`, with those that have `ended` replaced by these `rows` of `waiting`."""

    def restart(carry: tuple) -> tuple:
        is_due, old = carry
        return jnp.zeros_like(is_due), where(is_due, take(waiting, rows * is_due), old)

    if not isinstance(task, GymTask):
        return where(ended, take(waiting, rows), states)
    # A Gymnasium episode's state holds all of its actions, which are too many to copy at every
    # step. A `cond` would still do so under `vmap`.
    return jax.lax.while_loop(lambda carry: carry[0].any(), restart, (ended, states))[1]


def is_valid(rows: Any, task: Task) -> jax.Array:
    """Say which rows, along the first axis of a pytree's arrays, are finite and not exploded.

    The bound is tighter if they come from a `task` that `has_known_units`.
    """
    limit = _EXPLODED if task.has_known_units else _TOO_LARGE
    bounded = [jnp.abs(field) < limit for field in jax.tree.leaves(rows)]
    return jnp.stack([field.all(range(1, field.ndim)) for field in bounded]).all(axis=0)
