"""The extremes of the rewards that an agent learns from, to check the task's `reward_range`."""

import jax
import jax.numpy as jnp

from acdc_jax.core.data import Metrics


def reward_span(rewards: jax.Array, present: jax.Array | None = None) -> jax.Array:
    """Return the lowest and the highest of the `rewards` that are `present`."""
    lowest = rewards.min(where=present, initial=jnp.inf)
    return jnp.stack([lowest, rewards.max(where=present, initial=-jnp.inf)])


def reward_metrics(spans: jax.Array) -> Metrics:
    """Return an epoch's extremes, from the span of each of its cycles."""
    return {"lowest_reward": spans[:, 0].min(), "highest_reward": spans[:, 1].max()}
