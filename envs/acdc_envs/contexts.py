"""The contexts that a teacher may choose from."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

# Of an episode's steps: with this share spent at the goal, a teacher counts it as mastered.
_MASTERED_SHARE = 0.3


def mastered_return(horizon: int) -> float:
    """Return the sparse return from which an episode of a robot's task counts as mastered."""
    return -(1 - _MASTERED_SHARE) * horizon


class ContextSpace(NamedTuple):
    """The box of contexts, from `low` to `high`, that a teacher may choose from.

    Both corners are vectors as long as a context, and every point between them must be a valid
    context. They may be equal in a coordinate, which is then fixed. An episode counts as mastered
    once its return, discounted by the task's `return_discount`, reaches `solved_return`.
    """

    low: np.ndarray
    high: np.ndarray
    # The return from which an episode counts as mastered, under the task's `return_discount`.
    solved_return: float

    @property
    def extent(self) -> np.ndarray:
        """The length of each side of the box."""
        return self.high - self.low

    @property
    def free(self) -> np.ndarray:
        """The indices of the coordinates that can vary."""
        return np.flatnonzero(self.extent)

    def clip(self, contexts: jax.Array) -> jax.Array:
        """Return the point of the box that is nearest to each of `contexts`."""
        return jnp.clip(contexts, self.low, self.high)

    def holds(self, contexts: jax.Array) -> bool:
        """Return whether all `contexts` lie in the box, allowing for float32's rounding.

        This runs on the host, and cannot be called under `jit`.
        """
        return not np.any(np.abs(self.clip(contexts) - contexts) > 1e-5)

    def uniform(self, key: jax.Array, *shape: int) -> jax.Array:
        """Draw contexts uniformly from the box, as an array of shape `(*shape, len(low))`."""
        return self.from_unit(jax.random.uniform(key, (*shape, len(self.free))))

    def to_unit(self, contexts: jax.Array) -> jax.Array:
        """Return the free coordinates of `contexts`, each scaled so that the box spans [0, 1]."""
        return (contexts - self.low)[..., self.free] / self.extent[self.free]

    def from_unit(self, points: jax.Array) -> jax.Array:
        """Return the contexts at `points` of the unit cube, which inverts `to_unit`.

        `points` has shape `(..., len(free))`. A point outside the cube gives the nearest context.
        """
        shares = jnp.zeros((*points.shape[:-1], len(self.low))).at[..., self.free].set(points)
        return self.clip(self.low + shares * self.extent)
