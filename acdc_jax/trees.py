"""Pytrees whose leaves share a first axis."""

from typing import TypeVar

import jax
import jax.numpy as jnp

Rows = TypeVar("Rows")


def take(rows: Rows, indices: jax.Array | int) -> Rows:
    return jax.tree.map(lambda field: field[indices], rows)


def where(mask: jax.Array, chosen: Rows, others: Rows) -> Rows:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(mask, a, b), chosen, others)
