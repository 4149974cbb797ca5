import jax
import jax.numpy as jnp
import numpy as np
import pytest
from mujoco.batch import Batch, SimulationError

from acdc_envs import make
from acdc_envs.adapters.stock import make_stock
from acdc_envs.registry import PORTS
from acdc_experiments.fidelity import robots, scripted
from acdc_jax.episodes.playing import episode_keys, play
from acdc_jax.policy.scoring import evaluate

FETCH = [name for name in PORTS if name.startswith("fetch")]


@pytest.mark.parametrize("name", PORTS)
def test_sizes_and_horizon_are_stock_s(name):
    task = make(name, "native")
    with make_stock(task) as env:
        obs = env.observation_space
        sizes = [obs["observation"], obs["desired_goal"], env.action_space]
        expected = (*(space.shape[0] for space in sizes), env.spec.max_episode_steps)
    spec = task.spec
    assert (spec.observation_size, spec.goal_size, spec.action_size, spec.horizon) == expected


@pytest.mark.parametrize("name", FETCH)
def test_fetch_starts_as_version_4_does(name):
    task = make(name, "native")
    ours = jax.jit(task.start)(jax.random.key(0)).obs.observation
    with make_stock(task) as env:
        stock = env.reset(seed=0)[0]["observation"]
        base = env.unwrapped.data.body("robot0:base_link").xpos
    scattered = [3, 4, 6, 7] if len(stock) == 25 else []
    np.testing.assert_allclose(np.delete(ours, scattered), np.delete(stock, scattered), atol=1e-3)
    np.testing.assert_allclose(task.model.body("robot0:base_link").pos, base, atol=1e-4)


@pytest.mark.parametrize("name", ["fetch_push", "fetch_pick_and_place"])
def test_the_gripper_drifts_and_answers_each_axis_as_stock_s_does(name):
    task, actions = make(name, "native"), np.zeros((9, 50, 4), np.float32)
    actions[1:, :3] = np.vstack([np.eye(4), -np.eye(4)])[:, None] / 4
    stock = robots.record_stock(task, actions)
    error = np.abs(robots.replay(task, stock)[0].observation - stock.obs.observation)
    assert error[..., :3].max() < 1e-3 and error[:, -1].max() < 5e-3


@pytest.mark.parametrize("name", ["fetch_reach", "hand_reach", "hand_block_full"])
def test_whole_observations_follow_stock_s(name):
    task = make(name, "native")
    actions = robots.open_loop_actions("smooth", (8, 3, task.spec.action_size), seed=0)
    stock = robots.record_stock(task, actions)
    ours, expected = robots.replay(task, stock)[0].observation, stock.obs.observation
    spread = np.abs(expected - expected[:, :1]).mean(axis=(0, 1))
    assert (np.abs(ours - expected).mean(axis=(0, 1)) < 0.3 * spread + 1e-3).all()


@pytest.mark.parametrize("name", ["fetch_pick_and_place", "hand_pen_rotate"])
def test_an_episode_depends_on_its_key_alone(name):
    task = make(name, "native", **({"start_pool": 32} if "hand" in name else {}))

    def roll_out(seed):
        rng = np.random.default_rng(seed)
        act = lambda _: np.float32(rng.uniform(-1, 1, (2, task.spec.action_size)))  # noqa: E731
        return np.array([state.sim.qpos for state in play(task, act, episode_keys(2, seed))])

    first, other, again = roll_out(0), roll_out(1), roll_out(0)
    assert np.array_equal(first, again) and not np.array_equal(first, other)


@pytest.mark.parametrize("name", ["fetch_push", "fetch_pick_and_place"])
def test_a_script_solves_the_port(name):
    assert evaluate(make(name, "native"), scripted.CONTROLLERS[name], 64).success.mean() >= 0.95


def test_objects_start_on_the_palm_each_with_its_own_goal():
    obs = jax.jit(jax.vmap(make("hand_pen_rotate", start_pool=32).start))(episode_keys(200, 0)).obs
    assert (obs.achieved_goal[:, 2] > 0.04).all() and len(np.unique(obs.achieved_goal, axis=0)) > 25
    assert len(np.unique(obs.desired_goal, axis=0)) == 200


def test_a_simulation_that_blows_up_gives_nan_and_spares_its_neighbour(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its warning to a log file here.
    physics = make("fetch_push", "native").physics
    speeds = jnp.array([1e12, 0.0])[:, None] * jnp.ones(physics.model.nv)
    qpos = jax.vmap(lambda qvel: physics.step(physics.initial(qvel=qvel)).qpos)(speeds)
    assert np.isnan(qpos[0]).all() and np.isfinite(qpos[1]).all()


def test_so_does_one_in_which_mujoco_raises(monkeypatch):
    step = Batch.step

    def failing_in_the_first(*arguments, **options):
        step(*arguments, **options)
        raise SimulationError(np.array([0]), "out of memory")

    monkeypatch.setattr(Batch, "step", failing_in_the_first)
    physics = make("fetch_push", "native").physics
    speeds = jnp.zeros((2, physics.model.nv))
    qpos = jax.vmap(lambda qvel: physics.step(physics.initial(qvel=qvel)).qpos)(speeds)
    assert np.isnan(qpos[0]).all() and np.isfinite(qpos[1]).all()
