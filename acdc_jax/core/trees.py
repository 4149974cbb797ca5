"""Helpers for pytrees, most of them for trees whose leaves share a first axis."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp

Rows = TypeVar("Rows")


def take(rows: Rows, indices: jax.Array | int) -> Rows:
    """Return the rows at `indices` of every leaf."""
    return jax.tree.map(lambda field: field[indices], rows)


def where(mask: jax.Array, chosen: Rows, others: Rows) -> Rows:
    """Return the rows of `chosen` where `mask` is true, and those of `others` elsewhere."""
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(mask, a, b), chosen, others)


def named_leaves(tree: Any) -> dict[str, Any]:
    """Return the leaves of `tree` in order, each under its path, such as `agent.params.actor`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
