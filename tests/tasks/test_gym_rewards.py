"""Replay pays what a Gymnasium environment would. The environment itself is the oracle."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium_robotics.utils.rotations import euler2quat

import own_envs
from acdc_envs import make, make_stock
from acdc_envs.tasks.gym.stepper import seeds_in
from acdc_jax import Batch, Buffer, Config, Episodes, Progress, load_policy, load_run, train
from acdc_jax.core.data import NStep, blank_observation
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.episodes.rollout import run_episode
from acdc_jax.replay import STRATEGIES

EPISODES, HORIZON, SLOW = 24, 8, pytest.mark.slow


def config_of(name, **settings):
    sizes = {"preset": "smoke", "max_episode_steps": HORIZON, "env_processes": 1}
    return Config(f"gym:own_envs:{name}", **sizes | settings)


def wander(obs, key):
    return jax.random.uniform(key, (2,), minval=-1)


@functools.cache
def played(name):
    play = jax.vmap(functools.partial(run_episode, config_of(name).make_task(), wander))
    return jax.device_get(jax.jit(play)(episode_keys(EPISODES, 0))[0])


def replayed(name, **settings):
    replay = config_of(name, **settings).trainer().replay

    def draw(episodes, key):
        empty, progress = Buffer.empty(replay.task.spec, EPISODES), Progress.none()
        buffer, slots = empty.insert(episodes, jnp.ones(EPISODES, bool))
        state = replay.observe(replay.init(EPISODES, key), buffer, episodes, slots, progress, key)
        return replay.sample(state, buffer, 512, progress, key)[1]

    return jax.device_get(jax.jit(draw)(Episodes.of(played(name)), jax.random.key(0)))


def paid_from(name, action, goal):
    """The environment's rewards for `goal`, from the step that took `action` on, and if it fell."""
    attempts, env, rewards = played(name), getattr(own_envs, name)(), []
    ((row, first),) = np.argwhere((attempts.action == action).all(axis=-1))
    env.reset(seed=int(seeds_in(attempts.context)[row]))
    for taken in attempts.action[row].astype(float):
        _, _, fell, _, info = env.step(taken)
        rewards.append(env.pay(goal, info))
        if fell:
            break
    return rewards[first:], fell


@pytest.mark.parametrize(
    ("name", "replay", "steps"),
    [(name, "her", 1) for name in ("Tiring", "Gated", "Weighted", "Ageing", "WithAPrize")]
    + [("Roof", "her", 3)]
    + [pytest.param("Tiring", name, 2, marks=SLOW) for name in STRATEGIES],
)
def test_replay_pays_what_the_steps_would_have(name, replay, steps):
    batch = replayed(name, replay=replay, return_steps=steps)
    rewards = np.column_stack([batch.reward, *([batch.sequel.rewards] if batch.sequel else [])])
    for row, goal in enumerate(batch.obs.desired_goal):
        paid, fell = paid_from(name, batch.action[row], goal)
        np.testing.assert_allclose(rewards[row], (paid + [0] * steps)[:steps], atol=1e-4)
        assert batch.terminated[row] == (fell and len(paid) <= steps)
    assert batch.terminated.any() or replay == "ac_q"  # That one draws the best episodes alone.
    assert name != "WithAPrize" or rewards.max() == 10


@pytest.mark.parametrize("name", ["Tiring", "Gated"])
def test_batches_get_the_form_of_info_that_they_take(name):
    assert not config_of(name).make_task().notes()


def test_staying_costs_what_an_ordinary_step_does_without_the_fine():
    batch = replayed("Ageing", replay="uniform")
    ends = batch.terminated & (batch.reward < -31.015)  # Falls away from the goal, after step one.
    np.testing.assert_allclose(batch.lingering[ends], batch.reward[ends] + 30.01, atol=1e-4)
    assert ends.any()


