"""A ring of whole episodes on the device, and drawing its slots by weight."""

from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp

from acdc_envs.task import TaskSpec
from acdc_jax.core.data import Ending, Episodes
from acdc_jax.replay.endings import plain_ending

# XLA divides by multiplying with the reciprocal, which above this is flushed to zero.
_HEAVIEST = 8e37


class DatasetCounts(NamedTuple):
    """How many of a dataset's episodes a buffer still holds. They are its oldest."""

    stored: Any = 0
    reserved: Any = 0  # These fill the first slots, and are never overwritten.


class Buffer(NamedTuple):
    """A replay buffer of whole episodes, which is never changed in place.

    A slot is an index along the first axis of `episodes`. Slots below `size` are filled, and the
    next episode goes to the slot `cursor`. Once all are filled, the oldest is overwritten.
    """

    episodes: Episodes
    size: jax.Array
    cursor: jax.Array
    dataset: DatasetCounts | None = None

    @classmethod
    def empty(cls, spec: TaskSpec, capacity: int, for_dataset: bool = False) -> "Buffer":
        """Return an empty buffer for `capacity` episodes with the shapes that `spec` gives.

        One that is `for_dataset` takes short episodes even of a task that never ends early.
        """
        lengths = Ending(jnp.zeros(capacity, jnp.int32)) if for_dataset else None
        episodes = Episodes(
            observation=jnp.zeros((capacity, spec.horizon + 1, spec.observation_size)),
            achieved_goal=jnp.zeros((capacity, spec.horizon + 1, spec.goal_size)),
            action=jnp.zeros((capacity, spec.horizon, spec.action_size)),
            desired_goal=jnp.zeros((capacity, spec.goal_size)),
            ending=jax.tree.map(jnp.zeros_like, plain_ending(spec, capacity)) or lengths,
        )
        size, cursor, *counts = (jnp.zeros((), jnp.int32) for _ in range(4))
        return cls(episodes, size, cursor, DatasetCounts(*counts) if for_dataset else None)

    @property
    def capacity(self) -> int:
        """The number of episodes that the buffer can hold."""
        return len(self.episodes.action)

    @property
    def filled(self) -> jax.Array:
        """A mask of shape [capacity], which is true for the slots that hold an episode."""
        return jnp.arange(self.capacity) < self.size

    @property
    def ages(self) -> jax.Array:
        """For each filled slot, the number of episodes that were stored after its own, and stay."""
        slots, reserved = jnp.arange(self.capacity), self._counts.reserved
        in_ring = (self.cursor - 1 - slots) % jnp.maximum(self.size - reserved, 1)
        return jnp.where(slots < reserved, self.size - 1 - slots, in_ring)

    @property
    def newness(self) -> jax.Array:
        """For each filled slot, the share of the stored episodes that are no newer than its own.

        A dataset's order says nothing, so each of its episodes is as new as its last.
        """
        return jnp.maximum(self.size - self.ages, self._counts.stored) / jnp.maximum(self.size, 1)

    @property
    def _counts(self) -> DatasetCounts:
        return self.dataset or DatasetCounts()

    def lengths(self, slots: jax.Array) -> Any:
        """Return the steps of the episodes in `slots`: just the horizon, if none can end early."""
        ending = self.episodes.ending
        return jnp.maximum(ending.length[slots], 1) if ending else self.episodes.action.shape[1]

    def insert(self, episodes: Episodes, keep: jax.Array) -> tuple["Buffer", jax.Array]:
        """Store the `episodes` that the mask `keep` marks. Return the new buffer and the slots.

        There is one slot for each of `episodes`. Those that are not kept get the slot `capacity`,
        which `array.at[slots].set(...)` ignores.
        """
        given, reserved = self._counts

        def slot_after(count: jax.Array) -> jax.Array:
            return reserved + (self.cursor - reserved + count) % (self.capacity - reserved)

        chex.assert_shape(keep, (len(episodes.action),))
        if self.episodes.ending and not episodes.ending:
            episodes = episodes._replace(ending=Ending(episodes.length))
        count = jnp.sum(keep)
        slots = jnp.where(keep, slot_after(jnp.cumsum(keep) - 1), self.capacity)
        stored = jax.tree.map(lambda old, new: old.at[slots].set(new), self.episodes, episodes)
        size = jnp.minimum(self.size + count, self.capacity)
        left = jnp.maximum(given - (self.size + count - size), reserved)
        dataset = self.dataset and DatasetCounts(left, reserved)
        return Buffer(stored, size, slot_after(count), dataset), slots

    def insert_dataset(self, episodes: Episodes, reserve: bool) -> tuple["Buffer", jax.Array]:
        """Do as `insert` does for an empty buffer's dataset, whose slots it may `reserve`."""
        buffer, slots = self.insert(episodes, jnp.ones(len(episodes.action), bool))
        return buffer._replace(dataset=DatasetCounts(buffer.size, reserve * buffer.size)), slots

    def draw_evenly(self, count: int, key: jax.Array) -> jax.Array:
        """Return `count` filled slots, drawn uniformly and with replacement."""
        return jax.random.randint(key, (count,), 0, self.size)

    def cumulate(self, weights: jax.Array) -> jax.Array:
        """Return the running sum of `probabilities(weights)`, to pass to `draw` many times.

        `weights` and the result both have the shape [capacity].
        """
        return jnp.cumsum(self.probabilities(weights))

    def draw(self, cumulative: jax.Array, count: int, key: jax.Array) -> jax.Array:
        """Return `count` filled slots, drawn by weight and with replacement.

        `cumulative` is what `cumulate` returned for the weights.
        """
        points = jax.random.uniform(key, (count,)) * cumulative[-1]
        # Unrolled, the search is one kernel, and not one for each halving.
        slots = jnp.searchsorted(cumulative, points, side="right", method="scan_unrolled")
        return slots.clip(0, jnp.maximum(self.size - 1, 0))  # The sum's rounding may overshoot.

    def probabilities(self, weights: jax.Array) -> jax.Array:
        """Return `weights`, of shape [capacity], scaled to sum to one over the filled slots.

        Empty slots, and weights that are negative or not finite, count as zero. If no weight is
        then positive, the result is uniform over the filled slots.
        """
        chex.assert_shape(weights, (self.capacity,))
        weights = jnp.where(self.filled & jnp.isfinite(weights), weights.clip(0, _HEAVIEST), 0)
        weights = jnp.where(weights.max() > 0, weights / weights.max(), self.filled)
        return weights / jnp.maximum(weights.sum(), 1)


def sampling_metrics(buffer: Buffer, weights: jax.Array) -> dict[str, jax.Array]:
    """Return the effective sample size of `weights`, in episodes and as a share of those stored.

    A share of 1 means that sampling is uniform.
    """
    effective = 1 / jnp.sum(jnp.square(buffer.probabilities(weights)))
    return {"effective_sample_size": effective, "effective_sample_share": effective / buffer.size}
