"""Running whole episodes."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation, State, Task
from acdc_jax.data import Episodes, Metrics

# No robot here gets near this, in metres, radians or either per second.
_EXPLODED = 1e4


def run_episode(
    task: Task,
    act: Callable[[Observation, jax.Array], jax.Array],
    key: jax.Array,
    noise_hold: int = 1,
) -> tuple[Episodes, Metrics]:
    """One episode, for the caller to `vmap`, and its faults. `key` fixes its start and goal.

    `act` gets a new key every `noise_hold` steps.
    """

    def step(state: State, key: jax.Array) -> tuple[State, tuple[Observation, jax.Array]]:
        action = act(state.obs, key)
        return task.step(state, action), (state.obs, action)

    start_key, action_key = jax.random.split(key)
    horizon = task.spec.horizon
    step_keys = jax.random.split(action_key, horizon)[jnp.arange(horizon) // noise_hold]
    last, steps = jax.lax.scan(step, task.start(start_key), step_keys)
    obs, action = steps
    obs = jax.tree.map(lambda seen, final: jnp.concatenate([seen, final[None]]), obs, last.obs)
    episode = Episodes(obs.observation, obs.achieved_goal, action, last.obs.desired_goal)
    return episode, task.faults(last)


def is_sound(episodes: Episodes) -> jax.Array:
    """Which episodes are finite and did not explode."""
    bounded = [(jnp.abs(field) < _EXPLODED).reshape(len(field), -1) for field in episodes]
    return jnp.concatenate(bounded, axis=1).all(axis=1)
