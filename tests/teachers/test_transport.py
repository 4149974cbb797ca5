"""CURROT's parts, against SciPy and plain NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, spatial

from acdc_envs import make
from acdc_jax.teachers.transport import moves, successes
from acdc_jax.teachers.transport.assignment import assign
from acdc_jax.teachers.transport.estimates import Estimate, estimate
from acdc_jax.teachers.transport.records import Records

KEY = jax.random.key(0)


def records(scores, size=None, contexts=None):
    """Each context repeats its score, unless they are given."""
    scores = np.float32(scores)
    contexts = np.c_[scores, scores] if contexts is None else np.float32(contexts)
    full = Records(contexts, scores, 0 * scores, np.ones(len(scores), bool))
    return full.then(Records.empty((size or len(scores)) - len(scores), 2))


def held(kept):
    return sorted(kept.scores[kept.filled].tolist())


@pytest.mark.parametrize("masks_rows", [False, True])
def test_assignment_costs_what_scipy_s_does(masks_rows):
    solve = jax.jit(assign)
    for seed in range(20):
        rng = np.random.default_rng(seed)
        # Half are two tight clusters, as Point Mass's targets are.
        first = rng.choice([-3, 3], (40, 1)) + rng.normal(0, [0.01, 2][seed % 2], (40, 2))
        costs = spatial.distance.cdist(first, rng.uniform(-4, 4, (60, 2)), "sqeuclidean") - 5
        rows = rng.random(40) < (0.5 if masks_rows else 1)
        columns = rng.permutation(60) < rng.integers(rows.sum(), 61)
        chosen = np.array(solve(costs, columns, rows if masks_rows else None))[rows]
        allowed = costs[rows][:, columns]
        assert len(set(chosen)) == rows.sum() and columns[chosen].all()
        least = allowed[optimize.linear_sum_assignment(allowed)].sum()
        assert costs[rows, chosen].sum() == pytest.approx(least, abs=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "kept"),
    [
        ([], [1, 2, 3], [1, 2, 3]),
        ([1, 2, 3, 4], [0, 2.5, 3], [2, 3, 3, 4]),
        ([1, 2, 3], [5, 6, 7], [3, 5, 6, 7]),
        ([1, 2, 3, 4, 5], [6, 7, 8, 9], [5, 6, 7, 8, 9]),
    ],
)
def test_the_search_admits_from_the_median_up(old, new, kept):
    assert held(jax.jit(successes.admit_while_searching)(records(old, 5), records(new))[0]) == kept


@pytest.mark.parametrize(
    ("old", "new", "kept", "admitted"),
    [
        ([1, 2, 5, 6], [3, 7], [2, 5, 6, 7], [False, True]),
        ([5, 6], [4, 7], [4, 5, 6, 7], [True, True]),
        ([5, 6, 7, 8], [4.5, 9], [4.5, 5, 6, 7], [True, False]),
        ([5, 6, 7, 8], [1, 9], [5, 6, 7, 8], [False, False]),
    ],
)
def test_then_mastered_episodes_evict_the_worst_or_the_furthest(old, new, kept, admitted):
    admit = jax.jit(successes.admit_mastered)
    after, chosen = admit(records(old, 4), records(new), 4, jnp.zeros((4, 2)))
    assert (held(after), chosen.tolist()) == (kept, admitted)


def test_anchors_come_from_the_upper_half_by_lead_and_later_from_all():
    kept, sources = records([3, 1, 5, 2], 4000), jax.jit(successes.anchor_sources)
    values, counts = np.unique(sources(kept, True, KEY).scores, return_counts=True)
    assert values.tolist() == [3, 5] and counts[1] / 4000 == pytest.approx(0.75, abs=0.03)
    assert sources(kept, False, KEY).scores[:4].tolist() == [1, 2, 3, 5]


def test_noise_that_leaves_the_bounds_is_redrawn():
    edge = jnp.tile(jnp.array([4.0, 4.0]), (500, 1))
    position = successes.scatter(edge, 0.5, make("point_mass").context_space, KEY)[:, 0]
    assert position.max() <= 4 and np.mean(position == 4) < 0.01


@pytest.mark.parametrize("bandwidth", [0.05, 0.3, 3])
def test_the_estimate_is_nadaraya_watson_over_those_in_reach(bandwidth):
    rng = np.random.default_rng(0)
    contexts, scores, queries = rng.random((30, 2)), rng.normal(size=30), 2 * rng.random((50, 2))
    expected = []
    for distances in spatial.distance.cdist(queries, contexts):
        used = np.flatnonzero(distances < 3 * bandwidth)[:15]
        used = used if used.size else distances.argsort()[:10]
        logs = -(distances[used] ** 2) / (2 * bandwidth**2)
        expected.append(np.average(scores[used], weights=np.exp(logs - logs.max())))
    found = jax.jit(estimate)(records(scores, 40, contexts), bandwidth, queries)
    np.testing.assert_allclose(found.score, expected, atol=1e-3)


def test_in_a_plane_the_sliced_direction_is_half_of_a_shift():
    particles, shift = jax.random.normal(KEY, (50, 2)), np.array([2, -1])
    directions = jax.jit(moves.sliced_directions)(particles, particles[::-1] + shift, KEY)
    np.testing.assert_allclose(directions, np.tile(shift / 2, (50, 1)), atol=0.2)


def test_offsets_stay_within_reach_and_mastered_ones_lead_forwards():
    directions = jnp.array([[3.0, 0], [3, 0], [0, 0.1], [0, 0]])
    offsets = moves.candidate_offsets(directions, jnp.array([1, 0, 1, 1], bool), 0.7, KEY)
    np.testing.assert_allclose(np.linalg.norm(offsets, axis=2).max(1), [0.7, 0.7, 0.1, 0], 0.05)
    assert offsets[0, :, 0].min() >= 0 > offsets[1, :, 0].min() and offsets[2, :, 1].min() >= 0


@pytest.mark.parametrize(("scores", "best"), [([9, 5, 3], 1), ([2, 3, 1], 1), ([5, 5, 5], 2)])
def test_the_move_is_the_nearest_mastered_candidate_or_else_the_best(scores, best):
    candidates, estimates = jnp.arange(3.0)[:, None], Estimate(jnp.array(scores), jnp.zeros(3))
    assert moves.best_candidate(candidates, jnp.array([5.0]), estimates, 4) == best
