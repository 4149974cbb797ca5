import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from brax.envs import training
from gymnasium.utils.env_checker import check_env

from acdc_envs import make_brax, make_gymnasium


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
