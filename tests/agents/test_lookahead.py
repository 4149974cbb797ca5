"""The lookahead critic against float64 NumPy, and on a task whose values are known."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import huber

from acdc_envs import Observation, UsageError
from acdc_jax import Config, Ddpg, Progress, load_run, train
from acdc_jax.agents.lookahead import even_slopes
from acdc_jax.core.data import NStep
from acdc_jax.runs.shapes import require_shapes
from learners import agent_and_state, normalized_mlp, random_batch

DISCOUNT, SHARE, PENALTY, SCALE = 0.9, 0.25, 0.3, 0.4
WORST = -1 / (1 - DISCOUNT)


def reward(achieved, goal):
    return (np.linalg.norm(achieved - goal, axis=1) < 0.05) - 1.0


def is_dropped(achieved):
    return achieved[:, 2] < -0.6


@pytest.fixture(scope="module")
def learner():
    agent, state = agent_and_state(
        "ddpg", "probes:PointOverACliff", critic="lookahead", actor="normalized", model_size=8,
        discount=DISCOUNT, stored_target_share=SHARE, action_penalty=PENALTY,
    )  # fmt: skip
    targets = {"critic": jax.jit(agent.init)(jax.random.key(1)).params["critic"]}
    changes = state.changes._replace(std=jnp.full(6, SCALE))
    state = state._replace(targets=targets, changes=changes)
    state, batch = jax.device_get(state), random_batch(64)
    # Half of the goals lie where the actor's action leads, which the stored one did not reach.
    goal = batch.obs.desired_goal.copy()
    for _ in range(20):
        batch = with_goal(batch, goal)
        goal[::2] = imagined(state.params["actor"], state, batch).achieved_goal[::2]
    return agent, state, with_goal(batch, goal)


@jax.jit
def gradients(agent, state, batch):
    return jax.grad(agent.loss, has_aux=True)(state.params, state, batch, None)


def with_goal(batch, goal):
    obs, later = (one._replace(desired_goal=goal.copy()) for one in (batch.obs, batch.next_obs))
    return batch._replace(obs=obs, next_obs=later)


def value(critic, obs):
    output = normalized_mlp(critic, obs.observation, obs.desired_goal)[:, 0]
    return WORST * (0.5 - 0.2 * output)


def fitted_reward(params, obs):
    return normalized_mlp(params["model"]["reward"], obs.observation, obs.desired_goal)[:, 0]


def act(actor, obs):
    return np.tanh(normalized_mlp(actor, obs.observation, obs.desired_goal))


def imagined(actor, state, batch):
    chosen, stored = (
        normalized_mlp(state.params["model"]["change"], batch.obs.observation, action)
        for action in (act(actor, batch.obs), batch.action)
    )
    later = np.hstack(batch.next_obs[:2]) + SCALE * (chosen - stored)
    return Observation(later[:, :3], later[:, 3:], batch.obs.desired_goal)


def worth(state, obs):
    for_ever = reward(obs.achieved_goal, obs.desired_goal) / (1 - DISCOUNT)
    return np.where(is_dropped(obs.achieved_goal), for_ever, value(state.targets["critic"], obs))


def target(state, batch):
    ahead = imagined(state.params["actor"], state, batch)
    added_by_strategy = batch.reward - reward(*batch.next_obs[1:])
    of_model = reward(*ahead[1:]) + added_by_strategy + DISCOUNT * worth(state, ahead)
    stored = batch.reward + DISCOUNT * worth(state, batch.next_obs)
    mixed = (1 - SHARE) * of_model.clip(WORST, 0) + SHARE * stored.clip(WORST, 0)
    if later := batch.sequel:
        rest = later.rewards[:, 0] + DISCOUNT * worth(state, later.last_obs)
        mixed += (batch.reward + DISCOUNT * rest).clip(WORST, 0) - stored.clip(WORST, 0)
    dropped = is_dropped(batch.obs.achieved_goal)
    return np.where(dropped, reward(*batch.obs[1:]) / (1 - DISCOUNT), mixed).clip(WORST, 0)


def losses(params, state, batch):
    """Each loss reads its own part from `params`, and the others from `state`."""
    obs, held = batch.obs, ~is_dropped(batch.obs.achieved_goal)
    change = (np.hstack(batch.next_obs[:2]) - np.hstack(obs[:2])) / SCALE
    predicted = normalized_mlp(params["model"]["change"], obs.observation, batch.action)
    error, ahead = predicted - change.clip(-6, 6), imagined(params["actor"], state, batch)
    q = fitted_reward(state.params, ahead) + DISCOUNT * value(state.targets["critic"], ahead)
    return {
        "model": np.mean(huber(1, error) * held[:, None] * np.arange(1, 7)),
        "reward": np.mean((fitted_reward(params, batch.next_obs) - batch.reward) ** 2),
        "actor": PENALTY * np.mean(act(params["actor"], obs) ** 2) - np.mean(held * q),
        "critic": np.mean((value(params["critic"], obs) - target(state, batch)) ** 2),
    }


@pytest.mark.parametrize("return_steps", [1, 2])
def test_the_target_and_the_losses_match_numpy(learner, return_steps):
    agent, state, batch = learner
    assert 0.3 < np.mean(reward(*imagined(state.params["actor"], state, batch)[1:]) == 0) < 0.7
    assert 0.1 < is_dropped(batch.obs.achieved_goal).mean() < 0.4
    if return_steps == 2:
        last = batch.next_obs._replace(observation=batch.action)
        batch = batch._replace(sequel=NStep(batch.reward[::-1, None], np.ones(64, int), last))
    _, metrics = jax.jit(agent.loss)(state.params, state, batch, None)
    for part, expected in losses(state.params, state, batch).items():
        assert metrics[f"{part}_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("part", ["actor", "critic", "model"])
def test_each_part_s_gradient_is_that_of_its_own_loss_alone(learner, part):
    agent, state, batch = learner
    gradient = gradients(agent, state, batch)[0][part]
    rng = np.random.default_rng(0)
    for _ in range(3):
        direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), gradient)

        def loss_at(step, direction=direction):
            moved = jax.tree.map(lambda x, d: x + step * d, state.params[part], direction)
            each = losses(state.params | {part: moved}, state, batch)
            return each[part] + (part == "model") * each["reward"]

        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
        assert slope == pytest.approx((loss_at(1e-7) - loss_at(-1e-7)) / 2e-7, rel=2e-3)


def test_it_learns_the_best_policy_s_values_and_the_dynamics_from_random_actions(tmp_path):
    config = Config(
        "probes:Corridor", critic="lookahead", replay="uniform", preset="smoke", epochs=12,
        random_action_rate=1, num_envs=32, episodes_per_epoch=64, updates_per_episode=4,
        buffer_size=4096, batch_size=128, discount=0.8, action_penalty=0.01, target_period=1,
        actor_lr=3e-3, critic_lr=3e-3, anneal_episodes=768, final_noise_share=1,
        out=tmp_path / "run",
    )  # fmt: skip
    run = load_run(train(config), import_code=True)
    metrics = run.metrics[-1]
    # From these, 0, 1 and 2 steps end outside the goal.
    positions = jnp.array([[0.0], [-1], [1], [-2], [2], [-3], [3]])
    obs = {"observation": positions, "achieved_goal": positions, "desired_goal": [0.0]}
    np.testing.assert_allclose(run.value(obs), [0, 0, 0, -1, -1, -1.8, -1.8], atol=0.15)
    assert metrics["success_rate"] == 1 and metrics["model_loss"] < 1e-3
    actions = np.array([[[-0.5]], [[0.8]]])
    later = run.predict(obs, actions)
    np.testing.assert_allclose(later["achieved_goal"], positions + actions, atol=0.1)
    assert later["desired_goal"].shape == (2, 7, 1) and not later["desired_goal"].any()


@pytest.mark.parametrize(
    ("task", "agent", "cause"),
    [("fetch_push", "td3", "Td3 is built on Q networks"), ("walker_trivial", "ddpg", "from goals")],
)
def test_it_is_refused_where_it_cannot_work(task, agent, cause):
    with pytest.raises(UsageError, match=cause):
        Config(task, agent=agent, critic="lookahead")


class BothHooks(Ddpg):
    def critic_loss(self, params, state, batch, key):
        loss, metrics = super().critic_loss(params, state, batch, key)
        return loss + 2 * params["critic"]["params"]["layer_0"]["bias"].sum(), metrics

    def actor_loss(self, params, state, batch):
        loss, metrics = super().actor_loss(params, state, batch)
        return loss + 3 * params["actor"]["params"]["layer_0"]["bias"].sum(), metrics


class InTurn(Ddpg):
    def update(self, state, batch, progress, key):
        return self.minimize(state, lambda p: self.critic_loss(p, state, batch, key), ["critic"])


class OwnQ(Ddpg):
    def q_value(self, critic, inputs, action):
        return 2 * super().q_value(critic, inputs, action)


class CallsQ(Ddpg):
    def actor_loss(self, params, state, batch):
        q = self.q_value(state.params["critic"], self.inputs(state, batch.obs), batch.action)
        return q.mean(), {"actor_loss": q.mean()}


class TargetActor(Ddpg):
    def explore(self, state, obs, progress, key):
        return self.actor_action(state.targets["actor"], self.inputs(state, obs))


class OwnModel(Ddpg):
    def init_params(self, key):
        return super().init_params(key) | {"model": jnp.zeros(3)}


def test_a_term_that_a_subclass_adds_to_either_loss_adds_its_gradient_and_nothing_else(learner):
    agent, state, batch = learner
    expected, metrics = jax.device_get(gradients(agent, state, batch))
    for part, added in {"critic": 2, "actor": 3}.items():
        layer = expected[part]["params"]["layer_0"]
        layer["bias"] = layer["bias"] + added
    found = gradients(BothHooks(**vars(agent)), state, batch)
    chex.assert_trees_all_close(found, (expected, metrics), rtol=1e-4, atol=1e-6)


def test_the_model_learns_in_an_update_that_names_only_the_critic(learner):
    agent, state, batch = learner
    after, _ = jax.jit(InTurn(**vars(agent)).update)(state, batch, Progress.none(), None)
    steps = {part: int(adam[0].count) for part, adam in after.optimizer.items()}
    assert steps == {"actor": 0, "critic": 1, "model": 1}


@pytest.mark.parametrize("agent", [OwnQ, CallsQ, TargetActor, OwnModel])
def test_a_subclass_that_needs_a_q_network_is_told_how_to_get_one(agent):
    with pytest.raises(UsageError, match=r'return {"critic": "mlp"} from its `defaults`'):
        config = Config("probes:Point", agent=agent, critic="lookahead", preset="smoke")
        require_shapes(config.trainer())


def test_fast_gives_it_to_ddpg_on_the_hand_s_objects_and_paper_has_none_of_our_additions():
    fast, paper = (Config("hand_egg_full", preset=preset) for preset in ("fast", "paper"))
    assert fast["critic"] == "lookahead" and Config("hand_egg_full", agent="td3")["critic"] == "mlp"
    assert fast.folder.name == "hand_egg_full-ddpg-acdc-fast-seed0"
    assert paper["critic"] == "mlp" and paper.trainer().agent.features.are_plain
    assert (paper["tolerance_share"], paper["drop_height"], paper["anneal_episodes"]) == (1, 0, 0)


@pytest.mark.parametrize("evening", [0.5, 1])
def test_even_slopes_keep_each_direction_and_the_mean_length(evening):
    slopes = np.random.default_rng(0).standard_cauchy((64, 4)) * (np.arange(64) > 0)[:, None]
    lengths = np.linalg.norm(slopes, axis=1, keepdims=True)
    expected = slopes / (lengths + 0.1 * lengths.mean()) ** evening
    expected *= lengths.sum() / np.linalg.norm(expected, axis=1).sum()
    np.testing.assert_allclose(even_slopes(jnp.array(slopes), evening), expected, rtol=1e-4)
    assert not even_slopes(jnp.zeros((3, 4)), evening).any()


def test_evening_the_slopes_moves_the_actor_alone(learner):
    agent, state, batch = learner
    network = dataclasses.replace(agent.critic_network, slope_evening=1)
    plain, _ = gradients(agent, state, batch)
    even, _ = gradients(dataclasses.replace(agent, critic_network=network), state, batch)
    assert not np.allclose(*(jax.tree.leaves(one.pop("actor"))[0] for one in (plain, even)))
    chex.assert_trees_all_close(plain, even, atol=1e-6)
