"""What eases learning on the robots: hints, the training rewards, annealing and statistics."""

import jax
import numpy as np
import pytest

from acdc_envs import Observation, UsageError, make
from acdc_jax import Config, Progress
from acdc_jax.agents.acting import mlp_arrays
from acdc_jax.core.statistics import RunningStatistics
from acdc_jax.policy.numpy_policy import NumpyPolicy
from learners import agent_and_state, random_batch


def test_running_statistics_are_numpy_s():
    rng = np.random.default_rng(0)
    rows, counted = np.float32(rng.normal([5, -2, 1], [0.1, 3, 0], (90, 3))), rng.random(90) < 0.7
    found = RunningStatistics.empty(3).including(rows[:30], 0.01)
    found = found.including(rows[30:], 0.01, counted[30:])
    seen = np.float64(np.vstack([rows[:30], rows[30:][counted[30:]]]))
    np.testing.assert_allclose(found.mean, seen.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(found.std, seen.std(axis=0).clip(0.01), rtol=1e-3)


def test_the_first_rows_keep_their_spread_far_from_zero_and_a_constant_stays_itself():
    rows = np.float32(np.random.default_rng(0).normal([1000, 0.4249], [0.1, 0], (400, 2)))
    found = RunningStatistics.empty(2).including(rows, 0.01)
    assert found.std[0] == pytest.approx(np.float64(rows[:, 0]).std(), rel=1e-3)
    assert found.mean[1] == rows[0, 1]


def test_the_hints_say_where_mujoco_s_puck_stops():
    task = make("fetch_slide", "native")
    state, step = task.start(jax.random.key(0)), jax.jit(task.step)
    at = task.model.joint("object0:joint").dofadr[0]
    sim = state.sim._replace(qvel=state.sim.qvel.at[at : at + 2].set([0.8, 0.2]))
    sim = sim._replace(qpos=sim.qpos.at[at : at + 2].set([1.15, 0.75]))
    states = [step(state._replace(sim=sim), np.zeros(4))]
    for _ in range(30):
        states.append(step(states[-1], np.zeros(4)))
    sliding = states[0].obs._replace(desired_goal=states[-1].obs.achieved_goal)
    assert task.distance(*sliding[1:]) > 0.25 and task.critic_hints(sliding)[0] < 0.01


def test_hints_reach_the_critic_and_leave_the_policy_plain():
    agent, state = agent_and_state("ddpg", "fetch_push", critic_hints=True, goal_difference=True)
    inputs = {k: state.params[k]["params"]["layer_0"]["kernel"].shape[0] for k in state.params}
    assert inputs == {"actor": 25 + 3 + 3, "critic": 25 + 3 + 3 + 14 + 4}
    obs = Observation(*np.split(np.float32(np.random.default_rng(0).normal(size=31)), [25, 28]))
    exported = NumpyPolicy(jax.device_get(mlp_arrays(agent, state)))
    np.testing.assert_allclose(exported(obs), agent.action(state, obs), atol=1e-6)
    with pytest.raises(UsageError, match="gives none"):
        Config("fetch_reach", critic_hints=True)


@pytest.mark.parametrize(
    ("name", "setting", "gaps", "rewards"),
    [
        ("fetch_push", {"tolerance_share": 0.6}, [0.029, 0.031, 0.051], [0, -1, -1]),
        ("hand_reach", {"shaped_reward": True}, [0.004, 0.009, 0.02], [-0.04, -0.09, -0.2]),
    ],
)
def test_a_training_reward_leaves_success_as_it_is(name, setting, gaps, rewards):
    task = make(name, "native", **setting)
    desired = np.ones((3, task.spec.goal_size), np.float32)
    achieved = desired + np.outer(gaps, np.eye(task.spec.goal_size)[1])
    np.testing.assert_allclose(task.replay_reward(achieved, desired), rewards, atol=1e-5)
    assert task.success(achieved, desired).tolist() == [True, True, False]
    assert task.reward(achieved, desired).tolist() == [0, 0, -1]


def test_the_action_penalty_falls_to_its_final_share():
    falling = {"anneal_episodes": 100, "action_penalty": 8.0, "final_penalty_share": 0.25}
    agent, state = agent_and_state("ddpg", **falling)
    batch, learn = random_batch(), jax.jit(agent.learn)
    losses = [
        learn(state, batch, Progress(episodes, 0, 0), jax.random.key(0))[1]["actor_loss"]
        for episodes in (0, 50, 200)
    ]
    squares = np.square(agent.action(state, batch.obs)).mean()
    np.testing.assert_allclose(np.diff(losses), [-3 * squares] * 2, rtol=1e-3)
