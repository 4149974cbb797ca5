"""Merging nested `vmap` axes, because MJX with contacts supports only one."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp

Tree = TypeVar("Tree")


def on_flat_axis(batched: Callable[[Tree], Tree]) -> Callable[[Tree], Tree]:
    """Turn `batched`, a function of one leading batch axis, into a function of one example.

    However many times `vmap` is applied to the result, `batched` gets a single flat batch.
    """
    flat = jax.custom_batching.custom_vmap(jax.jit(batched))

    @flat.def_vmap
    def merge_axes(size: int, is_mapped: list[Tree], tree: Tree) -> tuple[Tree, Tree]:
        def merge(leaf: jax.Array, mapped: bool) -> jax.Array:
            leaf = leaf if mapped else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(size * leaf.shape[1], *leaf.shape[2:])

        def split(leaf: jax.Array) -> jax.Array:
            return leaf.reshape(size, len(leaf) // size, *leaf.shape[1:])

        result = jax.tree.map(split, flat(jax.tree.map(merge, tree, is_mapped[0])))
        return result, jax.tree.map(lambda _: True, result)

    def single(tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: leaf[0], flat(jax.tree.map(lambda x: x[None], tree)))

    return single
