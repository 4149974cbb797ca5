import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import oracles
from acdc_jax import diversity_score, quality_score
from acdc_jax.replay import scores

SHAPES = [(size, window) for size in (3, 4, 7, 15) for window in range(2, min(size, 5) + 1)]


@pytest.mark.parametrize(("size", "window"), SHAPES)
def test_diversity_is_exact_for_small_and_large_moves_a_metre_out(size, window):
    rng = np.random.default_rng(size * window)
    strides = np.repeat([1e-4, 1e-3, 1e-2, 0.3], 2)[:, None, None]
    start = rng.normal(size=(8, 1, size))
    start /= np.linalg.norm(start, axis=-1, keepdims=True)
    goals = np.float32(start + (strides * rng.normal(size=(8, 12, size))).cumsum(axis=1))
    ours = jax.jit(jax.vmap(lambda episode: diversity_score(episode, window)))(goals)
    expected = [oracles.diversity(episode, window) for episode in goals]
    np.testing.assert_allclose(ours, expected, rtol=1e-3, atol=1e-30)


def test_diversity_of_perpendicular_goals_counts_the_windows():
    assert diversity_score(5 * np.eye(3)) == pytest.approx(2)
    assert diversity_score(5 * np.eye(3), window=3) == pytest.approx(1)


@pytest.mark.parametrize(
    ("goals", "window"),
    [
        (np.tile([1.3, 0.75, 0.42], (51, 1)), 2),
        (np.zeros((5, 3)), 2),
        (np.random.default_rng(0).normal(size=(9, 3)), 4),
    ],
    ids=["still", "at the origin", "window above the dimension"],
)
def test_diversity_is_zero(goals, window):
    assert diversity_score(goals, window) == 0


@pytest.mark.parametrize("sigma", [0.05, 0.2, 1.0])
def test_quality(sigma):
    final, desired = np.random.default_rng(0).normal(1, 0.1, (2, 50, 3)).astype(np.float32)
    ours = jax.vmap(quality_score, (0, 0, None))(final, desired, sigma)
    np.testing.assert_allclose(ours, oracles.quality(final, desired, sigma), rtol=1e-3, atol=1e-30)


def test_quality_refuses_goals_of_unlike_shapes():
    with pytest.raises(AssertionError):
        quality_score(np.zeros(3), np.zeros(1))


def test_scalings_see_only_filled_slots():
    values = np.random.default_rng(0).uniform(1, 2, 8)
    padded, filled = jnp.append(values, jnp.array([0, 99])), jnp.arange(10) < 8
    np.testing.assert_allclose(
        scores.min_max_scale(padded, filled),
        [*(values - values.min()) / np.ptp(values), 0, 0],
        rtol=1e-3,
    )
    np.testing.assert_allclose(
        scores.rank_scale(padded, filled), [*(stats.rankdata(values) - 1) / 7, 0, 0], rtol=1e-3
    )


def test_rank_scaling_ties_the_jitter_of_objects_at_rest():
    ranks = scores.rank_scale(jnp.array([1e-12, 1e-9, 1e-4]), jnp.ones(3, bool))
    np.testing.assert_array_equal(ranks, [0, 0, 1])


@pytest.mark.parametrize("eta", [0.005, 0.01, 0.02])
@pytest.mark.parametrize("cycles", [0, 1, 231, 3000])
def test_lambda(eta, cycles):
    ours = scores.quality_weight(0.1, jnp.array(eta), cycles, 1e30)
    assert ours == pytest.approx(0.1 * (1 + eta) ** cycles, rel=1e-3)


@pytest.mark.parametrize("cycles", [5000, 12_500, 2e9])
def test_lambda_never_overflows(cycles):
    assert scores.quality_weight(0.1, jnp.array(0.02), cycles, 1e30) == pytest.approx(1e30, 1e-3)


@pytest.mark.parametrize(
    ("success", "eta"), [(0.29, 0.005), (0.3, 0.01), (0.65, 0.01), (0.66, 0.02)]
)
def test_growth_rate(success, eta):
    ours = scores.growth_rate(jnp.array(success), 0.01, (0.3, 0.65), (0.5, 1.0, 2.0))
    assert ours == pytest.approx(eta)
