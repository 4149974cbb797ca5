import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from acdc_envs import Observation, UsageError
from acdc_jax import Config, Ddpg
from acdc_jax.agents.acting import acting_leaves, choose_action, mlp_arrays
from acdc_jax.core.data import NStep
from acdc_jax.policy.agent_policy import AgentPolicy
from learners import agent_and_state, mlp, random_batch, trained
from probes import START, Point, numpy_policy


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ddpg", {}),
        pytest.param("sac", {"alpha_initial": 1e-6, "alpha_lr": 0}, marks=pytest.mark.slow),
    ],
)
def test_the_critic_learns_known_values_through_the_time_limit(name, settings):
    learning = {"updates_per_episode": 100, "target_rate": 0.1, "target_period": 1}
    config = Config(
        "probes:Blinker", agent=name, replay="uniform", preset="smoke", discount=0.8,
        critic_lr=1e-3, **learning, **settings,
    )  # fmt: skip
    agent, (state, _) = config.trainer().agent, trained(config)
    positions = jnp.array([[0.0], [1.0]])
    inputs = agent.inputs(state, Observation(positions, positions, jnp.ones((2, 1))))
    critics = state.params["critic"]
    for critic in critics if name == "sac" else [critics]:
        values = agent.critic_outputs(critic, inputs, jnp.zeros((2, 1)))[:, 0]
        np.testing.assert_allclose(values, np.array([-0.8, -1]) / (1 - 0.8**2), atol=0.05)


@pytest.mark.parametrize(
    ("name", "replay"),
    [
        ("ddpg", "acdc"),
        pytest.param("ddpg", "her", marks=pytest.mark.slow),
        pytest.param("sac", "her", marks=pytest.mark.slow),
        pytest.param("td3", "her", marks=pytest.mark.slow),
        pytest.param("tqc", "her", marks=pytest.mark.slow),
    ],
)
def test_the_agent_learns_to_reach(name, replay):
    settings = {"epochs": 10, "episodes_per_epoch": 40, "updates_per_episode": 10, "discount": 0.8}
    settings |= {"eval_episodes": 100, "actor_lr": 1e-3, "critic_lr": 1e-3, "target_rate": 0.05}
    settings |= {"alpha_initial": 0.05} if name in ("sac", "tqc") else {"action_penalty": 0.1}
    config = Config("probes:Point", agent=name, replay=replay, preset="smoke", **settings)
    metrics = trained(config)[1]
    assert metrics["success_rate"] >= 0.9
    if replay == "acdc":  # The encoder chose what was replayed. test_acdc.py tests how well.
        assert metrics["encoder_updates"] > 700 and metrics["effective_sample_share"] < 0.99


def test_ddpg_s_losses_match_numpy():
    agent, state = agent_and_state("ddpg")
    state = state._replace(targets=jax.jit(agent.init)(jax.random.key(1)).params)
    batch, online, targets = random_batch(), state.params, state.targets
    now, later = (np.c_[obs.observation, obs.desired_goal] for obs in (batch.obs, batch.next_obs))
    next_q = mlp(targets["critic"], later, np.tanh(mlp(targets["actor"], later)))[:, 0]
    target = np.clip(batch.reward + 0.98 * next_q, -50, 0)
    critic_loss = np.mean((mlp(online["critic"], now, batch.action)[:, 0] - target) ** 2)
    action = np.tanh(mlp(online["actor"], now))
    actor_loss = np.mean(action**2) - mlp(online["critic"], now, action).mean()

    _, losses = jax.jit(agent.update)(state, batch, START, jax.random.key(0))
    assert losses["critic_loss"] == pytest.approx(critic_loss, rel=1e-3)
    assert losses["actor_loss"] == pytest.approx(actor_loss, rel=1e-3)


def test_sac_s_losses_match_numpy_in_expectation():
    agent, state = agent_and_state("sac", alpha_initial=0.2)
    batch, online, rng = random_batch(50_000), state.params, np.random.default_rng(1)
    now, later = (np.c_[obs.observation, obs.desired_goal] for obs in (batch.obs, batch.next_obs))

    def soft_value(inputs):
        mean, scale = np.split(mlp(online["actor"], inputs), 2, axis=1)
        normal = stats.norm(mean, np.logaddexp(0, scale) + 0.001)
        action = np.tanh(raw := normal.rvs(random_state=rng))
        log_prob = np.sum(normal.logpdf(raw) - np.log1p(-(action**2)), axis=1)
        twins = [mlp(critic, inputs, action)[:, 0] for critic in online["critic"]]
        return np.min(twins, axis=0) - 0.2 * log_prob, -log_prob.mean()

    target = np.clip(batch.reward + 0.98 * soft_value(later)[0], -50, 0)
    errors = [mlp(critic, now, batch.action)[:, 0] - target for critic in online["critic"]]
    value, entropy = soft_value(now)

    _, losses = jax.jit(agent.update)(state, batch, START, jax.random.key(0))
    of_actor = jax.jit(jax.grad(agent.actor_loss, has_aux=True))
    gradients, _ = of_actor(online, state, batch, jax.random.key(0))
    assert losses["critic_loss"] == pytest.approx(np.square(errors).mean(axis=1).sum(), rel=0.02)
    assert losses["actor_loss"] == pytest.approx(-value.mean(), rel=0.02)
    assert gradients["alpha"] == pytest.approx(entropy + 3, rel=0.02)


