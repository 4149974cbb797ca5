"""Stacking one block on another. Gymnasium-Robotics has no such task."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs import rotations
from acdc_envs.physics.base import Limits, Sim
from acdc_envs.robot import gain_setting
from acdc_envs.symmetry import Mirror, Reflection, Symmetry
from acdc_envs.task import Observation, State, TaskSpec
from acdc_envs.tasks import lean
from acdc_envs.tasks.fetch import model as fetch
from acdc_envs.tasks.fetch.tasks import FetchPickAndPlace, FetchWithObject

_BASE = "object1"
_HALF_EDGE = 0.025
# Between the blocks' centres at the start, which leaves room for an open finger.
_LEAST_APART = 0.1
# A goal's last entry says how free the blocks are. It rises to this as the gripper gets an edge's
# length from their centres, and falls with their speed. Within the tolerance, a fifth of it, the
# gripper is 45 mm away, which no corner reaches, and the blocks move at under 5 cm/s.
_FREE, _FAST = 0.1, 0.25
# The base block's position, offset from the gripper, Euler angles, relative move and spin.
_BASE_ENTRIES = np.r_[3:9, 11:20]


class FetchStack(FetchWithObject):
    """The Fetch task of setting one block down on another, the base, and letting go of it.

    The context is where the base starts. A goal is the block's offset from the base, and then the
    least freedom that the two must have from the gripper and from motion.
    """

    spec = TaskSpec(observation_size=40, goal_size=4, action_size=4, horizon=50)
    scene = FetchPickAndPlace.scene
    limits = Limits(contact_slots=48, iterations=5, search_steps=1)
    grasps = True
    tolerance = 0.02  # So the block's centre is over the base's face.
    ignores = frozenset({"object_size"})  # The goal is written for blocks of 5 cm.

    actuator_gain: str = gain_setting()

    def edit_model(self, spec: mujoco.MjSpec) -> None:
        """Add the base, a blue copy of the block. It waits where no block starts."""
        block, base = (
            spec.geom("object0"),
            spec.worldbody.add_body(name=_BASE, pos=[1.25, 1, 0.425]),
        )
        base.add_joint(name=_BASE, type=mujoco.mjtJoint.mjJNT_FREE, damping=0.01)
        blue = [0.1, 0.4, 0.8, 1]
        base.add_geom(name=_BASE, type=block.type, size=block.size, mass=block.mass, rgba=blue)
        base.add_site(name=_BASE)
        lean.add_frame_sensors(spec, "base", _BASE, "pos", "quat", "linvel", "angvel")

    def show_goal(self, data: mujoco.MjData, goal: np.ndarray) -> None:
        super().show_goal(data, data.joint(_BASE).qpos[:3] + goal[:3])

    def sample_context(self, key: jax.Array) -> jax.Array:
        return jnp.append(self._draw_place(key, self._grip_start[:2], 0), self._resting_height)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        sim, obs = super().reset(key, context)
        return State(sim, obs._replace(desired_goal=jnp.array([0, 0, 2 * _HALF_EDGE, _FREE])))

    def distance(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return the Euclidean distance, in which more freedom than is desired does not count."""
        return jnp.linalg.norm(jnp.subtract(desired, achieved).at[..., 3].max(0), axis=-1)

    def goal_features(self, goals: jax.Array) -> jax.Array:
        return goals[..., :3]

    def effector(self, obs: Observation) -> jax.Array:
        return obs.achieved_goal[:3] - obs.observation[6:9]

    def critic_hints(self, obs: Observation) -> jax.Array:
        goals = obs.achieved_goal[:3], obs.desired_goal[:3]
        return super().critic_hints(Observation(obs.observation, *goals))

    @property
    def symmetry(self) -> Symmetry:
        """The Fetch's two mirrors, unless a subclass edits the scene, where nothing tests them."""
        return super().symmetry if type(self).edit_model is FetchStack.edit_model else Symmetry()

    def _mirror(self, axis: int) -> Mirror:
        seen, goal, action = super()._mirror(axis)
        both = Reflection(*(np.r_[part, part[_BASE_ENTRIES]] for part in seen))
        return Mirror(both, Reflection(np.r_[goal.signs, 1], np.zeros(4)), action)

    def _scatter(self, qpos: jax.Array, key: jax.Array, context: jax.Array) -> jax.Array:
        block, base = (self.model.joint(name).qposadr[0] for name in (fetch.OBJECT_JOINT, _BASE))
        qpos = qpos.at[base : base + 7].set(qpos[block : block + 7])
        qpos = qpos.at[base : base + 2].set(context[:2])
        return qpos.at[block : block + 2].set(self._draw_place(key, context[:2], _LEAST_APART))

    def _observe(self, sim: Sim, goal: jax.Array) -> State:
        block, base = (self._observation(sim, name) for name in ("object", "base"))
        freedom = jnp.minimum(self._freedom(sim, "object"), self._freedom(sim, "base"))
        achieved = jnp.append(block[3:6] - base[3:6], freedom)
        return State(sim, Observation(jnp.append(block, base[_BASE_ENTRIES]), achieved, goal))

    def _freedom(self, sim: Sim, block: str) -> jax.Array:
        """0 for a block that is held or flies, up to `_FREE` for one that is left at rest."""
        way = self.physics.sensor(sim, f"{block}_pos") - self.physics.sensor(sim, "hand_pos")
        centre = rotations.rotate(rotations.conjugate(self.physics.sensor(sim, "hand_quat")), way)
        gap = fetch.distance_to_gripper(self.model, centre, self._fingers(sim)[0])
        speed = jnp.linalg.norm(self.physics.sensor(sim, f"{block}_linvel"))
        return _FREE * jnp.minimum(gap / _HALF_EDGE - 1, 1 - speed / _FAST).clip(0, 1)
