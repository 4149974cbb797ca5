import copy
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax.envs import training
from gymnasium.utils.env_checker import check_env

from acdc_envs import UsageError, make_brax, make_gymnasium, physics, setting
from acdc_envs.machine.devices import CARDS
from probes import Point

IN_WORKERS = """
import sys, gymnasium, acdc_envs
make = lambda: acdc_envs.make_gymnasium("point_mass")
envs = gymnasium.vector.AsyncVectorEnv([make], context=sys.argv[1])
assert (envs.reset(seed=3)[0] == make().reset(seed=3)[0]).all()
envs.close()
"""


class Corridor(Point):
    width: float = setting(1.0, "a name that stock's frames have too")


@pytest.mark.opengl
@pytest.mark.filterwarnings("ignore:.*infinity")  # Stock's spaces are unbounded too.
@pytest.mark.parametrize(
    ("name", "settings"),
    [("fetch_push", {}), ("hand_reach", {}), ("hand_egg_full", {"start_pool": 32})],
)
def test_gymnasium_s_checker_passes_and_the_goal_is_drawn(name, settings):
    with make_gymnasium(name, render_mode="rgb_array", **settings) as env:
        check_env(env.unwrapped)
        frames = []
        for seed in (1, 2):
            env.reset(seed=seed)
            frames.append(env.render())
    assert frames[0].shape == (480, 480, 3) and (frames[0] != frames[1]).any(axis=2).sum() > 50


def test_gymnasium_has_stock_s_goal_interface():
    with make_gymnasium("FetchReach-v4") as env:
        obs, _ = env.reset(seed=0)
        for step in range(1, 51):
            action = np.append(10 * (obs["desired_goal"] - obs["achieved_goal"]), 0)
            obs, reward, terminated, truncated, info = env.step(action)
            assert (terminated, truncated) == (False, step == 50)
        assert (reward, info["is_success"]) == (0, 1)
        rewards = env.unwrapped.compute_reward(np.zeros((2, 3)), [[0, 0, 0.04], [0, 0, 0.06]], {})
        assert rewards.tolist() == [0, -1]


def play(env, steps):
    """Everything that it returns, through a reset, with actions from its own space."""
    seen = []
    for _ in range(steps):
        seen.append(result := env.step(env.action_space.sample()))
        seen += [env.reset()] if result[2] or result[3] else []
    return seen


@pytest.mark.parametrize("name", ["FetchPushDense-v4", "point_mass"])
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_goes_on_exactly_as_its_original(name, clone):
    env = make_gymnasium(name, max_episode_steps=5)
    np.testing.assert_equal(clone(env).reset(seed=1), env.reset(seed=1))
    env.action_space.seed(2)
    play(env, 2)
    twin = clone(env)
    expected = play(env, 7)
    assert len(expected) == 8 and expected[2][3]  # The time limit counts the first two steps.
    np.testing.assert_equal(play(twin, 7), expected)


def test_one_environment_has_native_physics_beside_a_gpu_and_in_a_pickle(monkeypatch):
    monkeypatch.setattr(physics, "local_device", lambda: CARDS["h100"])
    assert physics.resolve_backend("auto") != "native"
    for asked, backend in (("auto", "native"), ("mjx", "mjx")):
        env = pickle.loads(pickle.dumps(make_gymnasium("fetch_push", asked)))
        assert env.unwrapped.task.backend == env.spec.kwargs["backend"] == backend


@pytest.mark.parametrize(("steps", "limit"), [(None, [8]), (3, [3]), (11, [11]), (-1, [])])
def test_max_episode_steps(steps, limit):
    env = make_gymnasium("probes:Point", max_episode_steps=steps)
    env.reset(seed=0)
    assert [step for step in range(1, 13) if env.step(np.zeros(3))[3]][:1] == limit


@pytest.mark.parametrize(
    "name", [pytest.param("fetch_reach", marks=pytest.mark.opengl), "walker_trivial"]
)
def test_frames_have_the_size_asked_for_and_a_copy_draws_the_same(name):
    with make_gymnasium(name, render_mode="rgb_array", width=96, height=64) as env:
        env.reset(seed=0)
        frame = env.render()
        with copy.deepcopy(env) as twin:
            np.testing.assert_array_equal(twin.render(), frame)
    assert frame.shape == (64, 96, 3) and frame.std() > 5


def test_stock_s_options_are_checked_and_yield_to_a_task_s_own_settings():
    for options in ({"width": 0}, {"height": 1.5}, {"max_episode_steps": -2}):
        with pytest.raises(UsageError, match="must be a whole number above 0"):
            make_gymnasium("probes:Point", **options)
    with pytest.raises(UsageError, match="width is both"):
        make_gymnasium(f"{__name__}:Corridor", width=0.5)