@pytest.mark.parametrize(("episodes", "gone"), [(0, 0), (50, 0.5), (500, 1)])
def test_step_sizes_and_noise_fall_linearly_and_then_stay(episodes, gone):
    agent, state = agent_and_state(
        "ddpg", anneal_episodes=100, final_lr_share=0.2, final_noise_share=0.4, random_action_rate=0
    )
    progress, batch = START._replace(episodes=jnp.array(episodes)), random_batch()
    stepped, _ = jax.jit(type(agent).learn)(agent, state, batch, progress, jax.random.key(0))
    for part in ("actor", "critic"):  # Adam's first step is as long as its step size.
        old, new = (one.params[part]["params"]["layer_3"]["bias"] for one in (state, stepped))
        np.testing.assert_allclose(np.abs(new - old), 1e-3 * (1 - 0.8 * gone), rtol=1e-3)
    obs, keys = jax.tree.map(lambda x: x[0], batch.obs), jax.random.split(jax.random.key(0), 9999)
    actions = jax.jit(jax.vmap(agent.explore, (None, None, None, 0)))(state, obs, progress, keys)
    np.testing.assert_allclose(actions.std(axis=0), 0.2 * (1 - 0.6 * gone), rtol=0.03)


def test_the_agent_heads_for_the_task_s_waypoint_and_has_no_plain_export():
    agent, state = agent_and_state("ddpg", "probes:PointOverACliff")
    policy, obs = AgentPolicy(agent, state), random_batch().obs
    near, far = (policy(obs._replace(desired_goal=obs.achieved_goal + gap)) for gap in (0.3, 2))
    np.testing.assert_allclose(far, near, atol=1e-6)
    assert not np.allclose(policy(obs), near, atol=1e-3) and mlp_arrays(agent, state) is None


class Halfway(Point):
    """Its waypoint would move again if it were applied twice."""

    def waypoint_towards(self, achieved, desired):
        return (achieved + desired) / 2


class ShowsItsGoal(Ddpg):
    def action(self, state, obs):
        return obs.desired_goal

    def update(self, state, batch, progress, key):
        return state, {"goal": self.action(state, batch.next_obs)}


def test_a_waypoint_replaces_the_goal_once_in_any_override_and_never_again_in_a_batch():
    quiet = {"action_noise": 0, "random_action_rate": 0}
    (agent, state), batch = agent_and_state(ShowsItsGoal, Halfway, **quiet), random_batch()
    obs, key = jax.tree.map(lambda x: x[0], batch.obs), jax.random.key(0)
    for action in (agent.action(state, obs), agent.explore(state, obs, START, key)):
        np.testing.assert_allclose(action, np.mean(obs[1:], axis=0), atol=1e-6)
    replayed = jax.jit(agent.learn)(state, batch, START, key)[1]["goal"]
    np.testing.assert_array_equal(replayed, batch.next_obs.desired_goal)


class ActsWithItsTarget(Ddpg):
    def action(self, state, obs):
        return self.actor_action(state.targets["actor"], self.inputs(state, obs))


class DeclaresItsTarget(ActsWithItsTarget):
    acts_with = ("targets.actor", "normalizer")


def test_a_policy_holds_what_its_agent_declares_or_else_everything_and_is_refused_with_less():
    (usual, state), obs = agent_and_state("ddpg"), random_batch().obs
    own, declared = ActsWithItsTarget(**vars(usual)), DeclaresItsTarget(**vars(usual))
    kept = [acting_leaves(agent, state) for agent in (usual, declared, own)]
    assert [len(arrays) for arrays in kept] == [8 + 2, 8 + 4, len(jax.tree.leaves(state))]
    restored = AgentPolicy.restored(own, kept[1])
    np.testing.assert_array_equal(restored(obs), AgentPolicy(own, state)(obs))
    with pytest.raises(UsageError, match="not those that it was trained with"):
        AgentPolicy.restored(own, kept[0])


def test_targets_are_clipped_to_the_possible_returns():
    batch = random_batch(3)._replace(reward=jnp.array([0.0, -1.0, -1.0]))
    next_value = jnp.array([3.0, -10.0, -99.0])
    sparse, dense = (agent_and_state("ddpg", reward_type=kind)[0] for kind in ("sparse", "dense"))
    np.testing.assert_allclose(sparse.critic_target(batch, next_value), [0, -10.8, -50], 1e-5)
    np.testing.assert_allclose(dense.critic_target(batch, next_value), [0, -10.8, -98.02], 1e-5)