@pytest.mark.parametrize(
    ("paid", "lingering", "bounds", "expected"),
    [
        ([-31], -1, {}, -31 - 9),
        ([-1], -1, {}, -10),
        ([-1, -1, -31], -1, {}, -10 - 0.81 * 30),
        ([-31], -1, {"reward_floor": -31, "reward_ceiling": 0}, -31 - 9),
        ([1], 1, {"reward_floor": 1, "reward_ceiling": 2}, 1),
    ],
)
def test_a_failure_is_worth_its_pay_and_the_cost_of_staying(paid, lingering, bounds, expected):
    agent = config_of("Roof", discount=0.9, **bounds).trainer().agent
    obs, paid, one = blank_observation(agent.task, 1), np.array([paid], "f"), np.ones(1)
    sequel = NStep(paid[:, 1:], np.array([paid.size - 1]), obs) if paid.size > 1 else None
    batch = Batch(obs, np.zeros((1, 2)), paid[:, 0], obs, sequel, one > 0, lingering * one)
    assert agent.critic_target(batch, -2 * one) == pytest.approx(expected, abs=1e-4)


def test_for_ppo_a_fall_goes_on_costing():
    task = config_of("Roof").make_task()

    def step(state, _):
        return (after := task.step(state, jnp.ones(2))), task.outcome(after).reward

    rewards = jax.jit(lambda key: jax.lax.scan(step, task.start(key), length=HORIZON + 1)[1])
    paid = rewards(jax.random.key(0)).tolist()
    assert set(paid[paid.index(-31) + 1 :]) == {-1}


def test_batches_are_checked_for_as_long_as_they_are_used(caplog):
    task = config_of("WrongFarOut").make_task()
    reward, near = jax.jit(task.reward), np.zeros((3000, 2), "f")
    assert not task.notes() and not any(reward(near, near).any() for _ in range(4))
    assert not caplog.messages and not reward(near + 6, near + 6).any()
    assert "wrong on batches" in caplog.text


@SLOW
def test_stock_s_pen_gets_the_rewards_of_single_calls():
    stock, rng = make_stock("HandManipulatePenRotate-v1").unwrapped, np.random.default_rng(0)
    tilt, spin = rng.uniform(-1, 1, (2, 64))

    goals = [np.c_[np.ones((64, 3)), euler2quat(np.c_[tilt, tilt, z])] for z in (spin, spin + 1)]
    singly = [stock.compute_reward(*pair, {}) for pair in zip(*goals, strict=True)]
    assert (stock.compute_reward(*goals, {}) != singly).any()
    assert make("gym:HandManipulatePenRotate-v1").reward(*goals).tolist() == singly


@SLOW
def test_a_penalty_outside_the_declared_range_stops_the_run(acdc, tmp_path):
    flags = "--preset", "smoke", "--max-episode-steps", 20, "--reward-floor", -1
    code, _, error = acdc("train", "gym:own_envs:Roof", *flags, "--out", tmp_path)
    assert code == 1 and "from -31" in error and "reward_floor" in error


@SLOW
@pytest.mark.parametrize(("name", "worth"), [("Roof", -40), ("FreeFall", -10)])
@pytest.mark.parametrize("critic", ["mlp", "lookahead"])
def test_the_policy_keeps_off_the_edge(name, worth, critic, tmp_path):
    sizes = {"epochs": 3, "episodes_per_epoch": 300, "hidden_size": 64, "batch_size": 128}
    sizes |= {"max_episode_steps": 15, "updates_per_episode": 4, "discount": 0.9, "preset": "fast"}
    sizes |= {"random_action_rate": 1}  # A critic can only value the falls that it has seen.
    # The plain critic first fits the fine's cliff with a ramp that overshoots, and so needs longer.
    sizes |= (
        {"model_size": 32} if critic == "lookahead" else {"epochs": 10, "anneal_episodes": 3000}
    )
    run = train(config_of(name, replay="her", critic=critic, out=tmp_path, **sizes))
    edge = {"observation": [0.95, 0], "achieved_goal": [0.95, 0], "desired_goal": [-0.7, 0]}
    stored = load_run(run, import_code=True)
    over, back = stored.q(edge, [[1, 0], [-1, 0]])
    assert over == pytest.approx(worth, rel=0.3) and back > over
    assert load_policy(run)(edge)[0] < 0 and stored.metrics[-1]["success_rate"] > 0.9
