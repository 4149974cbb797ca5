"""A ring of whole episodes on the device, and drawing its slots by weight."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from acdc_envs.task import TaskSpec
from acdc_jax.core.data import Episodes

# XLA divides by multiplying with the reciprocal, which above this is flushed to zero.
_HEAVIEST = 8e37


class Buffer(NamedTuple):
    """Slots below `size` hold episodes. Once all do, the oldest is overwritten."""

    episodes: Episodes
    size: jax.Array
    cursor: jax.Array

    @classmethod
    def empty(cls, spec: TaskSpec, capacity: int) -> "Buffer":
        episodes = Episodes(
            observation=jnp.zeros((capacity, spec.horizon + 1, spec.observation_size)),
            achieved_goal=jnp.zeros((capacity, spec.horizon + 1, spec.goal_size)),
            action=jnp.zeros((capacity, spec.horizon, spec.action_size)),
            desired_goal=jnp.zeros((capacity, spec.goal_size)),
        )
        return cls(episodes, jnp.zeros((), jnp.int32), jnp.zeros((), jnp.int32))

    @property
    def capacity(self) -> int:
        return len(self.episodes.action)

    @property
    def filled(self) -> jax.Array:
        return jnp.arange(self.capacity) < self.size

    def insert(self, episodes: Episodes, keep: jax.Array) -> tuple["Buffer", jax.Array]:
        """Store the episodes marked `keep`, and say where each went.

        The others get the slot `capacity`, which `array.at[slots].set(...)` ignores.
        """
        chex.assert_shape(keep, (len(episodes.action),))
        count = jnp.sum(keep)
        slots = jnp.where(keep, (self.cursor + jnp.cumsum(keep) - 1) % self.capacity, self.capacity)
        stored = jax.tree.map(lambda old, new: old.at[slots].set(new), self.episodes, episodes)
        size = jnp.minimum(self.size + count, self.capacity)
        return Buffer(stored, size, (self.cursor + count) % self.capacity), slots

    def draw_evenly(self, count: int, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (count,), 0, self.size)

    def cumulate(self, weights: jax.Array) -> jax.Array:
        """The running sum of `probabilities`, to compute once and `draw` from many times."""
        return jnp.cumsum(self.probabilities(weights))

    def draw(self, cumulative: jax.Array, count: int, key: jax.Array) -> jax.Array:
        points = jax.random.uniform(key, (count,)) * cumulative[-1]
        # Unrolled, the search is one kernel, and not one for each halving.
        slots = jnp.searchsorted(cumulative, points, side="right", method="scan_unrolled")
        return slots.clip(0, jnp.maximum(self.size - 1, 0))  # The sum's rounding may overshoot.

    def probabilities(self, weights: jax.Array) -> jax.Array:
        """`weights` scaled to sum to one over filled slots; uniform if none is positive."""
        chex.assert_shape(weights, (self.capacity,))
        weights = jnp.where(self.filled & jnp.isfinite(weights), weights.clip(0, _HEAVIEST), 0)
        weights = jnp.where(weights.max() > 0, weights / weights.max(), self.filled)
        return weights / jnp.maximum(weights.sum(), 1)


def sampling_metrics(buffer: Buffer, weights: jax.Array) -> dict[str, jax.Array]:
    """The effective sample size in episodes, and as a share of the buffer: 1 is uniform."""
    effective = 1 / jnp.sum(jnp.square(buffer.probabilities(weights)))
    return {"effective_sample_size": effective, "effective_sample_share": effective / buffer.size}
