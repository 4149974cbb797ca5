"""A running mean and standard deviation. Brax has one, but importing it takes three seconds."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

# Of a network's input. One that varies less than this is noise, and is not magnified.
SMALLEST_STD = 0.01


class RunningStatistics(NamedTuple):
    """The mean and the standard deviation of each entry of all the vectors seen so far."""

    mean: jax.Array
    std: jax.Array
    count: jax.Array  # type: ignore[assignment]
    summed_variance: jax.Array

    @classmethod
    def empty(cls, size: int) -> "RunningStatistics":
        """Return the statistics of no vectors of this `size`, which standardise nothing."""
        return cls(jnp.zeros(size), jnp.ones(size), jnp.zeros(()), jnp.zeros(size))

    def including(
        self, rows: jax.Array, smallest_std: float, counted: jax.Array | None = None
    ) -> "RunningStatistics":
        """Add the `rows` that the mask `counted` marks, or all, by Welford's algorithm."""
        chex.assert_shape(rows, (None, len(self.mean)))
        weights = jnp.ones((len(rows), 1)) if counted is None else counted[:, None]
        # Measured from zero, the first rows' spread would be lost in the rounding of their mean.
        origin = jnp.where(self.count > 0, self.mean, rows[0])
        count, offsets = self.count + weights.sum(), weights * (rows - origin)
        mean = origin + offsets.sum(axis=0) / count
        summed = self.summed_variance + jnp.sum(offsets * (rows - mean), axis=0)
        std = jnp.sqrt(summed.clip(0) / count).clip(smallest_std)
        return RunningStatistics(mean, std, count, summed)
