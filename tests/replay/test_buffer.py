import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_jax import Buffer
from acdc_jax.replay.buffer import sampling_metrics
from probes import Point, assert_drawn_from, labelled, walks


def filled(count, capacity=6):
    buffer = Buffer.empty(Point.spec, capacity)
    return buffer.insert(labelled(Point, *walks(count)), jnp.ones(count, bool))[0]


def test_the_ring_holds_the_latest_kept_episodes_whole():
    rng, buffer, kept = np.random.default_rng(0), Buffer.empty(Point.spec, 7), []
    for cycle in range(8):
        keep = rng.random(4) < 0.7
        episodes = labelled(Point, *walks(4, cycle), first=4 * cycle)
        buffer, slots = buffer.insert(episodes, jnp.array(keep))
        kept += list(4 * cycle + np.flatnonzero(keep))
        stored = np.array(buffer.episodes.observation)[buffer.filled, :, 0]
        assert sorted(stored[:, 0]) == kept[-7:] and not np.ptp(stored, axis=1).any()
        np.testing.assert_array_equal(
            buffer.episodes.achieved_goal[slots[keep]], episodes.achieved_goal[keep]
        )


@pytest.mark.parametrize(
    ("weights", "expected"),
    [
        ([1, 2, 0, 5, 9, 9], [1, 2, 0, 5, 0, 0]),
        ([0, 0, 0, 0, 9, 9], [1, 1, 1, 1, 0, 0]),
        ([np.nan, 1, np.inf, -1, 1, 1], [0, 1, 0, 0, 0, 0]),
        ([3e38, 3e38, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0]),
    ],
)
def test_probabilities(weights, expected):
    ours = filled(4).probabilities(jnp.array(weights, float))
    np.testing.assert_allclose(ours, np.divide(expected, sum(expected)), rtol=1e-6)


def test_draws_follow_the_weights_of_filled_slots():
    buffer = filled(4)
    cumulative = buffer.cumulate(jnp.array([1.0, 2, 0, 5, 9, 9]))
    assert_drawn_from(buffer.draw(cumulative, 20_000, jax.random.key(0)), [1, 2, 0, 5, 0, 0])
    assert_drawn_from(buffer.draw_evenly(20_000, jax.random.key(0)), [1, 1, 1, 1, 0, 0])


def test_an_empty_buffer_gives_no_slot_any_probability():
    assert not Buffer.empty(Point.spec, 5).probabilities(jnp.ones(5)).any()


def test_effective_sample_size():
    assert sampling_metrics(filled(4), jnp.ones(6))["effective_sample_share"] == 1
    assert sampling_metrics(filled(4), jnp.eye(6)[1])["effective_sample_size"] == 1
