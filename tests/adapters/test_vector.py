"""Our tasks under Gymnasium's own entry points. `SyncVectorEnv` is the oracle of autoresets."""

import subprocess
import sys

import gymnasium
import jax
import numpy as np
import pytest

from acdc_envs import UsageError, make_gymnasium, make_stock, make_vector, registry
from acdc_envs.adapters.gymnasium_ids import IDS


def assert_same(ours, theirs):
    unpacked = [
        jax.tree.map(lambda x: x.tolist() if x.dtype == object else x, one)
        for one in (ours, theirs)
    ]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), *unpacked)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize(("name", "steps"), [("fetch_reach", 3), ("point_mass", 12)])
def test_it_behaves_as_a_vector_of_single_environments(name, steps, mode):
    ours = make_vector(name, 3, max_episode_steps=steps, autoreset_mode=mode)
    makers = [lambda: make_gymnasium(name, max_episode_steps=steps)] * 3
    theirs = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    assert ours.observation_space == theirs.observation_space
    assert ours.metadata["autoreset_mode"] == theirs.metadata["autoreset_mode"]
    assert_same(ours.reset(seed=7), theirs.reset(seed=7))
    endings = np.zeros(2)
    for _ in range(2 * steps + 3):
        actions = theirs.action_space.low * np.float32([[1], [0.5], [0]])
        assert_same(ours.step(actions), expected := theirs.step(actions))
        endings += np.sum(expected[2:4], axis=1)
        if mode == "Disabled" and (mask := expected[2] | expected[3]).any():
            assert_same(*(env.reset(options={"reset_mask": mask})[0] for env in (ours, theirs)))
    assert endings[1] and (endings[0] or name == "fetch_reach")


def test_every_task_has_an_id_with_its_horizon():
    assert {registry.task_name(name) for name, _ in IDS.values()} == registry.TASKS.keys()
    assert all(registry.task_class(name).spec.horizon == steps for name, steps in IDS.values())
    assert gymnasium.make("acdc/FetchPushDense-v4").unwrapped.task.reward_type == "dense"
    vector = gymnasium.make_vec("acdc_envs:acdc/FetchReach-v4", 3)
    assert type(vector) is type(make_vector("fetch_reach", 3))
    assert vector.reset()[0]["observation"].shape == (3, 10)


def test_an_id_needs_no_import_and_a_script_may_end_while_a_step_runs():
    script = """
import gymnasium, jax
task = gymnasium.make("acdc_envs:acdc/FetchReach-v4").unwrapped.task
state = task.start(jax.random.key(0))
step = lambda _, state: task.step(state, jax.numpy.zeros(4))
jax.jit(lambda state: jax.lax.fori_loop(0, 2000, step, state))(state)
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


@pytest.mark.parametrize("name", ["FetchReach-v4", "fetch_reach"])
def test_stock_can_be_made_by_name(name):
    with make_stock(name, max_episode_steps=7) as env:
        assert type(env.unwrapped).__module__.startswith("gymnasium_robotics")
        assert (
            env.reset(seed=0)[0]["observation"].shape == (10,) and env.spec.max_episode_steps == 7
        )
    with pytest.raises(UsageError, match="no stock"):
        make_stock("point_mass")
