"""GCBC, GCIQL, the cloning term and importance weights, against losses written in float64."""

import dataclasses

import jax
import numpy as np
import pytest

from acdc_envs import UsageError
from acdc_jax import Config
from acdc_jax.core.data import ERRORS, Batch, blank_observation
from learners import agent_and_state, mlp, normalized_mlp, random_batch
from probes import START, assert_drawn_from, sample, store

KEY, BATCH = jax.random.key(3), random_batch()
WEIGHTS = np.linspace(0, 1, 32, dtype=np.float32)


def joined(obs):
    return np.c_[obs.observation, obs.desired_goal]


def metrics_of(agent, state, batch=BATCH):
    return jax.jit(lambda: agent.loss(state.params, state, batch, KEY)[1])()


def cloning(state):
    action = np.tanh(mlp(state.params["actor"], joined(BATCH.obs)))
    return np.sum((action - BATCH.action) ** 2, axis=1).mean() / 2


def test_gcbc_fits_the_stored_action_for_goals_that_were_reached():
    agent, state = agent_and_state("gcbc")
    assert metrics_of(agent, state) == {"actor_loss": pytest.approx(cloning(state), rel=1e-5)}
    assert state.params.keys() == {"actor"}
    for preset in ("fast", "paper"):
        assert Config("hand_egg_full", agent="gcbc", preset=preset)["relabel_rate"] == 1
    with pytest.raises(UsageError, match="learns from goals"):
        Config("walker_trivial", agent="gcbc")


def test_gciql_s_losses_match_numpy():
    agent, state = agent_and_state("gciql", cloning_weight=0.3)
    state = state._replace(targets=jax.jit(agent.init)(jax.random.key(1)).targets)
    mixed, (*twins, value) = agent.with_mixed_goals(BATCH, KEY), state.params["critic"]
    now, later, still = joined(mixed.obs), joined(mixed.next_obs), np.zeros((32, 3))

    def values(critics, *inputs):
        return np.array([normalized_mlp(critic, *inputs)[:, 0] for critic in critics])

    gaps = values(state.targets["critic"][:2], now, BATCH.action).min(0) - values(
        [value], now, still
    )
    target = np.clip(np.float64(mixed.reward) + 0.98 * values([value], later, still), -50, 0)
    own = np.tanh(mlp(state.params["actor"], joined(BATCH.obs)))
    q = values(twins, joined(BATCH.obs), own).min(0)  # The actor keeps the strategy's goals.
    expected = {
        "value_loss": np.mean(np.abs(0.9 - (gaps < 0)) * gaps**2),
        "critic_loss": np.square(values(twins, now, BATCH.action) - target).mean(1).sum(),
        "actor_loss": 0.3 * cloning(state) - q.mean() / np.abs(q).mean(),
    }
    found = metrics_of(agent, state)
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=1e-4)
    assert (gaps > 0).any() and (gaps < 0).any()


def test_gciql_s_critics_get_current_later_and_random_goals_with_their_rewards():
    settings = {"agent": "gciql", "replay": "her", "preset": "paper", "discount": 0.75}
    _, agent, replay, *_ = Config("probes:Point", **settings).trainer()
    achieved = np.stack(np.broadcast_arrays(*np.ogrid[:2000, :9], 0), axis=-1, dtype=np.float32)
    batch, serials, steps = sample(replay, *store(replay, achieved, achieved[:, 0]), 20_000)
    mixed = jax.device_get(jax.jit(agent.with_mixed_goals)(batch, KEY))
    source, time, _ = mixed.obs.desired_goal.astype(int).T
    ahead = np.where(source == serials, time - steps, -1)  # -1 stands for another episode's.
    later = 0.5 * np.array([0.25, 0.25 * 0.75, 0.25 * 0.75**2, 0.75**3])  # The last takes the rest.
    assert_drawn_from(ahead[steps == 4].clip(-1) + 1, [0.3, 0.2, *later])
    np.testing.assert_array_equal(mixed.reward, (ahead == 1) - 1.0)


def test_gciql_s_later_goals_are_mirrored_with_their_transitions():
    agent = Config("fetch_push", agent="gciql").trainer().agent
    obs = blank_observation(agent.task, 32)._replace(achieved_goal=BATCH.obs.achieved_goal)
    batch = Batch(obs, np.zeros((32, 4)), BATCH.reward, obs, future=obs.achieved_goal[:, None])
    seen = agent.features.for_learning(batch)
    assert not np.allclose(seen.future, batch.future)
    np.testing.assert_allclose(seen.future[:, 0], seen.next_obs.achieved_goal)


@pytest.mark.parametrize("critic", ["mlp", "lookahead"])
def test_the_default_learner_clones_only_while_offline(critic):
    settings = {"dataset": "a-v0", "offline_epochs": 1, "cloning_weight": 2}
    agent, state = agent_and_state("ddpg", critic=critic, **settings)
    offline = dataclasses.replace(agent, is_offline=True)
    before, after = (metrics_of(one, state)["actor_loss"] for one in (agent, offline))
    assert after - before == pytest.approx(2 * cloning(state), rel=1e-4)


def test_ddpg_weighs_and_reports_its_td_errors():
    agent, state = agent_and_state("ddpg")
    later = joined(BATCH.next_obs)
    ahead = mlp(state.targets["critic"], later, np.tanh(mlp(state.targets["actor"], later)))[:, 0]
    q = mlp(state.params["critic"], joined(BATCH.obs), BATCH.action)[:, 0]
    errors = q - np.clip(BATCH.reward + 0.98 * ahead, -50, 0)
    _, found = jax.jit(agent.update)(state, BATCH._replace(weights=WEIGHTS), START, KEY)
    np.testing.assert_allclose(found[ERRORS], np.abs(errors), atol=1e-5)
    assert found["critic_loss"] == pytest.approx(np.mean(WEIGHTS * errors**2), rel=1e-5)


def test_an_agent_that_reports_no_errors_is_refused_with_per(acdc, tmp_path):
    words = "--agent", "examples.agent:MyAgent", "--replay", "per", "--preset", "smoke"
    code, _, error = acdc("train", "probes:Point", *words, "--out", tmp_path / "run")
    assert code == 2 and "weighted_mean" in error and not list(tmp_path.iterdir())
