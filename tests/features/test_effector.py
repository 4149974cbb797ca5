"""What the default learner makes of a task's effector, and of its horizon and its units."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces

import own_envs
import probes
from acdc_envs import Observation, TaskSpec, UsageError
from acdc_jax import Config, Progress
from acdc_jax.features.hints import distance_hints
from acdc_jax.runs.display import describe
from acdc_jax.runs.shapes import require_shapes
from learners import agent_and_state, random_batch


class Pusher(probes.Point):
    def effector(self, obs):
        return obs.observation


class PusherInMillimetres(Pusher):
    tolerance = 50.0


class Table(gymnasium.Env):
    """A finger beside a block that it never meets. It observes its velocity before its position."""

    observation_space = spaces.Dict(
        observation=own_envs.box(6), achieved_goal=own_envs.box(2), desired_goal=own_envs.box(2)
    )
    action_space = spaces.Box(0.0, 2.0, (2,))
    is_carried = False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.finger, self.block, self.goal = self.np_random.uniform(-1, 1, (3, 2))
        self.velocity = np.zeros(2)
        return self.obs(), {}

    def step(self, action):
        self.velocity = 0.3 * self.velocity + 0.1 * (action - 1)
        self.finger = self.finger + self.velocity
        self.block = self.block + self.is_carried * self.velocity
        reward = self.compute_reward(self.block, self.goal, {})
        return self.obs(), reward, False, False, {"is_success": reward == 0}

    def obs(self):
        seen = np.r_[self.velocity, self.finger, self.block]
        return {"observation": seen, "achieved_goal": self.block, "desired_goal": self.goal}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < 0.1) - 1.0


class Carried(Table):
    is_carried = True


def test_the_hints_are_the_sides_of_the_triangle_in_any_units():
    # In tolerances, the goal is 5 from the object, and the effector 12 behind it and 5 aside.
    obs = Observation(*0.05 * np.float32([[-12, 0, 5], [0, 0, 0], [5, 0, 0]]))
    lengths = [5, 13, 12, 5]
    expected = np.r_[lengths, np.tanh(np.r_[lengths, 5, 0, 0, 12, 0, -5] / 2)]
    np.testing.assert_allclose(distance_hints(Pusher(), obs), expected, atol=1e-4)
    large = jax.tree.map(lambda field: 1000 * field, obs)
    np.testing.assert_allclose(distance_hints(PusherInMillimetres(), large), expected, atol=1e-4)
    np.testing.assert_allclose(
        distance_hints(probes.Point(), obs), expected[[0, 4, 8, 9, 10]], 1e-4
    )


def test_the_hints_have_a_gradient_where_all_three_meet():
    slopes = jax.jacobian(lambda obs: distance_hints(Pusher(), obs))(Observation(*jnp.ones((3, 3))))
    assert np.isfinite(np.hstack(slopes)).all()


def test_the_approach_adds_the_imagined_distance_to_the_actor_s_loss_and_fades():
    settings = {"critic": "lookahead", "model_size": 8, "approach_updates": 100}
    agent, state = agent_and_state("ddpg", Pusher, approach_weight=2, **settings)
    # With a model that predicts no change, the imagined state is the stored next one.
    model = jax.tree.map(jnp.zeros_like, state.params["model"])
    state, batch = state._replace(params=state.params | {"model": model}), random_batch()
    learn = jax.jit(lambda updates: agent.learn(state, batch, Progress(0, updates, 0), None)[1])
    first, halfway, faded, later = (learn(updates) for updates in (0, 50, 100, 500))
    ways = np.float64(batch.next_obs.achieved_goal - batch.next_obs.observation) / 0.05
    gap = np.sqrt((ways**2).sum(1) + 1).mean()
    assert first["actor_loss"] - faded["actor_loss"] == pytest.approx(2 * gap, rel=1e-4)
    assert halfway["actor_loss"] - faded["actor_loss"] == pytest.approx(gap, rel=1e-4)
    assert later == faded and first["critic_loss"] == faded["critic_loss"]


def test_an_environment_s_effector_is_found_and_can_be_overruled():
    obs = Observation(np.arange(6.0), np.zeros(2), np.zeros(2))
    found = Config(Table, max_episode_steps=20)
    assert found.make_task().effector(obs).tolist() == [2, 3] and "entries 2:4" in describe(found)
    given = Config(Table, max_episode_steps=20, effector="0:2")
    assert given.make_task().effector(obs).tolist() == [0, 1] and "an effector" not in describe(
        given
    )
    assert Config(Table, max_episode_steps=20, effector="none").make_task().effector(obs) is None


def test_a_run_without_an_effector_says_what_would_help():
    assert "give --effector" in describe(Config(Carried, max_episode_steps=20))
    assert "define effector(obs)" in describe(Config("probes:Point"))
    for task in (Pusher, "fetch_reach"):
        assert "If an effector" not in describe(Config(task))


@pytest.mark.parametrize("text", ["3", "2:2", "0:3", "5:7", "-2:0", "a:b", ""])
def test_entries_that_cannot_be_an_effector_are_refused(text):
    with pytest.raises(UsageError, match="effector must be none, or START:STOP for 1 to 2"):
        Config(Table, max_episode_steps=20, effector=text)


class LongEffector(probes.Point):
    def effector(self, obs):
        return jnp.zeros(4)


def test_an_effector_of_the_wrong_size_is_named():
    with pytest.raises(UsageError, match="effector must give a vector of 1 to 3"):
        require_shapes(Config(LongEffector).trainer())


@pytest.mark.parametrize("horizon", [8, 50, 100, 300, 1000])
def test_the_discount_and_the_share_of_evaluation_follow_the_horizon(horizon):
    task = type("Long", (probes.Point,), {"spec": TaskSpec(3, 3, 3, horizon), "__module__": "long"})
    config = Config(task)
    schedule = config.trainer().schedule
    assert schedule.eval_rounds / schedule.rounds <= (1 / 3 if horizon <= 100 else 1 / 6)
    assert 1 / (1 - config["discount"]) == pytest.approx(np.clip(horizon / 2, 10, 200), rel=0.01)
    assert config["anneal_episodes"] == schedule.work_after(config["epochs"])["episodes"]


def test_a_task_of_one_s_own_has_the_learner_of_push():
    push, own = Config("fetch_push"), Config("examples.arm:Arm")
    differing = {key for key in push.keys() & own.keys() if push[key] != own[key]}
    facts = {"task", "critic_hints", "mirror", "quality_sigma", "raw_input_limit"}
    assert differing == facts | {"epochs", "anneal_episodes"}


class Heading(probes.Point):
    tolerance = 0.0

    def network_inputs(self, obs):
        return obs.observation, jnp.arccos((9 * obs.achieved_goal * obs.desired_goal).clip(-1, 1))


def test_inputs_without_a_slope_and_a_tolerance_of_zero_leave_the_actor_finite():
    agent = Config(Heading, hidden_size=8, model_size=8).trainer().agent
    state, _ = jax.jit(agent.learn)(
        agent.init(jax.random.key(0)), random_batch(), probes.START, None
    )
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state.params))
