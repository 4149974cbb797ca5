"""Teachers that choose an episode's physics."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs import factors_in, make
from acdc_experiments.checks.teacher import made_up_attempt
from acdc_jax import Config
from classroom import practise

KEY = jax.random.key(0)


def teacher(name, task="fetch_push", **settings):
    return Config(task, backend="native", teacher=name, **settings).trainer().teacher


def test_on_the_hand_the_factors_are_the_context_and_the_goal_is_the_task_s_own():
    task = make("hand_egg_full", "native", object_mass=4, actuator_gain="0.5:2", start_pool=8)
    np.testing.assert_array_equal(task.context_space[:2], [[0.5, 1], [2, 4]])
    chosen = np.array([0.75, 1.5])
    states = jax.jit(jax.vmap(task.reset, (0, None)))(jax.random.split(KEY, 5), chosen)
    np.testing.assert_array_equal(factors_in(states), [chosen] * 5)
    assert len(np.unique(states.obs.desired_goal[:, 3:], axis=0)) == 5


def test_currot_waits_at_the_heaviest_mastered_block_and_keeps_the_goals_spread():
    currot = teacher("currot", object_mass=40, particles=30, episodes_per_update=20)

    def attempt(context, number, key):
        is_mastered = (context[3] < 15) | (number >= 800)
        return made_up_attempt(currot.task, context, jnp.where(is_mastered, -20, -50), is_mastered)

    contexts = practise(currot, attempt, 90)[1]
    assert 11 < np.median(contexts[30:40, :, 3]) < 18 and np.median(contexts[-5:, :, 3]) > 38
    # Uniform goals have a deviation of 0.087, and goals on the box's edges one of 0.15.
    assert 0.04 < contexts[30:, :, :2].std(axis=(0, 1)).max() < 0.11


def test_cp_drl_s_models_cannot_tell_the_factors_from_an_episode_at_rest():
    cp_drl = teacher("cp_drl", object_mass="1:3", object_friction=0.1)
    seen = [
        cp_drl.experience(made_up_attempt(cp_drl.task, np.r_[1.3, 0.7, 0.42, factors], -50, False))
        for factors in ([1, 1], [3, 0.1])
    ]
    jax.tree.map(np.testing.assert_array_equal, *seen)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["fetch_push", "hand_egg_full"])
def test_a_taught_run_logs_its_factors_and_is_scored_on_the_target(task, acdc, tmp_path):
    flags = "--preset", "smoke", "--teacher", "cp_drl", "--object-friction", 0.2, "--epochs", 1
    assert acdc("train", task, *flags, "--out", tmp_path / "run")[0] == 0
    metrics, logged = (
        json.loads((tmp_path / "run" / f"{name}.jsonl").read_text())
        for name in ("metrics", "contexts")
    )
    frictions = np.array(logged["contexts"])[:, -1]
    assert 0.2 <= frictions.min() < metrics["train_object_friction"] < frictions.max() <= 1
    assert acdc("eval", tmp_path / "run", "--reference", "--episodes", 2)[0] == 0