@pytest.mark.parametrize("context", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_workers_that_are_spawned_run_and_forked_ones_say_so(context):
    command = [sys.executable, "-c", IN_WORKERS, context]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == (context == "fork"), done.stderr
    assert ('context="spawn"' in done.stderr) == (context == "fork")


@pytest.mark.slow
def test_stable_baselines3_learns_with_her():
    """In its own process: PyTorch's Triton crashes on import once OSMesa is loaded."""
    script = Path(__file__).with_name("train_with_sb3.py")
    before, after = map(float, subprocess.check_output([sys.executable, script]).split())
    assert before < -45 and after > -25


def test_brax_draws_a_fresh_goal_each_episode_under_its_own_wrappers():
    env = training.wrap(make_brax("probes:Point"), episode_length=8)

    def step(state, _):
        state = env.step(state, jnp.zeros((4, 3)))
        return state, (state.obs[:, 3:], state.done, state.info["truncation"])

    start = env.reset(jax.random.split(jax.random.PRNGKey(0), 4))
    _, (goals, done, truncated) = jax.lax.scan(step, start, length=40)
    assert np.flatnonzero(done[:, 0]).tolist() == [7, 15, 23, 31, 39]
    np.testing.assert_array_equal(truncated, done)  # So a learner bootstraps through the limit.
    assert len(np.unique(goals[3::8].reshape(-1, 3), axis=0)) == 5 * 4
    np.testing.assert_array_equal(goals[7:-1:8], goals[8::8])  # From an episode's first step on.


def brax_steps(env, act, count):
    def step(state, _):
        state = env.step(state, act(state.obs))
        return state, state

    return jax.lax.scan(step, env.reset(jax.random.split(jax.random.PRNGKey(0), 16)), length=count)


@pytest.mark.parametrize(("length", "repeat"), [(8, 1), (8, 3), (6, 1), (20, 1), (20, 3)])
def test_brax_scores_a_perfect_controller_1_and_an_idle_one_less(length, repeat):
    env = training.EvalWrapper(training.wrap(make_brax("probes:Point"), length, repeat))
    period, is_idle = -(-length // repeat), jnp.arange(16) >= 8

    def act(obs):
        return ~is_idle[:, None] * ((obs[:, 3:] - obs[:, :3]) / (0.05 * repeat)).clip(-1, 1)

    last, states = brax_steps(env, act, 3 * period)
    ends = [period - 1, 2 * period - 1, 3 * period - 1]
    assert np.flatnonzero(states.done[:, 0]).tolist() == ends
    assert (1 + np.flatnonzero(np.diff(states.obs[:, 0, 3]))).tolist() == ends  # New goals.
    np.testing.assert_array_equal(states.info["truncation"], states.done)
    distances = np.linalg.norm(states.obs[0, :, 3:] - states.obs[0, :, :3], axis=1)
    scores = last.info["eval_metrics"].episode_metrics
    np.testing.assert_array_equal(scores["success"], ~is_idle | (distances < 0.05))
    np.testing.assert_array_equal(scores["reward"][8:], -length * (distances[8:] >= 0.05))


def test_brax_sees_a_termination_within_a_repeated_action():
    """Countdown pays 1 a step, and ends after the next whole number above its context."""
    env = training.EvalWrapper(training.wrap(make_brax("probes:Countdown"), 8, 3))
    lengths = np.ceil(env.reset(jax.random.split(jax.random.PRNGKey(0), 16)).obs[:, 0])
    assert {*lengths[lengths <= 8] % 3} >= {1, 2} and lengths.max() > 8
    last, states = brax_steps(env, lambda obs: jnp.zeros((16, 1)), 3)
    scores = last.info["eval_metrics"].episode_metrics
    np.testing.assert_array_equal(scores["reward"], np.minimum(lengths, 8))
    np.testing.assert_array_equal(scores["success"], lengths <= 8)
    first_end = states.done.argmax(axis=0)
    np.testing.assert_array_equal(first_end, (np.minimum(lengths, 8) - 1) // 3)
    np.testing.assert_array_equal(states.info["truncation"][first_end, np.arange(16)], lengths > 8)


def test_brax_refuses_two_time_limits():
    env = training.wrap(training.EpisodeWrapper(make_brax("probes:Point"), 8, 1), 8)
    with pytest.raises(UsageError, match="two episode wrappers"):
        env.reset(jax.random.split(jax.random.PRNGKey(0), 2))
