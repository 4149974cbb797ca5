"""The contexts that a teacher may choose from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np


class ContextSpace(NamedTuple):
    """A box in which every point is a valid context. A side may have no length."""

    low: np.ndarray
    high: np.ndarray
    # The return from which an episode counts as mastered, under the task's `return_discount`.
    solved_return: float

    @property
    def extent(self) -> np.ndarray:
        return self.high - self.low

    @property
    def free(self) -> np.ndarray:
        """The coordinates that can vary."""
        return np.flatnonzero(self.extent)

    def clip(self, contexts: jax.Array) -> jax.Array:
        return jnp.clip(contexts, self.low, self.high)

    def holds(self, contexts: jax.Array) -> bool:
        """On the host: whether none lies outside, beyond float32's rounding."""
        return not np.any(np.abs(self.clip(contexts) - contexts) > 1e-5)

    def uniform(self, key: jax.Array, *shape: int) -> jax.Array:
        return self.from_unit(jax.random.uniform(key, (*shape, len(self.free))))

    def to_unit(self, contexts: jax.Array) -> jax.Array:
        """The free coordinates, each scaled to [0, 1]."""
        return (contexts - self.low)[..., self.free] / self.extent[self.free]

    def from_unit(self, points: jax.Array) -> jax.Array:
        """The nearest context to a point of `to_unit`'s cube."""
        shares = jnp.zeros((*points.shape[:-1], len(self.low))).at[..., self.free].set(points)
        return self.clip(self.low + shares * self.extent)
