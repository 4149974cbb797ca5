"""Tiny tasks with known answers, and buffers whose contents say where they came from."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import stats

from acdc_envs import ContextSpace, Observation, Outcome, State, Task, TaskSpec, setting
from acdc_envs.tasks.fetch.tasks import FetchPush
from acdc_jax import Buffer, Config, Episodes, Hindsight, Progress
from acdc_jax.agents.acting import mlp_arrays
from acdc_jax.policy.numpy_policy import NumpyPolicy

START = Progress(*jnp.zeros(3, jnp.int32))


class Point(Task):
    """A point, about a metre from the origin, that its action moves."""

    spec = TaskSpec(observation_size=3, goal_size=3, action_size=3, horizon=8, goal_type="points")

    broken_share: float = setting(0.0, "share of episodes that turn to NaN", at_least=0)

    def sample_context(self, key):
        return jax.random.uniform(key, (3,), minval=0.4, maxval=0.7)

    def reset(self, key, context):
        start_key, break_key = jax.random.split(key)
        position = jax.random.uniform(start_key, (3,), minval=0.5, maxval=0.6)
        speed = jnp.where(jax.random.bernoulli(break_key, self.broken_share), jnp.nan, 0.05)
        return State(speed, Observation(position, position, context))

    def step(self, state, action):
        position = state.obs.observation + state.sim * action
        return State(state.sim, Observation(position, position, state.obs.desired_goal))


class BoxedPoint(Point):
    @property
    def context_space(self):
        return ContextSpace(np.zeros(3), np.ones(3), solved_return=-4)


class PointSeenFromItsGoal(Point):
    def network_inputs(self, obs):
        offset = obs.desired_goal - obs.observation
        return jnp.linalg.norm(offset, keepdims=True), jnp.tanh(offset / 0.1)


class PointOverACliff(Point):
    """Is lost below a height, and heads for a goal at most 0.3 away along each axis."""

    def is_beyond_recovery(self, achieved):
        return achieved[..., 2] < -0.6

    def waypoint_towards(self, achieved, desired):
        return achieved + (desired - achieved).clip(-0.3, 0.3)

    @property
    def change_weights(self):
        return np.arange(1.0, 7.0)


class Corridor(Task):
    """Its action moves it by up to 1 along a line. The goal is within 0.5 of the origin."""

    spec = TaskSpec(observation_size=1, goal_size=1, action_size=1, horizon=4)
    tolerance = 0.5

    def sample_context(self, key):
        return jnp.zeros(1)

    def reset(self, key, context):
        position = jax.random.uniform(key, (1,), minval=-4.5, maxval=4.5)
        return State((), Observation(position, position, context))

    def step(self, state, action):
        position = state.obs.observation + action
        return State((), Observation(position, position, state.obs.desired_goal))


class Blinker(Task):
    """Alternates between 0 and 1 whatever the action. The goal is 1."""

    spec = TaskSpec(observation_size=1, goal_size=1, action_size=1, horizon=4)

    def sample_context(self, key):
        return jnp.ones(1)

    def reset(self, key, context):
        return State((), Observation(jnp.zeros(1), jnp.zeros(1), context))

    def step(self, state, action):
        position = 1 - state.obs.observation
        return State((), Observation(position, position, state.obs.desired_goal))


class Countdown(Task):
    """Pays 1 a step, and ends once its context has been counted down. It sees that and its age."""

    spec = TaskSpec(observation_size=2, goal_size=0, action_size=1, horizon=8)

    broken_share: float = setting(0.0, "share of episodes whose third step is NaN", at_least=0)

    def sample_context(self, key):
        return jax.random.randint(key, (1,), 0, 16) + 0.5

    def reset(self, key, context):
        seen = Observation(jnp.append(context, 0), jnp.zeros(0), jnp.zeros(0))
        return State(jax.random.bernoulli(key, self.broken_share), seen)

    def step(self, state, action):
        seen = state.obs.observation + jnp.array([-1, 1])
        seen = jnp.where(state.sim & (seen[1] == 3), jnp.nan, seen)
        return State(state.sim, state.obs._replace(observation=seen))

    def outcome(self, state):
        has_ended = state.obs.observation[0] < 0
        return Outcome(jnp.ones(()), has_ended, has_ended)


class FarGoals(FetchPush):
    goal_range = 0.25


class PushWithoutSlip(FetchPush):
    """A user's robot that only `native` can simulate."""

    def build_model(self):
        model = super().build_model()
        model.opt.noslip_iterations = 1
        return model


class PushSeenFromItsGoal(FetchPush):
    def network_inputs(self, obs):
        return obs.observation, obs.desired_goal - obs.achieved_goal


class Clashing(Hindsight):
    batch_size: int = setting(1, "a name that the schedule has taken")


def numpy_policy(agent, state):
    return NumpyPolicy(jax.device_get(mlp_arrays(agent, state)))


def strategy(name, task="probes:Point", **settings):
    return Config(task, replay=name, preset="paper", **settings).trainer().replay


def labelled(task, achieved, desired, first=0):
    """Episodes whose observations begin with their serial number and their step."""
    count, states, _ = np.shape(achieved)
    observation = np.zeros((count, states, task.spec.observation_size), np.float32)
    observation[..., 0] = first + np.arange(count)[:, None]
    observation[..., 1] = np.arange(states)
    action = np.zeros((count, states - 1, task.spec.action_size))
    return Episodes(*map(jnp.asarray, (observation, achieved, action, desired)))


def walks(count, seed=0, states=9):
    """Achieved and desired goals for `Point`, with strides of many sizes."""
    rng = np.random.default_rng(seed)
    strides = rng.uniform(0.002, 0.04, (count, 1, 1)) * rng.normal(size=(count, states, 3))
    achieved = 0.55 + strides.cumsum(axis=1)
    desired = achieved[:, -1] + rng.normal(0, 0.15, (count, 3))
    return achieved.astype(np.float32), desired.astype(np.float32)


def store(replay, achieved, desired, capacity=None, progress=START, onto=None, first=0):
    """The strategy's state and its buffer after one cycle that brings these episodes."""
    key, capacity = jax.random.key(0), capacity or len(achieved) + 3
    state, buffer = onto or (replay.init(capacity, key), Buffer.empty(replay.task.spec, capacity))
    episodes = labelled(replay.task, achieved, desired, first)
    buffer, slots = buffer.insert(episodes, jnp.ones(len(achieved), bool))
    observe = jax.jit(type(replay).observe)
    return observe(replay, state, buffer, episodes, slots, progress, key), buffer


def sample(replay, state, buffer, size, progress=START):
    """A batch, with the serial number and the step of each transition."""
    draw = jax.jit(type(replay).sample, static_argnums=3)
    batch = jax.device_get(draw(replay, state, buffer, size, progress, jax.random.key(1))[1])
    serials, steps = batch.obs.observation[:, :2].astype(int).T
    return batch, serials, steps


def assert_drawn_from(draws, weights):
    """A chi-squared test, and nothing of weight zero drawn."""
    weights = np.asarray(weights, np.float64).ravel()
    counts = np.bincount(draws, minlength=len(weights))
    assert len(counts) == len(weights) and not counts[weights == 0].any()
    expected = len(draws) * weights[weights > 0] / weights.sum()
    assert stats.chisquare(counts[weights > 0], expected).pvalue > 1e-3
