"""Each baseline against its rule, written out plainly in NumPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.cluster.vq import kmeans, vq
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation

import oracles
from acdc_jax.replay.baselines.groups import in_groups
from acdc_jax.replay.baselines.kdpp import sample_k_dpp
from acdc_jax.replay.baselines.kmeans import k_means
from probes import START, assert_drawn_from, sample, store, strategy, walks

ACHIEVED, DESIRED = walks(6)


def assert_same_distribution(*samples):
    """A chi-squared test that two sets of rows come from one distribution."""
    _, labels = np.unique(np.vstack(samples), axis=0, return_inverse=True)
    parts = np.split(labels.ravel(), [len(samples[0])])
    table = np.array([np.bincount(part, minlength=labels.max() + 1) for part in parts])
    assert stats.chi2_contingency(table[:, table.sum(axis=0) >= 20]).pvalue > 1e-3


def hindsight(rng, episodes, rate):
    """Steps and goals for `episodes`, and which of the goals are their own."""
    steps = rng.integers(8, size=len(episodes))
    own = rng.random(len(episodes)) >= rate
    future = ACHIEVED[episodes, rng.integers(steps + 1, 9)]
    return steps, np.where(own[:, None], DESIRED[episodes], future), own


def drawn_rows(replay, size, progress=START):
    batch, serials, steps = sample(replay, *store(replay, ACHIEVED, DESIRED), size, progress)
    return np.c_[serials, steps // 3, (batch.obs.desired_goal == DESIRED[serials]).all(axis=1)]


def energy_weight(positions, angles, clip):
    total, before = 0, 0
    for t in range(1, len(positions)):
        energy = 9.81 * (positions[t, 2::3] - positions[0, 2::3]).sum()
        for x in (positions, angles):
            energy += np.sum(((x[t] - x[t - 1]) / 0.04) ** 2) / 2
        total, before = total + np.clip(energy - before, 0, clip), energy
    return total ** (1 / 1.01)


def test_ebp_draws_by_energy():
    replay = strategy("ebp", ebp_clip=0.5)
    weights = [energy_weight(np.float64(goals), np.zeros(9), 0.5) for goals in ACHIEVED]
    assert_drawn_from(sample(replay, *store(replay, ACHIEVED, DESIRED), 40_000)[1], weights)


def test_ebp_counts_rotation():
    rng = np.random.default_rng(0)
    positions, _ = walks(4, states=101)
    angles = (rng.uniform(0.01, 0.05, (4, 1, 1)) * rng.normal(size=(4, 101, 3))).cumsum(axis=1)
    quats = [Rotation.from_euler("xyz", turns).as_quat(scalar_first=True) for turns in angles]
    state, _ = store(
        strategy("ebp", "hand_egg_full"), np.dstack([positions, quats]), np.ones((4, 7))
    )
    expected = [energy_weight(*episode, 2.5) for episode in zip(positions, angles, strict=True)]
    np.testing.assert_allclose(state.weights[:4], expected, rtol=1e-3)


@pytest.mark.parametrize("updates", [0, 20_000])
def test_cher_selects_greedily(updates):
    rng, rows = np.random.default_rng(0), []
    for _ in range(300):
        episodes = rng.integers(6, size=128)
        steps, goals, own = hindsight(rng, episodes, 0.8)
        distances = cdist(goals, goals) + np.diag(np.full(128, np.inf))
        nearest, gaps = distances.argmin(axis=1), distances.min(axis=1)
        uncovered = np.exp(-(gaps**2) / gaps.mean() ** 2)
        cost = 1.0001**updates * np.linalg.norm(goals - ACHIEVED[episodes, steps], axis=1)
        left = list(range(128))
        for _ in range(64):
            three = [left[i] for i in rng.permutation(len(left))[:3]]
            best = max(three, key=lambda k: uncovered[nearest == k].sum() - cost[k])
            uncovered[nearest == best] = 0
            left.remove(best)
            rows.append([episodes[best], steps[best] // 3, own[best]])
    progress = START._replace(updates_this_epoch=jnp.array(updates))
    assert_same_distribution(drawn_rows(strategy("cher"), 64 * 300, progress), rows)


def test_dtgsh_draws_diverse_episodes_then_distinct_goals():
    """With a narrow kernel, the k-DPP takes each distinct goal once, and the rest is uniform."""
    rng, rows = np.random.default_rng(0), []
    weights = np.minimum([oracles.diversity(goals) for goals in ACHIEVED], 0.01)
    for _ in range(300):
        episodes = rng.choice(6, 100, p=weights / weights.sum())
        steps, goals, own = hindsight(rng, episodes, 0.872)
        distinct = np.unique(goals, axis=0, return_index=True)[1]
        rest = rng.permutation(np.setdiff1d(np.arange(100), distinct))
        rows += list(np.c_[episodes, steps // 3, own][[*distinct, *rest][:64]])
    replay = strategy("dtgsh", dtgsh_cap=0.01, dtgsh_width=1e-4)
    assert_same_distribution(drawn_rows(replay, 64 * 300), rows)


def test_dtgsh_logs_the_share_beyond_the_kernel_s_rank():
    replay = strategy("dtgsh")
    state, buffer = store(replay, np.tile(DESIRED[0], (1, 9, 1)), DESIRED[1:2])
    state, _ = jax.jit(lambda: replay.sample(state, buffer, 128, START, jax.random.key(0)))()
    assert replay.metrics(state, buffer)["uniform_share"] == 62 / 64


@pytest.mark.parametrize(("rank", "count"), [(7, 3), (7, 5), (2, 4)])
def test_k_dpp_matches_brute_force(rank, count):
    factors = np.random.default_rng(rank).normal(size=(7, rank))
    kernel, k = factors @ factors.T, min(rank, count)
    keys = jax.random.split(jax.random.key(0), 20_000)
    draw = jax.jit(jax.vmap(lambda key: sample_k_dpp(jnp.array(kernel), count, key)))
    items, exact = jax.device_get(draw(keys))
    assert (exact == k).all() and (np.diff(np.sort(items)) > 0).all()
    weights = np.zeros(2**7)
    for subset in map(list, itertools.combinations(range(7), k)):
        weights[sum(2**i for i in subset)] = np.linalg.det(kernel[np.ix_(subset, subset)])
    assert_drawn_from((2 ** items[:, :k]).sum(axis=1), weights)


def test_dher_gives_failed_goals_to_episodes_that_passed_through_them():
    rng = np.random.default_rng(3)
    achieved, desired = np.split(0.1 * rng.integers(4, size=(12, 10, 3)), [9], axis=1)
    desired = desired[:, 0]
    visits = {tuple(achieved[e, t]): (e, t) for e in range(12) for t in range(8)}
    wishes = {tuple(goal): e for e, goal in enumerate(desired)}
    succeeded = (achieved[:, 1:] == desired[:, None]).all(axis=2).any(axis=1)
    matches = [
        (wisher, *visits[cell])
        for cell, wisher in wishes.items()
        if cell in visits and visits[cell][0] != wisher and not succeeded[wisher]
    ]
    assert matches and succeeded.any()
    share = np.floor(0.8 * 256 * (1 - succeeded.mean())) / 256
    goal_id = np.array([wishes[tuple(goal)] for goal in desired])
    weights = np.zeros((12, 8, 12))
    weights[np.arange(12), :, goal_id] = (1 - share) / (12 * 8)
    for wisher, visitor, step in matches:
        weights[visitor, : step + 1, wisher] += share / len(matches) / (step + 1)

    replay = strategy("dher")
    batch, serials, steps = sample(replay, *store(replay, achieved, desired), 256 * 100)
    goals = goal_id[vq(np.float64(batch.obs.desired_goal), desired)[0]]
    assert_drawn_from(np.ravel_multi_index((serials, steps, goals), weights.shape), weights)


@pytest.mark.slow
def test_faher_draws_evenly_from_clusters_of_failed_goals():
    rng, centres = np.random.default_rng(0), np.eye(3)
    homes, sizes = np.repeat([0, 1, 2], [40, 25, 3]), np.array([40, 25, 3])
    achieved = np.tile(centres[homes, None], (1, 9, 1)) + rng.normal(0, 0.01, (68, 9, 3))
    desired = centres[np.arange(68) % 3] + 0.1
    quotas = np.minimum(256 // 3, 4 * sizes)
    for goals, weights in [
        (60, (quotas / sizes)[homes] + (256 - quotas.sum()) / 68),
        (69, [1] * 68),
    ]:
        replay = strategy("faher", faher_goals=goals, faher_clusters=3)
        assert_drawn_from(sample(replay, *store(replay, achieved, desired), 256 * 100)[1], weights)


def test_k_means_fits_as_well_as_scipy_s():
    points = np.random.default_rng(0).uniform(size=(150, 3))
    ours = np.float64(jax.jit(k_means, static_argnums=1)(points, 8, jax.random.key(0)))
    costs = [np.sum(vq(points, fit)[1] ** 2) for fit in (ours, kmeans(points, 8, rng=0)[0])]
    assert costs[0] < 1.05 * costs[1]


def test_a_batch_that_is_no_multiple_of_the_group_loses_no_part_of_it():
    keys = jax.random.split(jax.random.key(0), 1000)
    rows = jax.vmap(lambda key: in_groups(lambda _: jnp.arange(4), 4, 5, key))(keys)
    assert_drawn_from(np.ravel(rows), np.ones(4))
