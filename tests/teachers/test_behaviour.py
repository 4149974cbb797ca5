"""What defines each teacher, shown on a synthetic learner."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from acdc_jax.teachers.acl import share_weights
from acdc_jax.teachers.sprl import gaussian_kl
from classroom import STUDENT, practise, scoring, teacher


def contexts_of(name, score, rounds, width=20, **settings):
    chosen = teacher(name, **settings)
    return practise(chosen, scoring(chosen.task, score), rounds, width)[1]


def wide_gates_then_any(context, number, key):
    """It masters widths above 3 for 800 episodes, and then all."""
    return jnp.where((context[1] > 3) | (number >= 800), 6.0, 1.0)


def changing_on_the_right(context, number, key):
    return jnp.where(context[0] > 2, 8 * jax.random.uniform(key), 0)


def test_default_gives_the_target_and_random_the_whole_box():
    position, width = contexts_of("default", lambda *_: 0.0, 1, 500)[0].T
    assert np.abs(np.abs(position) - 3).max() < 0.05 and width.max() < 0.55
    position, width = contexts_of("random", lambda *_: 0.0, 1, 500)[0].T
    assert stats.kstest(position, stats.uniform(-4, 8).cdf).pvalue > 1e-3
    assert stats.kstest(width, stats.uniform(0.5, 7.5).cdf).pvalue > 1e-3


def test_currot_waits_at_the_edge_of_what_is_mastered_and_then_reaches_both_targets():
    contexts = contexts_of("currot", wide_gates_then_any, 120, particles=30, episodes_per_update=20)
    assert 2.5 < np.median(contexts[30:40, :, 1]) < 3.5
    position, width = contexts[-5:].reshape(-1, 2).T
    assert np.median(np.abs(np.abs(position) - 3)) < 0.15 and np.median(width) < 0.65
    assert 0.2 < np.mean(position > 0) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("bonus", "opens"), [(0, False), (1.5, True)])
def test_currot_s_gate_opens_at_the_threshold_which_a_bonus_lowers(bonus, opens):
    currot = teacher("currot", particles=6, episodes_per_update=4, constant_bonus=bonus)
    state, _ = practise(currot, scoring(currot.task, lambda *_: 3.0), 1)
    moved = state.curriculum.particles != currot.init(jax.random.key(1)).curriculum.particles
    assert state.curriculum.gate_open == state.curriculum.failures.filled.any() == opens
    assert moved.any() == opens


@pytest.mark.parametrize(("fade", "bonuses"), [(0, [6, 6, 6]), (2, [6, 4, 3])])
def test_a_control_s_bonus_fades_with_the_episodes(fade, bonuses):
    currot = teacher("currot", constant_bonus=6, bonus_fade_episodes=fade)
    state = jax.jit(currot.init)(jax.random.key(0))
    found = [currot.bonus(state._replace(episodes=jnp.array(count))) for count in range(3)]
    np.testing.assert_allclose(found, bonuses, rtol=1e-6)


@pytest.mark.slow
def test_sprl_first_seeks_return_and_then_one_target():
    contexts = contexts_of("sprl", lambda c, n, key: jnp.where(n < 200, c[1] / 2 - 1, 6), 50, 40)
    assert contexts[4, :, 1].mean() > contexts[0, :, 1].mean() + 1
    assert np.abs(np.abs(contexts[-1]).mean(axis=0) - [3, 0.5]).max() < 0.2


def test_sprl_steps_as_far_as_its_kl_bound_and_keeps_the_threshold():
    sprl = teacher("sprl")
    start = sprl.init(jax.random.key(0)).gaussian
    state, _ = practise(sprl, scoring(sprl.task, lambda *_: 6.0), 1, 40)
    free_step = gaussian_kl(start, state.gaussian)
    old, new = (stats.norm(g[0], np.exp(g[1])) for g in (start, state.gaussian))
    points = old.rvs((100_000, 2), random_state=0)
    assert free_step == pytest.approx((old.logpdf(points) - new.logpdf(points)).sum(1).mean(), 0.05)
    assert free_step == pytest.approx(0.25, abs=0.005)
    # Here any step towards narrow gates would lose the threshold.
    held, contexts = practise(sprl, scoring(sprl.task, lambda c, *_: 4.3 + c[1] - 4.25), 6, 40)
    assert held.gaussian[0, 1] > 0.4 > state.gaussian[0, 1] and contexts[-1, :, 1].mean() > 3.4


@pytest.mark.parametrize(
    ("name", "settings", "share"),
    [
        ("alp_gmm", {}, 0.6),
        ("acl", {"acl_cells": 16}, 0.4),
        pytest.param("goal_gan", {"gan_contexts": 100}, 0.6, marks=pytest.mark.slow),
    ],
)
def test_they_go_where_outcomes_change(name, settings, share):
    """A quarter of the box is so. There GoalGAN sees half of its episodes succeed."""
    contexts = contexts_of(name, changing_on_the_right, 10, 100, **settings)
    assert np.mean(contexts[0, :, 0] > 2) < 0.4 and np.mean(contexts[-3:, :, 0] > 2) > share
    if name == "goal_gan":
        np.testing.assert_array_equal(contexts[:, ::2], contexts[:, 1::2])


def test_exp3s_shares_weight():
    shared = np.exp(share_weights(jnp.log(jnp.array([0.6, 0.3, 0.1])), 0.2))
    np.testing.assert_allclose(shared, [0.48 + 0.04, 0.24 + 0.07, 0.08 + 0.09], 1e-5)


def test_plr_replays_the_levels_whose_best_return_most_exceeds_their_value():
    plr = teacher("plr", plr_levels=10)
    state, contexts = practise(plr, scoring(plr.task, lambda c, *_: c[1]), 40)
    levels = state.levels
    np.testing.assert_allclose(levels.regrets, levels.contexts[:, 1], 1e-5)
    assert levels.regrets.min() > 6.5
    assert np.isin(contexts[-10:, :, 1], contexts[:-10, :, 1]).mean() > 0.5
    by_rank = stats.rankdata(-levels.regrets) ** (-1 / 0.45)
    by_age = 800 - levels.last_played
    expected = 0.85 * by_rank / by_rank.sum() + 0.15 * by_age / by_age.sum()
    np.testing.assert_allclose(plr.probabilities(state), expected, 1e-4)


@pytest.mark.slow
def test_vds_prefers_contexts_that_its_critics_have_not_learned():
    vds = teacher("vds", vds_period=2000, vds_batches=40)
    episode = scoring(vds.task, lambda *_: 1.0)

    def only_on_the_left(context, number, key):
        return episode(context.at[0].set(-2 - jnp.abs(context[0]) / 2), number, key)

    state, contexts = practise(vds, only_on_the_left, 12, student=STUDENT._replace(discount=0.5))
    position, disagreement = state.critics.candidates[:, 0], state.critics.disagreements
    assert disagreement[position > 2].mean() > 3 * disagreement[position < -2].mean()
    assert np.mean(contexts[-5:, :, 0] > 0) > 0.65
