"""TD3, TQC and CRL against their papers' losses, written out in float64."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from acdc_envs import UsageError
from acdc_jax import Config
from learners import agent_and_state, mlp, random_batch
from probes import START, assert_drawn_from, sample, store, strategy, walks

KEY = jax.random.key(3)
BATCH = random_batch()
NOW, LATER = (np.c_[obs.observation, obs.desired_goal] for obs in (BATCH.obs, BATCH.next_obs))


def with_other_targets(agent, state):
    return state._replace(targets=jax.jit(agent.init)(jax.random.key(1)).targets)


def squashed_normal(actor, inputs, key):
    """An action and its log density, from the standard normal noise that `key` gives."""
    mean, scale = np.split(mlp(actor, inputs), 2, axis=1)
    normal = stats.norm(mean, np.logaddexp(0, scale) + 0.001)
    action = np.tanh(raw := mean + normal.std() * np.float64(jax.random.normal(key, mean.shape)))
    return action, np.sum(normal.logpdf(raw) - np.log1p(-(action**2)), axis=1)


def is_same(first, second):
    return jax.tree.all(jax.tree.map(np.array_equal, first, second))


def test_td3_s_losses_match_numpy_and_its_actor_and_targets_wait():
    agent, state = agent_and_state("td3", target_noise=1, critic_lr=0.05, reward_type="dense")
    state = with_other_targets(agent, state)
    noise = np.clip(np.float64(jax.random.normal(KEY, (32, 3))), -0.5, 0.5)
    next_action = np.clip(np.tanh(mlp(state.targets["actor"], LATER)) + noise, -1, 1)
    twins = [mlp(critic, LATER, next_action)[:, 0] for critic in state.targets["critic"]]
    target = np.minimum(BATCH.reward + 0.98 * np.minimum(*twins), 0)
    errors = [mlp(critic, NOW, BATCH.action)[:, 0] - target for critic in state.params["critic"]]

    update = jax.jit(agent.update)
    waited, losses = update(state, BATCH, START, KEY)
    assert losses["critic_loss"] == pytest.approx(np.square(errors).mean(axis=1).sum(), rel=1e-5)
    action = np.tanh(mlp(state.params["actor"], NOW))
    value = mlp(waited.params["critic"][0], NOW, action)  # The first critic, after its step.
    assert losses["actor_loss"] == pytest.approx(np.mean(action**2) - value.mean(), rel=1e-4)

    moved, _ = update(state, BATCH, START._replace(updates=START.updates + 1), KEY)
    for part in (lambda s: s.params["actor"], lambda s: s.optimizer["actor"], lambda s: s.targets):
        assert is_same(part(waited), part(state)) and not is_same(part(moved), part(state))


def test_tqc_s_losses_match_numpy():
    sizes = {"quantile_critics": 3, "quantiles": 5, "dropped_quantiles": 2, "alpha_initial": 0.2}
    agent, state = agent_and_state("tqc", **sizes)
    # Scaled up, so that errors fall on both sides of the Huber loss's threshold.
    state = with_other_targets(agent, state)
    state = state._replace(targets=jax.tree.map(lambda leaf: 3 * leaf, state.targets))
    critic_key, actor_key = jax.random.split(KEY)

    next_action, log_prob = squashed_normal(state.params["actor"], LATER, critic_key)
    pooled = np.hstack([mlp(critic, LATER, next_action) for critic in state.targets["critic"]])
    soft = np.sort(pooled, axis=1)[:, :9] - 0.2 * log_prob[:, None]
    targets, terms = np.clip(BATCH.reward[:, None] + 0.98 * soft, -50, 0), []
    for critic in state.params["critic"]:
        for m, quantile in enumerate(mlp(critic, NOW, BATCH.action).T, start=1):
            errors = targets - quantile[:, None]
            terms.append(np.abs((m - 0.5) / 5 - (errors < 0)) * special.huber(1, errors))
    assert np.abs(errors).min() < 1 < np.abs(errors).max()
    action, log_prob = squashed_normal(state.params["actor"], NOW, actor_key)
    value = np.mean([mlp(critic, NOW, action) for critic in state.params["critic"]])

    _, losses = jax.jit(agent.update)(state, BATCH, START, KEY)
    assert losses["critic_loss"] == pytest.approx(np.mean(terms), rel=1e-4)
    assert losses["actor_loss"] == pytest.approx(0.2 * log_prob.mean() - value, rel=1e-4)


def test_crl_s_losses_match_numpy_and_ignore_the_reward():
    agent, state = agent_and_state("crl", alpha_initial=0.2)
    state = state._replace(params=jax.tree.map(lambda x: 3 * x if x.ndim else x, state.params))
    of_pairs, of_goals = state.params["critic"]

    def scores(action):
        pairs, goals = mlp(of_pairs, BATCH.obs.observation, action), mlp(of_goals, NOW[:, 3:])
        return -np.sqrt(np.square(pairs[:, None] - goals).sum(axis=2) + 1e-6)

    rows = special.logsumexp(logits := scores(BATCH.action), axis=1)
    critic_loss = np.mean(rows - logits.diagonal()) + 0.1 * np.mean(rows**2)
    action, log_prob = squashed_normal(state.params["actor"], NOW, jax.random.split(KEY)[1])

    _, losses = jax.jit(agent.update)(state, BATCH._replace(reward=np.full(32, np.nan)), START, KEY)
    assert losses["critic_loss"] == pytest.approx(critic_loss, rel=1e-5)
    expected = np.mean(0.2 * log_prob - scores(action).diagonal())
    assert losses["actor_loss"] == pytest.approx(expected, rel=1e-4)


def test_discounted_goals_come_from_later_steps_with_geometric_weights():
    replay, (achieved, desired) = strategy("discounted", goal_discount=0.7), walks(1)
    achieved[0, :, 0] = np.arange(9)
    batch, _, steps = sample(replay, *store(replay, achieved, desired), 20_000)
    offsets = np.arange(9) - np.arange(8)[:, None]
    weights = np.where(offsets > 0, 0.7**offsets, 0)
    draws = 9 * steps + batch.obs.desired_goal[:, 0].astype(int)
    assert_drawn_from(draws, weights / weights.sum(axis=1, keepdims=True))


def test_crl_s_goal_encoder_never_sees_the_state_whatever_the_preset():
    config = Config("fetch_push", agent="crl")
    assert config["replay"] == "discounted" and config["return_steps"] == 1
    assert not (config["goal_difference"] or config["distance_hints"] or config["mirror"])
    trainer = Config("hand_egg_full", agent="crl").trainer()
    assert trainer.agent.task.pose_inputs and trainer.agent.task.waypoint_angle
    assert trainer.agent.features.are_plain and not trainer.replay.uses_waypoints


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"agent": "crl", "replay": "her"}, "needs the goals of discounted"),
        ({"agent": "crl", "critic": "mrn"}, "no encoder"),
        ({"agent": "crl", "critic": "examples.critic:MyCritic"}, "no encoder"),
        ({"agent": "crl", "task": "probes:BoxedPoint", "teacher": "plr"}, "estimates of returns"),
        ({"agent": "own_agents:Shadowing"}, "actor_lr as a plain attribute"),
        ({"agent": "crl", "task": "probes:Countdown"}, "learns from goals"),
        ({"agent": "crl", "goal_difference": True}, "no effect"),
        ({"agent": "tqc", "dropped_quantiles": 25}, "below quantiles"),
        ({"agent": "ppo", "critic": "mrn"}, "no effect"),
        ({"critic": "mrn", "task": "probes:Countdown"}, "needs a task with goals"),
        ({"critic": "mnr"}, "'mrn'"),
        ({"mrn_width": 8}, "no effect"),
    ],
)
def test_parts_that_do_not_go_together_are_refused(settings, reason):
    with pytest.raises(UsageError, match=reason):
        Config(**{"task": "probes:Point"} | settings)
