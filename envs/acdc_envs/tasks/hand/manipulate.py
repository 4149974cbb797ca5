"""HandManipulateBlock, Egg and Pen, version 1."""

import functools
import itertools
from typing import Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs import rotations
from acdc_envs.errors import UsageError
from acdc_envs.parameters import factor_bounds, parameter, parameters_of
from acdc_envs.physics.base import Limits, Sim
from acdc_envs.physics.variation import start_factor
from acdc_envs.robot import drop_height_setting, tolerance_share_setting
from acdc_envs.settings import Need, setting
from acdc_envs.task import Observation, State, TaskSpec
from acdc_envs.tasks.hand import changes, poses
from acdc_envs.tasks.hand import model as hand
from acdc_envs.tasks.hand.base import Hand
from acdc_envs.tasks.hand.fingers import Fingers
from acdc_envs.tasks.hand.settling import settle

_FULL = TaskSpec(observation_size=61, goal_size=7, action_size=20, horizon=100, goal_type="pose")
_ROTATE = TaskSpec(
    observation_size=61, goal_size=7, action_size=20, horizon=100, goal_type="rotation"
)
_GOAL_OFFSET_RANGE = np.array([[-0.04, -0.06, 0.0], [0.04, 0.02, 0.06]])
_ANGLE_TOLERANCE = 0.1
_SETTLING_STEPS = 10
_LOWEST_ON_PALM = 0.04
_MOST_DROPS = 200
# An episode takes the start of an object whose size is within this share of the range of sizes.
_SIZE_MATCH = 0.02
_WORKER_BATCH = 256


