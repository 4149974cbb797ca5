"""What the lookahead's model predicts on Slide, against a puck that MuJoCo moves."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs import FetchSlide, Task, make
from acdc_envs.tasks.lean import CONTROL_SECONDS

PUCK_MOVE, PUCK_SPEED = slice(3, 5), slice(11, 13)
SPEED, BRAKING = 0.8, 0.981


@pytest.fixture(scope="module")
def task():
    return make("fetch_slide", "native", coasting_model=True, drop_height=0.38)


@pytest.fixture(scope="module")
def steps(task):
    """The observations before and after a step of a freely sliding puck, under eight actions."""
    joint = task.model.joint("object0:joint")

    def step(action):
        sim = (state := task.start(jax.random.key(0))).sim
        qpos, qvel = sim.qpos.at[joint.qposadr].add(0.3), sim.qvel.at[joint.dofadr].set(SPEED)
        state = task.step(state._replace(sim=sim._replace(qpos=qpos, qvel=qvel)), -action)
        return state.obs, task.step(state, action).obs

    return jax.jit(jax.vmap(step))(jax.random.uniform(jax.random.key(1), (8, 4), minval=-1))


def test_a_free_puck_s_change_is_its_braking_whatever_the_gripper_does(task, steps):
    change = jax.vmap(task.state_change)(*steps)
    slowing = np.tile([-BRAKING * CONTROL_SECONDS**2, 0], (8, 1))
    np.testing.assert_allclose(change[:, PUCK_SPEED], slowing, atol=4e-4)
    np.testing.assert_allclose(change[:, PUCK_MOVE], slowing / 2, atol=4e-4)
    plain = jax.vmap(dataclasses.replace(task, coasting_model=False).state_change)(*steps)
    assert np.ptp(plain[:, 14]) > 0.02  # The observed speed follows the gripper's.


def test_applying_a_change_gives_the_state_that_it_was_measured_to(task, steps):
    change = jax.vmap(task.state_change)(*steps)
    assert change.shape[1:] == task.change_weights.shape
    reached = jax.vmap(task.apply_change)(steps[0], change)
    np.testing.assert_allclose(np.hstack(reached), np.hstack(steps[1]), atol=1e-6)


def test_a_subclass_with_its_own_change_gets_the_plain_weights_and_inverse(steps):
    class Subtracting(FetchSlide):
        def state_change(self, obs, later):
            return Task.state_change(self, obs, later)

    task = Subtracting(backend="native", coasting_model=True)
    reached = jax.vmap(task.apply_change)(steps[0], jax.vmap(task.state_change)(*steps))
    np.testing.assert_allclose(np.hstack(reached), np.hstack(steps[1]), atol=1e-6)
    assert task.change_weights == 1


def test_a_puck_is_lost_only_once_it_has_left_the_table(task, steps):
    on_table = steps[1].achieved_goal
    assert not task.is_beyond_recovery(on_table).any()
    assert task.is_beyond_recovery(on_table - jnp.array([0, 0, 0.05])).all()
