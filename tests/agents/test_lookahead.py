"""The lookahead critic against float64 NumPy, and on a task whose values are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import huber

from acdc_envs import Observation, UsageError
from acdc_jax import Config
from acdc_jax.core.data import NStep
from learners import agent_and_state, normalized_mlp, random_batch, trained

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
    state = state._replace(targets=targets, extra=state.extra._replace(std=jnp.full(6, SCALE)))
    state, batch = jax.device_get(state), random_batch(64)
    # Half of the goals lie where the actor's action leads, which the stored one did not reach.
    goal = batch.obs.desired_goal.copy()
    for _ in range(20):
        batch = with_goal(batch, goal)
        goal[::2] = imagined(state.params["actor"], state, batch).achieved_goal[::2]
    return agent, state, with_goal(batch, goal)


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
    _, metrics = jax.jit(agent.loss)(state.params, state, batch)
    for part, expected in losses(state.params, state, batch).items():
        assert metrics[f"{part}_loss"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("part", ["actor", "critic", "model"])
def test_each_part_s_gradient_is_that_of_its_own_loss_alone(learner, part):
    agent, state, batch = learner
    gradient = jax.jit(jax.grad(agent.loss, has_aux=True))(state.params, state, batch)[0][part]
    rng = np.random.default_rng(0)
    for _ in range(3):
        direction = jax.tree.map(lambda leaf: rng.normal(size=leaf.shape), gradient)

        def loss_at(step, direction=direction):
            moved = jax.tree.map(lambda x, d: x + step * d, state.params[part], direction)
            each = losses(state.params | {part: moved}, state, batch)
            return each[part] + (part == "model") * each["reward"]

        slope = sum(jax.tree.leaves(jax.tree.map(np.vdot, gradient, direction)))
        assert slope == pytest.approx((loss_at(1e-7) - loss_at(-1e-7)) / 2e-7, rel=2e-3)


def test_it_learns_the_best_policy_s_values_from_random_actions_alone():
    config = Config(
        "probes:Corridor", critic="lookahead", replay="uniform", preset="smoke", epochs=12,
        random_action_rate=1, num_envs=32, episodes_per_epoch=64, updates_per_episode=4,
        buffer_size=4096, batch_size=128, discount=0.8, action_penalty=0.01, target_period=1,
        actor_lr=3e-3, critic_lr=3e-3, anneal_episodes=768, final_noise_share=1,
    )  # fmt: skip
    agent, (state, metrics) = config.trainer().agent, trained(config)
    # From these, 0, 1 and 2 steps end outside the goal.
    positions = jnp.array([[0.0], [-1], [1], [-2], [2], [-3], [3]])
    values = agent.value(state, Observation(positions, positions, 0 * positions))
    np.testing.assert_allclose(values, [0, 0, 0, -1, -1, -1.8, -1.8], atol=0.15)
    assert metrics["success_rate"] == 1 and metrics["model_loss"] < 1e-3


@pytest.mark.parametrize(
    ("task", "agent", "cause"),
    [("fetch_push", "td3", "ddpg alone"), ("walker_trivial", "ddpg", "from goals")],
)
def test_it_is_refused_where_it_cannot_work(task, agent, cause):
    with pytest.raises(UsageError, match=cause):
        Config(task, agent=agent, critic="lookahead")


def test_fast_gives_it_to_ddpg_on_the_hand_s_objects_and_paper_has_none_of_our_additions():
    fast, paper = (Config("hand_egg_full", preset=preset) for preset in ("fast", "paper"))
    assert fast["critic"] == "lookahead" and Config("hand_egg_full", agent="td3")["critic"] == "mlp"
    assert fast.folder.name == "hand_egg_full-ddpg-acdc-fast-seed0"
    assert paper["critic"] == "mlp" and paper.make_task().has_plain_inputs
    assert (paper["tolerance_share"], paper["drop_height"], paper["anneal_episodes"]) == (1, 0, 0)
