"""Our diversity score against float64 NumPy, and the encoder that learns to follow it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import huber

import oracles
from acdc_jax import Buffer, Progress
from acdc_jax.replay.contrastive import Encodings, fit_loss
from probes import START, labelled, store, strategy, walks

OURS = {
    "diversity_scaling": "travel",
    "encoder_input": "travel",
    "fixed_lambda": 0.1,
    "set_sample": 8,
}
LATER = START._replace(episodes=jnp.array(4000))


def travel_scores(achieved, desired):
    ends = np.float64([*achieved[:, 0], *desired])
    inside = np.float64(achieved).clip(ends.min(0), ends.max(0))
    travels = np.abs(np.diff(inside, axis=1)).sum(1)
    scores = ((travels / (travels.mean(0) + 0.02 * travels.mean(0).max())) ** 1.5).sum(1)
    return scores / scores.mean()


def on_a_table():
    """Of 20 episodes, 12 are still, 6 push, one lifts as far as those push, and one falls."""
    ends = np.zeros((20, 3))
    ends[12:18, 0], ends[18, 2], ends[19, 2] = 0.1, 0.1, -0.4
    achieved = 1 + np.linspace(0, 1, 9)[None, :, None] * ends[:, None]
    return np.float32(achieved), np.full((20, 3), 1.2, np.float32)


def weights_of(replay, achieved, desired):
    state, buffer = store(replay, achieved, desired, capacity=32)
    return np.asarray(buffer.probabilities(state.weights))[: len(achieved)]


def test_the_combined_score_matches_numpy_in_any_units():
    achieved, desired = walks(20)
    expected = travel_scores(achieved, desired) + 0.1 * oracles.quality(achieved[:, -1], desired)
    for unit in (1, 1000, 0.001):
        replay = strategy(
            "ac", diversity_scaling="travel", fixed_lambda=0.1, quality_sigma=0.2 * unit
        )
        found = weights_of(replay, unit * achieved, unit * desired)
        np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-3)


def test_a_rare_lift_outweighs_a_push_and_a_fall_counts_for_nothing():
    weights = weights_of(strategy("ac_d", diversity_scaling="travel"), *on_a_table())
    assert weights[18] > 5 * weights[12] > 0 and not weights[:12].any() and not weights[19]


def test_episodes_in_which_nothing_moves_are_drawn_evenly():
    achieved, desired = (goals[:12] for goals in on_a_table())
    np.testing.assert_allclose(
        weights_of(strategy("acdc", **OURS), achieved, desired), 1 / 12, 1e-5
    )


def test_the_fit_is_the_huber_loss_of_the_rows_that_are_present():
    rng = np.random.default_rng(0)
    values, combined, present = rng.normal(size=(9, 4)), rng.uniform(0, 9, 9), np.arange(9) < 7
    expected = huber(1, np.linalg.norm(values, axis=1) - combined / 2)[present].mean()
    assert fit_loss(Encodings(values, present), combined) == pytest.approx(expected, rel=1e-5)


def test_the_encoder_s_norms_drive_the_sampling_and_come_to_follow_the_scores():
    replay, episodes = strategy("acdc", **OURS, norm_fit=10, encoder_lr=3e-3), on_a_table()
    state, buffer = store(replay, *episodes, capacity=20, progress=LATER)
    assert np.ptp(state.weights) < state.weights.mean()  # The encoder is still as it was drawn.
    keys, progress = jax.random.split(jax.random.key(0), 2000), Progress(LATER.episodes, 0, 0)
    state = jax.jit(replay.after_updates)(state, buffer, progress, keys)
    state, buffer = store(replay, *episodes, progress=LATER, onto=(state, buffer))
    expected = travel_scores(*episodes) + 0.1 * oracles.quality(episodes[0][:, -1], episodes[1])
    np.testing.assert_allclose(2 * state.weights, expected, atol=0.25, rtol=0.15)


def test_an_encoder_that_fits_learns_in_the_warm_up_between_the_agent_s_steps_too():
    replay = strategy("acdc", **OURS, norm_fit=10, norm_refresh="encoder_step", encoder_period=1)
    state, buffer = store(replay, *on_a_table())
    after = jax.jit(replay.update)(state, buffer, START, jax.random.key(0))
    assert replay.metrics(after, buffer)["encoder_updates"] == 1
    np.testing.assert_array_equal(after.weights, state.weights)


@pytest.mark.parametrize(("given", "kept"), [(0, False), (3, False), (3, True), (8, False)])
def test_recency_favours_the_newest_episodes_but_none_within_a_dataset(given, kept):
    replay, key = strategy("ac_q", recency=2), jax.random.key(0)
    state, buffer = replay.init(8, key), Buffer.empty(replay.task.spec, 8, for_dataset=bool(given))
    observe, insert = jax.jit(replay.observe), jax.jit(Buffer.insert)

    def equal_episodes(count, first):  # Only their order tells them apart.
        return labelled(replay.task, *(np.repeat(one, count, 0) for one in walks(1)), first)

    if given:
        buffer, slots = buffer.insert_dataset(episodes := equal_episodes(given, 0), kept)
        state = observe(state, buffer, episodes, slots, START, key)
    for first in range(given, 24, 2):
        buffer, slots = insert(buffer, episodes := equal_episodes(2, first), np.ones(2, bool))
        state = observe(state, buffer, episodes, slots, START, key)
        serials = np.array(buffer.episodes.observation)[: buffer.size, 0, 0]
        assert set(range(given * kept)) <= set(serials)
        np.testing.assert_array_equal(
            buffer.ages[: buffer.size], (serials > serials[:, None]).sum(1)
        )
        times = serials.clip(given - 1)
        expected = (times <= times[:, None]).sum(1) ** 2
        found = np.diff(state.cumulative, prepend=0)[: buffer.size]
        np.testing.assert_allclose(found, expected / expected.sum(), rtol=1e-4)
