"""A buffer of scored contexts, of which any may be empty."""

from typing import NamedTuple

import jax
import jax.numpy as jnp


class Records(NamedTuple):
    contexts: jax.Array
    scores: jax.Array
    appeal: jax.Array  # Taken off the cost of moving here, in squared units of context.
    filled: jax.Array

    @classmethod
    def empty(cls, size: int, dimensions: int) -> "Records":
        zeros = jnp.zeros(size)
        return cls(jnp.zeros((size, dimensions)), zeros, zeros, jnp.zeros(size, bool))

    @property
    def size(self) -> int:
        return len(self.filled)

    def take(self, rows: jax.Array | slice) -> "Records":
        return jax.tree.map(lambda field: field[rows], self)

    def then(self, others: "Records") -> "Records":
        return jax.tree.map(lambda *fields: jnp.concatenate(fields), self, others)

    def only(self, mask: jax.Array) -> "Records":
        return self._replace(filled=self.filled & mask)

    def packed(self, size: int) -> "Records":
        """The first `size` that are filled, in order."""
        return self.take(jnp.argsort(~self.filled, stable=True)[:size])

    def ranked(self, best_first: bool = False) -> "Records":
        """By score, with the empty ones last."""
        return self.take(jnp.lexsort((-self.scores if best_first else self.scores, ~self.filled)))
