"""Exact assignment between sets of contexts."""

import chex
import jax
import jax.numpy as jnp
import optax


def squared_distances(first: jax.Array, second: jax.Array) -> jax.Array:
    """Return the matrix of squared distances from each row of `first` to each row of `second`."""
    chex.assert_rank([first, second], 2)
    # Coordinate by coordinate: a sum over a short last axis is slow.
    gaps = [a[:, None] - b for a, b in zip(first.T, second.T, strict=True)]
    return sum(map(jnp.square, gaps), jnp.zeros(()))


def assign(costs: jax.Array, columns: jax.Array, rows: jax.Array | None = None) -> jax.Array:
    """Return a distinct column of `costs` for each row, so that the total cost is least.

    The columns come from the mask `columns`, which must mark enough of them. If the mask `rows` is
    given, only those rows are assigned, and the results for the others mean nothing.
    """
    chex.assert_shape(costs, (None, len(columns)))
    costs -= costs.min()
    # Any cost above all others bars a pair, and a larger one would blunt float32.
    barred = 2 * costs.max() + 1
    costs = jnp.where(columns, costs, barred)
    if rows is not None:
        # An idle row has a free column of its own. Ties among shared ones would be slow to break.
        own = jnp.where(jnp.diag(~rows), 0, barred)
        costs = jnp.hstack([jnp.where(rows[:, None], costs, barred), own])
    row, column = optax.assignment.hungarian_algorithm(costs)
    return jnp.zeros(len(costs), int).at[row].set(column)
