"""A buffer of single steps. It holds no padding, however the episodes' lengths differ."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.core.data import Batch, NStep, Steps
from acdc_jax.core.trees import take


class Ring(NamedTuple):
    """A replay buffer of single transitions, which overwrites the oldest once it is full."""

    rows: Batch
    head: jax.Array
    size: jax.Array

    @classmethod
    def empty(cls, example: Batch, capacity: int) -> "Ring":
        """Return an empty buffer for `capacity` transitions shaped as those of `example`."""
        rows = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape[1:]), x.dtype), example)
        return cls(rows, *jnp.zeros(2, int))

    def insert(self, new: Batch, keep: jax.Array) -> "Ring":
        """Return the buffer with those transitions of `new` added that the mask `keep` marks."""
        capacity = len(self.rows.reward)
        slots = jnp.where(keep, (self.head + jnp.cumsum(keep) - 1) % capacity, capacity)
        rows = jax.tree.map(lambda old, x: old.at[slots].set(x, mode="drop"), self.rows, new)
        added = keep.sum()
        return Ring(rows, (self.head + added) % capacity, jnp.minimum(self.size + added, capacity))

    def sample(self, count: int, key: jax.Array) -> Batch:
        """Return `count` stored transitions, drawn uniformly and with replacement."""
        slots = jax.random.randint(key, (count,), 0, self.size)
        return take(self.rows, slots)


def transitions(steps: Steps, return_steps: int) -> tuple[Batch, jax.Array]:
    """Flatten `steps` into a `Batch`, and return it with a mask of its valid transitions.

    Each return spans up to `return_steps` steps, and stops where its episode or `steps` ends.
    """
    length, width = steps.ended.shape
    times = jnp.arange(length)[:, None] + jnp.arange(1, return_steps)
    following = times.clip(max=length - 1)
    goes_on = (times < length)[..., None] & ~steps.ended[following - 1] & steps.valid[following]
    counts = jnp.cumprod(goes_on.astype(int), axis=1)
    last = jnp.arange(length)[:, None] + counts.sum(axis=1), jnp.arange(width)
    sequel = NStep(
        (counts * steps.outcome.reward[following]).swapaxes(1, 2),
        counts.sum(axis=1),
        jax.tree.map(lambda field: field[last], steps.next_obs),
    )
    batch = Batch(
        steps.obs,
        steps.action,
        steps.outcome.reward,
        steps.next_obs,
        sequel if return_steps > 1 else None,
        steps.outcome.terminated[last],
    )
    return jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), (batch, steps.valid))
