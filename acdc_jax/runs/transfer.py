"""Moving one run's state between the host and its row of a wave's arrays.

A small array crosses whole, for all rows at once. A large one crosses in blocks and is written
in place, so the device never holds more than `memory.TRANSFER_BYTES` beside the wave.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_jax.runs import memory

# The host's allocator reuses a block of this size. For a larger one it maps new pages each time.
_BLOCK_BYTES = 4 * 2**20


def read(states: Any, row: int) -> Any:
    """Return a copy of one row of `states`, as host arrays."""
    return jax.tree.map(lambda leaf: _read_leaf(leaf, row), states)


def lent(states: Any, row: int) -> Any:
    """Return what `read` does, but on a CPU as views. The next epoch copies any that is held."""
    if jax.default_backend() != "cpu":
        return read(states, row)
    return jax.tree.map(lambda leaf: np.asarray(leaf)[row, ...], states)


def filled(layout: Any, restorers: Sequence[Callable[[Any], Any]]) -> Any:
    """Return device arrays shaped as `layout`, with a row from each of `restorers`.

    A restorer takes the shapes of one row and returns host arrays. The last one also fills any
    spare rows. The host holds one run's state at a time.
    """
    wholes, structure = jax.tree.flatten(layout)
    shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), layout)
    leaves = [(np if _is_small(leaf) else jnp).zeros(leaf.shape, leaf.dtype) for leaf in wholes]
    for first, restore in enumerate(restorers):
        end = wholes[0].shape[0] if first + 1 == len(restorers) else first + 1
        for index, own in enumerate(jax.tree.leaves(restore(shapes))):
            for row in range(first, end):
                leaves[index] = _write_leaf(leaves[index], row, own)
    return jax.tree.unflatten(structure, jax.device_put(leaves))


def _read_leaf(leaf: jax.Array, row: int) -> np.ndarray:
    if _is_small(leaf):
        # On a CPU this would be a view, which stops the next epoch from reusing the array.
        return np.array(np.asarray(leaf)[row])
    own = np.empty(leaf.shape[1:], leaf.dtype)
    for corner, place in _blocks(own):
        own[place] = np.asarray(_block(leaf, (row, *corner), (1, *own[place].shape)))[0]
    return own


def _write_leaf(leaf: Any, row: int, own: np.ndarray) -> Any:
    if _is_small(leaf):
        leaf[row] = own
        return leaf
    for corner, place in _blocks(own):
        block = np.asarray(own[place], leaf.dtype)[None]
        # Without the wait, every block would queue on the device at once.
        leaf = jax.block_until_ready(_with_block(leaf, block, (row, *corner)))
    return leaf


def _is_small(leaf: Any) -> bool:
    return leaf.size * leaf.dtype.itemsize <= memory.TRANSFER_BYTES


def _blocks(array: np.ndarray) -> Iterator[tuple[tuple[int, ...], tuple[slice, ...]]]:
    """Corners and slices that cover `array`. They overlap so that all have one shape to compile."""
    entries = min(_BLOCK_BYTES, memory.TRANSFER_BYTES) // array.itemsize
    sizes: list[int] = []
    starts: list[list[int]] = []
    for length in reversed(array.shape):
        count = -(-length // min(length, entries))
        size = -(-length // count)
        sizes.insert(0, size)
        starts.insert(0, [min(start, length - size) for start in range(0, length, size)])
        entries //= size
    for corner in itertools.product(*starts):
        yield corner, tuple(slice(at, at + size) for at, size in zip(corner, sizes, strict=True))


@functools.partial(jax.jit, static_argnums=2)
def _block(leaf: jax.Array, corner: tuple[int, ...], shape: tuple[int, ...]) -> jax.Array:
    return jax.lax.dynamic_slice(leaf, corner, shape)


@functools.partial(jax.jit, donate_argnums=0)
def _with_block(leaf: jax.Array, block: np.ndarray, corner: tuple[int, ...]) -> jax.Array:
    return jax.lax.dynamic_update_slice(leaf, block, corner)
