"""On episodes whose achieved goals equal their time index, and whose own goal is -1."""

import numpy as np
import pytest

from probes import assert_drawn_from, sample, store, strategy

HORIZON = 8
CLOCKS = np.tile(np.arange(HORIZON + 1.0)[:, None], (5, 1, 3))


def draw(name="her", **settings):
    replay = strategy(name, **settings)
    batch, serials, steps = sample(replay, *store(replay, CLOCKS, -np.ones((5, 3))), 40_000)
    return batch, serials, steps, batch.obs.desired_goal[:, 0].astype(int)


def test_future_goals_cover_the_next_state_to_the_last():
    _, serials, steps, goals = draw()
    assert_drawn_from(serials, np.ones(5))
    future = np.triu(np.ones((HORIZON, HORIZON + 1)), 1)
    future *= 0.8 / future.sum(axis=1, keepdims=True)
    assert_drawn_from(steps * (HORIZON + 2) + goals + 1, np.c_[np.full(HORIZON, 0.2), future])


@pytest.mark.parametrize("tries", [1, 3])
def test_more_tries_pass_over_goals_that_are_met_already(tries):
    """The object moves once, at the first step. So one draw in eight is of a goal not yet met."""
    replay = strategy("her", relabel_tries=tries)
    stored = store(replay, CLOCKS.clip(0, 1), -np.ones((5, 3)))
    batch, _, steps = sample(replay, *stored, 40_000)
    relabelled = batch.obs.desired_goal[:, 0] >= 0
    all_met = (7 / 8) ** tries
    assert_drawn_from(steps[relabelled], [1 - all_met, *[all_met / 7] * 7])
    assert_drawn_from(steps[~relabelled], np.ones(HORIZON))


def test_more_tries_pass_over_dropped_states_and_far_goals_give_way_to_waypoints():
    """The object sinks by 0.25 at each step, so the states 0 to 2 are above the cliff."""
    replay = strategy("her", "probes:PointOverACliff", relabel_tries=3, relabel_rate=0)
    batch, _, steps = sample(replay, *store(replay, -CLOCKS / 4, np.ones((5, 3))), 40_000)
    all_dropped = (5 / 8) ** 3
    assert_drawn_from(steps, [(1 - all_dropped) / 3] * 3 + [all_dropped / 5] * 5)
    np.testing.assert_allclose(batch.obs.desired_goal, batch.obs.achieved_goal + 0.3, atol=1e-6)
    np.testing.assert_array_equal(batch.next_obs.desired_goal, batch.obs.desired_goal)

    replay = strategy("her", "probes:PointOverACliff", relabel_tries=200, relabel_rate=1)
    batch, _, steps = sample(replay, *store(replay, -CLOCKS / 4, np.ones((5, 3))), 1000)
    assert set(steps) == {0, 1} and batch.obs.desired_goal.min() >= -0.5


def test_final_gives_the_last_state():
    assert set(draw(relabel_with="final")[3]) == {-1, HORIZON}


def test_the_reward_and_next_observation_are_the_next_state_s():
    batch, _, steps, goals = draw()
    np.testing.assert_array_equal(batch.reward, np.where(goals == steps + 1, 0, -1))
    np.testing.assert_array_equal(batch.next_obs.observation[:, 1], steps + 1)
    np.testing.assert_array_equal(batch.next_obs.desired_goal, batch.obs.desired_goal)


def test_a_sequel_holds_the_later_rewards_up_to_the_episode_s_end():
    batch, _, steps, goals = draw(return_steps=3)
    last = np.minimum(steps + 3, HORIZON)
    np.testing.assert_array_equal(batch.bootstrap_obs.observation[:, 1], last)
    np.testing.assert_array_equal(batch.sequel.length, last - steps - 1)
    later = steps[:, None] + [2, 3]
    missed = (later != goals[:, None]) & (later <= HORIZON)
    np.testing.assert_array_equal(batch.sequel.rewards, -1.0 * missed)


@pytest.mark.parametrize(("name", "settings"), [("uniform", {}), ("her", {"relabel_rate": 0})])
def test_no_relabelling(name, settings):
    _, serials, steps, goals = draw(name, **settings)
    assert set(goals) == {-1}
    assert_drawn_from(serials * HORIZON + steps, np.ones(5 * HORIZON))


def test_episode_goals_cover_every_state_that_an_action_led_to():
    _, _, steps, goals = draw(relabel_with="episode", relabel_rate=1)
    assert_drawn_from(steps * HORIZON + goals - 1, np.ones(HORIZON**2))


def test_other_goals_come_from_every_replayed_episode():
    replay = strategy("her", other_goal_rate=0.25)
    desired = -np.ones((5, 3)) * np.arange(1, 6)[:, None]
    batch, serials, _ = sample(replay, *store(replay, CLOCKS, desired), 40_000)
    owners = np.maximum(-batch.obs.desired_goal[:, 0], 0).astype(int)  # 0 for an achieved goal.
    expected = np.c_[np.full(5, 0.75 * 0.8), 0.25 / 5 + 0.75 * 0.2 * np.eye(5)]
    assert_drawn_from(serials * 6 + owners, expected)
