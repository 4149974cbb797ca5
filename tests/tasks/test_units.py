"""A user's task must learn alike in any units. The same task in metres is the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs import Observation
from acdc_jax import Batch, Config, load_policy, load_run, train
from acdc_jax.episodes.rollout import checked_step, is_valid
from acdc_jax.policy.export import read_export
from examples.puck import Puck

# The first cycle acts before any statistics exist, so only random actions give equal episodes.
AT_RANDOM, PPO = {"random_action_rate": 1}, {"agent": "ppo"}


class PuckInMicrometres(Puck):
    tolerance = 5e4

    def step(self, state, action):
        after = super().step(state, action)
        return after._replace(obs=jax.tree.map(lambda field: 1e6 * field, after.obs))


def config_of(name, **settings):
    return Config(f"gym:own_envs:{name}", max_episode_steps=10, env_processes=1, **settings)


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_inputs_are_standardised_whole(preset):
    def seen(name, metre):
        agent = config_of(name, preset=preset, hidden_size=4).trainer().agent
        obs = Observation(*metre * np.random.default_rng(0).normal(size=(3, 50, 2)).astype("f"))
        state = jax.eval_shape(agent.init, jax.random.key(0))
        blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape), state.normalizer)
        statistics = agent.features.observe(blank, Batch(obs, None, None, obs))
        return np.hstack(agent.features.inputs(statistics, obs))

    np.testing.assert_allclose(seen("InMicrometres", 1e6), seen("FreeFall", 1), atol=1e-4)


def test_the_paper_s_tasks_keep_the_published_clip():
    agent = Config("fetch_reach", preset="paper", hidden_size=4).trainer().agent
    state = jax.eval_shape(agent.init, jax.random.key(0))
    state = state._replace(
        normalizer=state.normalizer._replace(mean=np.zeros(13), std=np.full(13, 100))
    )
    obs = Observation(jnp.full(10, 300.0), jnp.zeros(3), jnp.full(3, -300.0))
    assert np.hstack(agent.inputs(state, obs)).tolist() == [2] * 10 + [-2] * 3


def test_a_user_s_robot_has_exploded_by_its_speeds_and_not_by_its_units():
    config = Config(PuckInMicrometres, backend="native")
    task = config.make_task()
    step, calm = jax.jit(checked_step, static_argnums=0), jax.jit(task.start)(jax.random.key(0))
    wild = calm._replace(sim=calm.sim._replace(qvel=calm.sim.qvel + 1e6))
    seen = np.array([step(task, state, jnp.zeros(2)).obs.observation for state in (calm, wild)])
    assert np.abs(seen[0]).max() > 1e4 and is_valid(seen, task).tolist() == [True, False]
    assert config["goal_unit"] == 1e6


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [*(AT_RANDOM | {"replay": name} for name in ("acdc", "cher", "dher", "dtgsh", "ebp")), PPO],
    ids=str,
)
def test_a_short_run_and_its_exports_are_the_same_in_any_units(method, tmp_path, acdc):
    runs = [
        train(config_of(name, preset="smoke", out=tmp_path / name, **method))
        for name in ("FreeFall", "InMicrometres")
    ]
    small, large = (load_run(run).metrics[-1] for run in runs)
    for name in (name for name in small if "second" not in name):
        assert large[name] == pytest.approx(small[name], rel=0.02, abs=1e-3), name
    obs = Observation(*np.random.default_rng(0).uniform(-0.8, 0.8, (3, 9, 2)))
    for suffix in ("npz", "onnx") if method.get("replay", "acdc") == "acdc" else ():
        acdc("export", runs[1], file := tmp_path / f"policy.{suffix}", "--import-code")
        action = read_export(file)[0](Observation(*1e6 * np.array(obs)))
        np.testing.assert_allclose(action, load_policy(runs[0])(obs), atol=5e-3)