class Manipulate(Hand):
    """The base class of the tasks in which the hand turns an object, and in Full tasks moves it.

    The context is the goal's offset from where the object settles, and then the goal's quaternion.
    """

    turns: ClassVar[Literal["xyz", "z", "parallel"]] = "xyz"
    starts_turned: ClassVar[bool] = True

    start_pool: int = setting(4096, "settled start states that episodes draw from", at_least=1)
    pose_inputs: bool = setting(
        False,
        "give the networks the turn to the goal, and the object's pose up to its symmetry",
        needs=Need.TRAINING,
    )
    finger_inputs: bool = setting(
        False, "add each finger's way to the object to the pose inputs", needs="pose_inputs"
    )
    waypoint_angle: float = setting(
        0.0,
        "if above 0, head for a goal at most this many radians along the way",
        needs=Need.REPLAY,
        at_least=0,
    )
    tolerance_share: float = tolerance_share_setting()
    drop_height: float = drop_height_setting()
    object_mass: str = parameter("mass", "object", help="the object's mass")
    object_friction: str = parameter("friction", "object", help="the object's contacts' friction")
    object_size: str = parameter("size", "object", help="the object's size")

    def show_goal(self, data: mujoco.MjData, goal: np.ndarray) -> None:
        # Where only the turn counts, the marker floats beside the hand, as in stock.
        goal[0] += 0 if self._has_position_goal else 0.15
        data.joint("target:joint").qpos = goal

    def sample_context(self, key: jax.Array) -> jax.Array:
        offset_key, turn_key = jax.random.split(key)
        offset = jax.random.uniform(offset_key, (3,), float, *_GOAL_OFFSET_RANGE)
        return jnp.concatenate([offset * self._has_position_goal, self._random_turn(turn_key)])

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        chosen = jax.random.randint(key, (), *self._fitting_starts())
        qpos, qvel = (jnp.asarray(pool)[chosen] for pool in self._settled_starts)
        goal = context.at[:3].add(qpos[self._pose_at][:3])
        return self._observe(self.physics.initial(qpos=qpos, qvel=qvel), goal)

    def step(self, state: State, action: jax.Array) -> State:
        return self._observe(self.actuate(state, action), state.obs.desired_goal)

    def distance(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        return self._dense_cost(*self._errors(achieved, desired))

    def success(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        return self._within_tolerance(*self._errors(achieved, desired))

    def replay_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        if self.tolerance_share == 1:
            return self.reward(achieved, desired)
        return self._training_reward(*self._errors(achieved, desired))

    def network_inputs(self, obs: Observation) -> tuple[jax.Array, jax.Array]:
        """With `pose_inputs`, return inputs that no symmetry of the object's shape changes.

        Turning the object and its goal by such a symmetry changes neither the physics nor the
        reward, so what is learned in one orientation then holds in all that look the same. With
        `finger_inputs`, the state also says where the fingers are on the object.
        """
        if not self.pose_inputs:
            return super().network_inputs(obs)
        self._require_entries("network_inputs", "--pose-inputs false")
        (position, quat), goal = jnp.split(obs.achieved_goal, [3]), obs.desired_goal
        to_goal = [self._turn_inputs(quat, goal[3:])]
        to_goal += [poses.offset_inputs(position, goal[:3])] if self._has_position_goal else []
        state = [changes.joints_and_motion(obs.observation), self._orientation(quat)]
        if self.finger_inputs:
            state += [self._fingers.inputs(obs.observation[: hand.JOINTS], obs.achieved_goal)]
        return jnp.concatenate(state), jnp.concatenate(to_goal)

    def waypoint_towards(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """With `waypoint_angle`, return `desired` with the turn to it cut down to that angle."""
        if not self.waypoint_angle:
            return desired
        quat = self._turned_towards(achieved[..., 3:], desired[..., 3:])
        return jnp.concatenate([desired[..., :3], quat], axis=-1)

    def state_change(self, obs: Observation, later: Observation) -> jax.Array:
        self._require_entries("state_change", "--critic mlp")
        return changes.change(obs.observation, later.observation)

    def apply_change(self, obs: Observation, change: jax.Array) -> Observation:
        observation = changes.changed(obs.observation, change)
        return Observation(observation, observation[changes.POSE], obs.desired_goal)

    @property
    def change_weights(self) -> np.ndarray:
        return changes.weights(self.spec.observation_size)

    def is_beyond_recovery(self, achieved: jax.Array) -> jax.Array:
        if not self.drop_height:
            return super().is_beyond_recovery(achieved)
        return achieved[..., 2] < self.drop_height

    def evaluation_metrics(self, last: Observation) -> dict[str, jax.Array]:
        fell = last.achieved_goal[:, 2] < _LOWEST_ON_PALM
        return super().evaluation_metrics(last) | {"drop_share": fell.mean()}

    @functools.cached_property
    def _fingers(self) -> Fingers:
        return Fingers.of(self.model, self._stock_addresses[0])

    def _orientation(self, quat: jax.Array) -> jax.Array:
        """The object's orientation up to its symmetry. An unknown shape has none."""
        return rotations.to_matrix(quat).ravel()

    def _turn_inputs(self, quat: jax.Array, goal: jax.Array) -> jax.Array:
        return poses.turn_inputs(quat, goal)

    def _turned_towards(self, quat: jax.Array, goal: jax.Array) -> jax.Array:
        return poses.turned_towards(quat, goal, self.waypoint_angle)

    def _training_reward(self, metres: jax.Array, radians: jax.Array) -> jax.Array:
        if self.reward_type == "dense":
            return -self._dense_cost(metres, radians)
        share = self.tolerance_share
        return self._within_tolerance(metres / share, radians / share) - 1.0

    def _errors(self, achieved: jax.Array, desired: jax.Array) -> tuple[jax.Array, jax.Array]:
        """In metres and in radians."""
        metres = jnp.linalg.norm(achieved[..., :3] - desired[..., :3], axis=-1)
        radians = rotations.angle_between(achieved[..., 3:], desired[..., 3:])
        return metres * self._has_position_goal, radians

    def _dense_cost(self, metres: jax.Array, radians: jax.Array) -> jax.Array:
        return 10 * metres + radians

    def _within_tolerance(self, metres: jax.Array, radians: jax.Array) -> jax.Array:
        return (metres < self.tolerance) & (radians < _ANGLE_TOLERANCE)

    @property
    def _has_position_goal(self) -> bool:
        return self.spec.goal_type == "pose"

    def _observe(self, sim: Sim, goal: jax.Array) -> State:
        qpos_at, qvel_at = self._stock_addresses
        joints, pose = jnp.split(sim.qpos[qpos_at], [hand.JOINTS])
        seen = jnp.concatenate([joints, sim.qvel[qvel_at], pose])
        return State(sim, Observation(seen, pose, goal))

    @property
    def _pose_at(self) -> slice:
        """Where `qpos` holds the object's pose."""
        first = self._stock_addresses[0][hand.JOINTS]
        return slice(first, first + 7)

    def _random_turn(self, key: jax.Array) -> jax.Array:
        angle_key, axis_key, face_key = jax.random.split(key, 3)
        axis = jnp.array([0.0, 0.0, 1.0])
        if self.turns == "xyz":
            axis = jax.random.uniform(axis_key, (3,), minval=-1)
        angle = jax.random.uniform(angle_key, minval=-jnp.pi, maxval=jnp.pi)
        turn = rotations.from_rotation_vector(angle * axis / jnp.linalg.norm(axis))
        if self.turns == "parallel":
            return rotations.multiply(turn, jax.random.choice(face_key, _cube_rotations()))
        return turn

    def _drop_pose(self, key: jax.Array) -> jax.Array:
        position_key, turn_key = jax.random.split(key)
        position, quat = jnp.split(self.model.qpos0[self._pose_at], [3])
        if self.starts_turned:
            quat = rotations.multiply(quat, self._random_turn(turn_key))
        return jnp.concatenate([position + 0.005 * jax.random.normal(position_key, (3,)), quat])

    def _fitting_starts(self) -> tuple[Any, Any]:
        """In a reset, the range of the starts in the pool that suit the object's size."""
        if (sizes := self._pool_factors.get("object_size")) is None:
            return 0, self.start_pool
        near = start_factor("object_size") + _SIZE_MATCH * np.ptp(sizes) * jnp.array([-1, 1])
        first, last = jnp.searchsorted(sizes, near, side="right")
        return jnp.minimum(first, self.start_pool - 1), last

    @functools.cached_property
    def _pool_factors(self) -> dict[str, np.ndarray]:
        """By name, the factors under which each start settles. The sizes rise."""
        rng, names = np.random.default_rng(0), parameters_of(self)
        own, taught = (
            dict(zip(names, rng.uniform(low, high, (self.start_pool, len(names))).T, strict=True))
            for low, high in (factor_bounds(self), factor_bounds(self, taught=True))
        )
        if "object_size" in own:  # Half are spread over all that a teacher may choose.
            own["object_size"][1::2] = taught["object_size"][1::2]
            own["object_size"].sort()
        return own

    @functools.cached_property
    def _settled_starts(self) -> tuple[np.ndarray, np.ndarray]:
        """Drop objects into the resting hand, on the host, until `start_pool` have stayed there."""
        count, model = self.start_pool, self.model
        qpos, qvel = (np.zeros((count, size), np.float32) for size in (model.nq, model.nv))
        factors = np.reshape([*self._pool_factors.values()], (-1, count)).T
        pending, drop_poses = np.ones(count, bool), jax.jit(jax.vmap(self._drop_pose))
        for attempt in range(_MOST_DROPS):
            dropped = np.tile(model.qpos0, (count, 1))
            with jax.core.eval_context():  # First use may be under `jit`.
                keys = jax.random.split(jax.random.key(attempt), count)
                dropped[:, self._pose_at] = drop_poses(keys)
            qpos[pending], qvel[pending] = settle(
                model,
                dropped[pending],
                _SETTLING_STEPS * self.substeps,
                self.physics.variation,
                factors[pending],
            )
            pending = ~(qpos[:, self._pose_at.start + 2] > _LOWEST_ON_PALM)
            if not pending.any():
                return qpos, qvel
            if pending.all() and (attempt + 1) * count > _MOST_DROPS:
                break
        raise UsageError("the object does not stay on the hand: check its size, mass and friction")


def _cube_rotations() -> jax.Array:
    """The 24 rotations of a cube, each with the sign that stock's Euler angles give it."""
    quarters = (0, 1, -1, 2)
    upright = itertools.product(quarters, [0], quarters)
    on_end = itertools.product([0], [1, -1], quarters)
    return rotations.from_euler(jnp.array([*upright, *on_end]) * jnp.pi / 2)


class BlockFull(Manipulate):
    """The Hand task of bringing a block to a goal position and orientation."""

    stock_id = "HandManipulateBlockFull-v1"
    file = "manipulate_block.xml"
    spec = _FULL
    limits = Limits(contact_slots=24, mjx_slots=18, iterations=6, search_steps=1)

    def _orientation(self, quat: jax.Array) -> jax.Array:
        return poses.cube_orientation(quat)


class BlockRotateXyz(BlockFull):
    """The Hand task of turning a block to any goal orientation, wherever the block is."""

    stock_id = "HandManipulateBlockRotateXYZ-v1"
    spec = _ROTATE


class BlockRotateZ(BlockRotateXyz):
    """The Hand task of turning a block to a goal orientation about the z axis."""

    stock_id = "HandManipulateBlockRotateZ-v1"
    turns = "z"


class BlockRotateParallel(BlockRotateXyz):
    """The Hand task of turning a block so that a given face is up, at a given angle about z."""

    stock_id = "HandManipulateBlockRotateParallel-v1"
    turns = "parallel"


class EggFull(Manipulate):
    """The Hand task of bringing an egg to a goal position and orientation."""

    stock_id = "HandManipulateEggFull-v1"
    file = "manipulate_egg.xml"
    spec = _FULL

    def _orientation(self, quat: jax.Array) -> jax.Array:
        return poses.spindle_orientation(quat)


class EggRotate(EggFull):
    """The Hand task of turning an egg to a goal orientation, wherever the egg is."""

    stock_id = "HandManipulateEggRotate-v1"
    spec = _ROTATE


class PenFull(Manipulate):
    """The Hand task of bringing a pen to a goal position and orientation.

    The pen's turn about its own axis, the Euler angle z, does not count.
    """

    stock_id = "HandManipulatePenFull-v1"
    file = "manipulate_pen.xml"
    spec = _FULL
    limits = Limits(contact_slots=24, mjx_slots=14, iterations=5, search_steps=1)
    starts_turned = False
    tolerance = 0.05

    pen_reward: Literal["correct", "legacy"] = setting(
        "correct",
        "legacy trains on stock's faulty batched reward, as published runs probably did",
        needs=Need.REPLAY,
    )

    def notes(self) -> list[str]:
        legacy = "Replay pays the legacy pen reward; success is judged by the correct one"
        return super().notes() + ([legacy] if self.pen_reward == "legacy" else [])

    def replay_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return a batch's rewards, with Gymnasium-Robotics' fault if `pen_reward` is `legacy`.

        Given a batch, that code copies all of the goal's Euler angles to the third row, where it
        should copy the angle z to every row.
        """
        if self.pen_reward == "correct":
            return super().replay_reward(achieved, desired)
        third_row = jnp.arange(len(achieved)) % _WORKER_BATCH == 2
        errors = super()._errors(_copy_angles(achieved, desired, third_row[:, None]), desired)
        return self._training_reward(*errors)

    def _orientation(self, quat: jax.Array) -> jax.Array:
        return poses.spindle_orientation(quat)

    def _turn_inputs(self, quat: jax.Array, goal: jax.Array) -> jax.Array:
        return poses.pointing_inputs(quat, goal)

    def _turned_towards(self, quat: jax.Array, goal: jax.Array) -> jax.Array:
        # Stock's test goes through Euler angles, and so can meet only one sign of a quaternion.
        pointed = poses.pointed_towards(quat, goal, self.waypoint_angle)
        return rotations.from_euler(rotations.to_euler(pointed))

    def _errors(self, achieved: jax.Array, desired: jax.Array) -> tuple[jax.Array, jax.Array]:
        return super()._errors(_copy_angles(achieved, desired, jnp.arange(3) == 2), desired)


def _copy_angles(achieved: jax.Array, desired: jax.Array, copied: jax.Array) -> jax.Array:
    """The pose `achieved`, with the Euler angles marked `copied` taken from `desired`."""
    angles = jnp.where(
        copied, rotations.to_euler(desired[..., 3:]), rotations.to_euler(achieved[..., 3:])
    )
    return jnp.concatenate([achieved[..., :3], rotations.from_euler(angles)], axis=-1)


class PenRotate(PenFull):
    """The Hand task of turning a pen to a goal orientation, wherever the pen is."""

    stock_id = "HandManipulatePenRotate-v1"
    spec = _ROTATE
