"""A buffer of scored contexts, of which any may be empty."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Records(NamedTuple):
    """A fixed number of rows, each a context with its return. Only the `filled` rows count."""

    contexts: jax.Array
    scores: jax.Array
    appeal: jax.Array  # Taken off the cost of moving here, in squared units of context.
    filled: jax.Array

    @classmethod
    def empty(cls, size: int, dimensions: int) -> "Records":
        """Return `size` empty rows, for contexts with this many `dimensions`."""
        zeros = jnp.zeros(size)
        return cls(jnp.zeros((size, dimensions)), zeros, zeros, jnp.zeros(size, bool))

    @property
    def size(self) -> int:
        """The number of rows, filled or not."""
        return len(self.filled)

    def take(self, rows: jax.Array | slice) -> "Records":
        """Return the records at the indices or the slice `rows`."""
        return jax.tree.map(lambda field: field[rows], self)

    def then(self, others: "Records") -> "Records":
        """Return these records, followed by `others`."""
        return jax.tree.map(lambda *fields: jnp.concatenate(fields), self, others)

    def only(self, mask: jax.Array) -> "Records":
        """Return the same rows, with those outside `mask` marked as empty."""
        return self._replace(filled=self.filled & mask)

    def packed(self, size: int) -> "Records":
        """Return the first `size` filled records in order, and empty ones if there are too few."""
        return self.take(jnp.argsort(~self.filled, stable=True)[:size])

    def ranked(self, best_first: bool = False) -> "Records":
        """Return the records by rising score, or falling if `best_first`, with empty ones last."""
        return self.take(jnp.lexsort((-self.scores if best_first else self.scores, ~self.filled)))
