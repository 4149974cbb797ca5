"""Prioritised replay against Algorithm 1 of its paper."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_jax.replay.per import SumTree
from probes import START, assert_drawn_from, sample, store, strategy, walks


@pytest.mark.parametrize("size", [1, 16, 5000])
def test_the_tree_finds_what_a_running_sum_does(size):
    rng, masses = np.random.default_rng(size), np.zeros(size)
    tree, change = SumTree.empty(size), jax.jit(SumTree.set)
    for _ in range(3):
        indices = rng.choice(size, size // 2 + 1, replace=False)
        masses[indices] = rng.integers(size == 1, 5, len(indices))
        tree = change(tree, indices, masses[indices])
    tree = change(tree, size + np.arange(40), np.zeros(40))  # As for a dropped episode.
    points = np.arange(masses.sum()) + 0.5
    found, theirs = jax.jit(SumTree.find)(tree, np.r_[points / masses.sum(), 0, 1])
    np.testing.assert_array_equal(found[:-2], np.searchsorted(masses.cumsum(), points))
    np.testing.assert_array_equal(theirs, masses[found])
    assert theirs.min() > 0


def test_errors_set_the_chances_and_the_weights_undo_them():
    replay, errors = strategy("per", per_updates=10), np.linspace(0, 3, 24)
    state, buffer = store(replay, *walks(3), capacity=5)
    batch, serials, steps = sample(replay, state, buffer, 24)
    assert (serials * 8 + steps).tolist() == [*range(24)] and (batch.weights == 1).all()

    state = replay.feedback(state, batch, jnp.array(errors))
    state, buffer = store(replay, *walks(1), onto=(state, buffer), first=3)
    chances = (np.r_[errors, [errors.max()] * 8] + 1e-3) ** 0.6  # New ones get the highest.
    for updates, beta in [(0, 0.4), (5, 0.7), (99, 1)]:
        progress = START._replace(updates=jnp.array(updates))
        batch, serials, steps = sample(replay, state, buffer, 20_000, progress)
        assert_drawn_from(drawn := serials * 8 + steps, chances)
        weights = (32 * chances / chances.sum()) ** -beta
        np.testing.assert_allclose(batch.weights, weights[drawn] / weights.max(), rtol=1e-4)
