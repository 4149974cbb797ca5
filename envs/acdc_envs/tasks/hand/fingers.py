"""Where the fingers are on the object, which the joints' angles and its pose only imply."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs import rotations
from acdc_envs.tasks.hand.model import JOINTS

# The links nearest to the palm come first.
LINKS = tuple(
    f"robot0:C_{finger}{link}"
    for link in ("proximal", "middle", "distal")
    for finger in ("ff", "mf", "rf", "lf", "th")
)
_OUTER_LINKS = slice(5, None)
_DEPTH = 7
_FINGER_RADIUS = 0.01
_NEAR_METRES, _FARTHEST_METRES = 0.015, 0.08


class Fingers(NamedTuple):
    """The hand with every joint at zero, in the world's frame, and the shape of its object.

    A turn about an axis w through p moves a point x by sin θ·K(x − p) + (1 − cos θ)·K²(x − p),
    where K is the cross product with w. At each depth, counted in joints from a link to the wrist,
    one matrix gives both vectors for all links. Written as cross products, XLA fuses the chain
    into code that is thousands of times slower.
    """

    centres: np.ndarray  # The links' x, then their y, and then their z.
    crosses: np.ndarray  # [depth, centres, 2 × centres]
    offsets: np.ndarray  # [depth, 2 × centres]
    joints: np.ndarray  # [joints, depth, centres], 1 for the joint at that depth.
    # The object is all that lies within `radius` of a box, whose half sizes are `core`.
    core: np.ndarray
    radius: float

    @classmethod
    def of(cls, model: mujoco.MjModel, qpos_at: np.ndarray) -> "Fingers":
        """Return the fingers of `model`, whose observed joints lie at `qpos_at` in its `qpos`."""
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        centres = np.transpose([data.geom(name).xpos for name in LINKS]).ravel()
        crosses = np.zeros((_DEPTH, len(centres), 2 * len(centres)))
        offsets, joints = np.zeros_like(crosses[:, 0]), np.zeros((JOINTS, _DEPTH, len(centres)))
        for link, name in enumerate(LINKS):
            own = slice(link, None, len(LINKS))
            for depth, joint in enumerate(_joints_above(model, model.geom(name).bodyid[0])):
                cross = np.cross(data.xaxis[joint], np.eye(3))
                crosses[depth, own, own] = np.hstack([cross, cross @ cross])
                offsets[depth, own] = -data.xanchor[joint] @ crosses[depth, own, own]
                joints[:, depth, own] = qpos_at[:JOINTS, None] == model.jnt_qposadr[joint]
        half_sizes = model.geom_aabb[(thing := model.geom("object")).id, 3:]
        radius = 0.0 if thing.type == mujoco.mjtGeom.mjGEOM_BOX else half_sizes.min()
        return cls(centres, crosses, offsets, joints, half_sizes - radius, radius)

    @jax.default_matmul_precision("float32")
    def link_positions(self, angles: jax.Array) -> jax.Array:
        """Return the centres of the `LINKS`, as columns, when the joints have these `angles`."""
        chex.assert_shape(angles, (JOINTS,))
        # The gradient of `unstack` is one copy, where that of each slice would be padded and added.
        sines = jnp.unstack(jnp.tensordot(jnp.sin(angles), self.joints, 1))
        versines = jnp.unstack(jnp.tensordot(1 - jnp.cos(angles), self.joints, 1))
        points = jnp.asarray(self.centres)
        for depth in range(_DEPTH):
            across, inwards = jnp.split(points @ self.crosses[depth] + self.offsets[depth], 2)
            points += sines[depth] * across + versines[depth] * inwards
        return points.reshape(3, -1)

    def inputs(self, angles: jax.Array, pose: jax.Array) -> jax.Array:
        """Return the way from the object's core to each outer link, and every link's gap to it.

        The gaps are magnified near zero. No symmetry of the object's shape changes the result.
        """
        chex.assert_shape(pose, (7,))
        points, turn = self.link_positions(angles), rotations.to_matrix(pose[3:])[..., None]
        local = sum(turn[i] * (points[i] - pose[i]) for i in range(3))
        outside = local - jnp.clip(local, -self.core[:, None], self.core[:, None])
        distances = jnp.sqrt(jnp.square(outside).sum(axis=0) + 1e-8)
        gaps = jnp.tanh((distances - self.radius - _FINGER_RADIUS) / _NEAR_METRES)
        ways = sum(turn[:, j] * outside[j, _OUTER_LINKS] for j in range(3)) / _FARTHEST_METRES
        return jnp.concatenate([jnp.clip(ways, -1, 1).ravel(), gaps])


def _joints_above(model: mujoco.MjModel, body: int) -> list[int]:
    """The joints that move `body`, nearest first."""
    if not body:
        return []
    own = np.flatnonzero(model.jnt_bodyid == body)[::-1]
    return [*own, *_joints_above(model, model.body_parentid[body])]
