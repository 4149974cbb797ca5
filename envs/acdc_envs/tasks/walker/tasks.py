"""TeachMyAgent's stump tracks (Romac et al. 2021). The context is the stumps' height and gap."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.contexts import ContextSpace
from acdc_envs.task import Observation, Outcome, State, Task, TaskSpec
from acdc_envs.tasks.walker import body, drawing
from acdc_envs.tasks.walker.physics import STEP_SECONDS, Motion, advance
from acdc_envs.tasks.walker.plane import place
from acdc_envs.tasks.walker.track import FINISH, Track

MASTERED_RETURN = 230
_FALL_REWARD = -100.0
_REWARD_PER_METRE, _COST_OF_TILT, _COST_OF_EFFORT = 130 / 30, 5, 0.028
_HULL_SCALES = np.array([0.12, 0.08, 0.04])
_GAPS, _TEST_HEIGHTS, _TEST_POINTS = (0.0, 6.0), (0.0, 3.0), 10
# The original makes its legs out of joint, and starts from where one idle step of Box2D has thrown
# them. This is that pose and velocity, and what the largest push adds to the velocity.
_START = np.array(
    [
        [[4.64362, 2.34531, 0.00275], [0, -0.2, 0]],
        [[4.68963, 1.51907, 0.04490], [0, -0.2, 0]],
        [[4.65022, 0.58906, -0.09482], [-0.0135, -0.00122, 0.0232]],
        [[4.71267, 1.51963, 0.08530], [0, -0.2, 0]],
        [[4.67229, 0.58695, -0.06095], [0, 0, 0]],
    ]
)
_PUSHED = np.array(
    [[0.01749, 0, -0.00067], [0.01066, 0, -0.01175], [0, 0, 0], [0.01066, 0, -0.01175], [0, 0, 0]]
)


class Walk(NamedTuple):
    """The state of a walker's episode: its motion, its track, the last reward and the return."""

    motion: Motion
    track: Track
    reward: jax.Array
    total: jax.Array


class Walker(Task):
    """The base class of the tasks in which a bipedal walker crosses a track of stumps.

    The context is the stumps' mean height and their gap, which the walker sees only by lidar. An
    episode succeeds if its return exceeds `MASTERED_RETURN`.
    """

    family = "walker"
    has_known_units = True
    spec = TaskSpec(
        observation_size=24,
        goal_size=0,
        action_size=4,
        horizon=2000,
        step_seconds=STEP_SECONDS,
        shortest_episode=8,
    )
    ignores = frozenset({"reward_type"})
    heights: ClassVar[tuple[float, float]]

    @property
    def context_space(self) -> ContextSpace:
        low, high = np.transpose([self.heights, _GAPS])
        return ContextSpace(low, high, solved_return=180.0)

    @property
    def test_contexts(self) -> np.ndarray:
        sides = (np.linspace(*ends, _TEST_POINTS) for ends in (_TEST_HEIGHTS, _GAPS))
        return np.stack(np.meshgrid(*sides, indexing="ij"), axis=-1).reshape(-1, 2)

    def sample_context(self, key: jax.Array) -> jax.Array:
        return self.context_space.uniform(key)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        track_key, push_key = jax.random.split(key)
        pose, velocity = jnp.asarray(_START).swapaxes(0, 1)
        velocity += jax.random.uniform(push_key, minval=-1) * _PUSHED
        motion = Motion.of(pose, velocity, jnp.array([False, False, True, False, True]))
        track = Track.draw(track_key, jnp.asarray(context, float))
        return _state(Walk(motion, track, *jnp.zeros(2)))

    def step(self, state: State, action: jax.Array) -> State:
        before, track, _, total = state.sim
        action = self.spec.clip_action(action)
        motion = advance(before, track, action)
        reward = _potential(motion) - _potential(before) - _COST_OF_EFFORT * jnp.abs(action).sum()
        reward = jnp.where(_has_fallen(motion), _FALL_REWARD, reward)
        after = _state(Walk(motion, track, reward, total + reward))
        # Nothing holds up a fallen hull, so it stays where it is, for a caller that steps on.
        has_ended = self.outcome(state).terminated
        return jax.tree.map(lambda old, new: jnp.where(has_ended, old, new), state, after)

    def outcome(self, state: State) -> Outcome:
        motion, _, reward, total = state.sim
        has_ended = _has_fallen(motion) | (origin(motion).real > FINISH)
        return Outcome(reward, total > MASTERED_RETURN, has_ended)

    def faults(self, state: State) -> dict[str, jax.Array]:
        return {"dropped_contacts": state.sim.motion.dropped_contacts}

    def draw(self, state: State) -> np.ndarray:
        """Return an RGB image of `state`, seen from the side."""
        return drawing.draw(state.sim.motion.pose, state.sim.track)


class MostlyTrivial(Walker):
    """The walker task with mean stump heights from -3 to 3, so that most tracks are easy."""

    heights = (-3.0, 3.0)


class MostlyInfeasible(Walker):
    """The walker task with mean stump heights from 0 to 9, so that most tracks are impassable."""

    heights = (0.0, 9.0)


def origin(motion: Motion) -> jax.Array:
    """Return the point of the hull at which progress is measured and from which the lidar looks."""
    return place(motion.pose[0], body.HULL_ORIGIN)


def observe(motion: Motion, track: Track) -> jax.Array:
    """Return the 24 numbers that the walker sees: 4 of its hull, 5 of each leg and 10 of lidar."""
    vx, vy, spin = _HULL_SCALES * motion.velocity[0]
    hips, knees = body.joint_angles(motion.pose).reshape(2, 2).T
    speeds = (body.joint_speeds(motion.velocity) / body.MOTOR_SPEEDS).reshape(2, 2).T
    legs = jnp.stack([hips, speeds[0], knees + 1, speeds[1], motion.touching[2::2]], axis=1)
    return jnp.hstack([motion.pose[0, 2], spin, vx, vy, *legs, track.lidar(origin(motion))])


def _state(walk: Walk) -> State:
    return State(walk, Observation(observe(walk.motion, walk.track), jnp.zeros(0), jnp.zeros(0)))


def _potential(motion: Motion) -> jax.Array:
    return _REWARD_PER_METRE * origin(motion).real - _COST_OF_TILT * jnp.abs(motion.pose[0, 2])


def _has_fallen(motion: Motion) -> jax.Array:
    return motion.touching[0] | (origin(motion).real < 0)