def test_sac_s_soft_target_is_clipped_at_zero_as_in_acdc_s_published_code():
    """At this temperature every soft target is far above zero, so the critics are fitted to it."""
    agent, state = agent_and_state("sac", alpha_initial=1000)
    batch = random_batch(1)
    now = np.c_[batch.obs.observation, batch.obs.desired_goal]
    values = [mlp(critic, now, batch.action) for critic in state.params["critic"]]
    _, losses = jax.jit(agent.update)(state, batch, START, jax.random.key(0))
    assert losses["entropy"] > 0
    assert losses["critic_loss"] == pytest.approx(np.square(values).sum(), rel=1e-3)


def test_a_return_of_three_steps_is_cut_at_the_episode_s_end():
    batch = random_batch(3)._replace(reward=-jnp.ones(3))
    sequel = NStep(jnp.array([[0.0, -1], [-1, 0], [0, 0]]), jnp.array([2, 1, 0]), batch.obs)
    agent, _ = agent_and_state("ddpg", discount=0.9)
    targets = agent.critic_target(batch._replace(sequel=sequel), jnp.full(3, -2.0))
    expected = [-1 - 0.81 - 2 * 0.729, -1 - 0.9 - 2 * 0.81, -1 - 2 * 0.9]
    np.testing.assert_allclose(targets, expected, 1e-6)


@pytest.mark.parametrize(("precision", "kinds"), [("float32", 1), ("tensorfloat32", 2)])
def test_only_the_agent_s_networks_may_use_coarser_products(precision, kinds):
    trainer = Config("probes:Point", preset="smoke", network_precision=precision).trainer()
    program = str(jax.make_jaxpr(trainer.epoch)(jax.eval_shape(trainer.init), 0))
    precisions = set(re.findall(r" precision=(.*)", program))
    assert len(precisions) == kinds and not any("None" in text for text in precisions)


@pytest.mark.slow
def test_target_networks_move_once_a_period():
    agent, state = agent_and_state("ddpg")
    update = jax.jit(agent.update)
    for updates, share in [(38, 0), (39, 0.05), (40, 0)]:
        after, _ = update(state, random_batch(), START._replace(updates=updates), jax.random.key(0))
        for old, new, target in zip(
            *map(jax.tree.leaves, (state.targets, after.params, after.targets)), strict=True
        ):
            np.testing.assert_allclose(target, old + share * (new - old), atol=1e-7)


@pytest.mark.parametrize("kept", [0, 0.9])
def test_the_acting_weights_average_the_learning_ones(kept):
    agent, state = agent_and_state("ddpg", actor_averaging=kept)
    after, _ = jax.jit(type(agent).learn)(agent, state, random_batch(), START, jax.random.key(0))
    trees = state.actor, after.params["actor"], after.actor
    for old, new, acting in zip(*map(jax.tree.leaves, trees), strict=True):
        np.testing.assert_allclose(acting, kept * old + (1 - kept) * new, atol=1e-7)


def test_inputs_are_standardised_and_clipped():
    agent, state = agent_and_state("ddpg")
    batch = random_batch(500)
    state = agent.observe(state, batch)
    raw = np.c_[batch.obs.observation, batch.obs.desired_goal]
    np.testing.assert_allclose(
        np.hstack(agent.inputs(state, batch.obs)), stats.zscore(raw), atol=1e-3
    )
    assert (np.hstack(agent.inputs(state, Observation(*np.full((3, 3), 1e6)))) == 5).all()


@pytest.mark.parametrize("name", ["ddpg", "sac"])
def test_the_numpy_policy_is_the_noise_free_actor(name):
    agent, state = agent_and_state(name, goal_difference=True)
    batch = random_batch()
    state = agent.observe(state, batch)
    actions = jax.vmap(
        lambda obs: choose_action(agent, state, obs, False, START, jax.random.key(0))
    )(batch.obs)
    np.testing.assert_allclose(numpy_policy(agent, state)(batch.obs), actions, atol=1e-5)


def test_ddpg_explores_with_noise_and_uniform_actions():
    agent, state = agent_and_state("ddpg")
    obs, keys = (
        Observation(*np.zeros((3, 3), np.float32)),
        jax.random.split(jax.random.key(0), 5000),
    )
    actions = jax.vmap(lambda key: choose_action(agent, state, obs, True, START, key))(keys)
    normal, uniform = stats.norm(numpy_policy(agent, state)(obs)[0], 0.2), stats.uniform(-1, 2)
    assert (
        stats.kstest(actions[:, 0], lambda x: 0.7 * normal.cdf(x) + 0.3 * uniform.cdf(x))[1] > 1e-3
    )
