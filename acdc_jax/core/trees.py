"""Helpers for pytrees, most of them for trees whose leaves share a first axis."""

from collections.abc import Callable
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


def map_rows(function: Callable, *rows: Any) -> Any:
    """Return `jax.vmap(function)(*rows)`. One row goes without `vmap`, which XLA lays out worse."""
    if len(jax.tree.leaves(rows)[0]) > 1:
        return jax.vmap(function)(*rows)
    return jax.tree.map(lambda leaf: jnp.expand_dims(leaf, 0), function(*take(rows, 0)))


def named_leaves(tree: Any) -> dict[str, Any]:
    """Return the leaves of `tree` in order, each under its path, such as `agent.params.actor`."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
