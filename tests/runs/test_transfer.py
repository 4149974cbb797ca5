"""Moving one run in and out of a wave, with a transfer limit of a few hundred bytes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_jax.runs import memory, transfer

LIMIT = 400
SHAPES = {"scalar": (), "empty": (0, 3), "small": (5,), "rows": (53, 7), "wide rows": (2, 3, 251)}


@pytest.fixture
def wave(monkeypatch):
    monkeypatch.setattr(memory, "TRANSFER_BYTES", LIMIT)
    rng = np.random.default_rng(0)
    floats = {name: rng.random((3, *shape), np.float32) for name, shape in SHAPES.items()}
    return floats | {"flags": rng.random((3, 997)) < 0.5}


def row_of(wave, row):
    return {name: array[row] for name, array in wave.items()}


def test_a_row_is_read_whole_in_blocks_within_the_limit(wave, monkeypatch):
    block, sizes = transfer._block, []

    def measured(*arguments):
        sizes.append((part := block(*arguments)).nbytes)
        return part

    monkeypatch.setattr(transfer, "_block", measured)
    np.testing.assert_equal(transfer.read(jax.tree.map(jnp.array, wave), 1), row_of(wave, 1))
    assert LIMIT / 2 < max(sizes) <= LIMIT


def test_rows_are_written_in_place_and_spare_ones_repeat_the_last(wave, monkeypatch):
    with_block, steps = transfer._with_block, []

    def measured(leaf, block, corner):
        before, written = leaf.unsafe_buffer_pointer(), with_block(leaf, block, corner)
        steps.append((block.nbytes <= LIMIT, written.unsafe_buffer_pointer() == before))
        return written

    monkeypatch.setattr(transfer, "_with_block", measured)
    restorers = [lambda _, row=row: row_of(wave, row) for row in (2, 0)]
    states = transfer.filled(jax.eval_shape(lambda: wave), restorers)
    np.testing.assert_equal(jax.device_get(states), row_of(wave, [2, 0, 0]))
    assert set(steps) == {(True, True)}
