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
_FINGERS = 5
_OUTER_LINKS = slice(_FINGERS, None)
# A chain of joints is cut after the wrist, and after the two joints at the root of its finger.
_WRIST, _ROOT, _END = slice(2), slice(2, 4), slice(4, None)
_FINGER_RADIUS = 0.01
_NEAR_METRES, _FARTHEST_METRES = 0.015, 0.08

# A matrix for each product of factors. A factor is an index into 1, the sines and the versines.
Polynomial = dict[tuple[int, ...], np.ndarray]


class Fingers(NamedTuple):
    """The hand's kinematics as polynomials, and the shape of its object.

    A turn by θ about a joint is the 4 × 4 matrix I + sin θ·T + (1 − cos θ)·T², where T is its
    twist. A few turns in a row are a polynomial in those sines and versines, which two matrix
    products evaluate for all links. Joint by joint, a GPU needs nearly twice the launches.
    """

    origin: np.ndarray  # A point in the hand. From the world's, a metre away, rounding would show.
    factors: np.ndarray  # [1 + 2 × joints, 3, products], 1 for each factor of a product.
    coefficients: np.ndarray  # [products, entries], of the ends, the roots and then the wrist.
    # The object is all that lies within `radius` of a box, whose half sizes are `core`.
    core: np.ndarray
    radius: float

    @classmethod
    def of(cls, model: mujoco.MjModel, qpos_at: np.ndarray) -> "Fingers":
        """Return the fingers of `model`, whose observed joints lie at `qpos_at` in its `qpos`."""
        mujoco.mj_kinematics(model, data := mujoco.MjData(model))
        observed = list(np.searchsorted(model.jnt_qposadr, qpos_at[:JOINTS]))
        origin = data.geom(LINKS[1]).xpos.astype(np.float32)
        data.xanchor, data.geom_xpos = data.xanchor - origin, data.geom_xpos - origin

        def motion(link: str, part: slice, of: np.ndarray) -> Polynomial:
            terms: Polynomial = {(): of}
            chain = [j for j in _joints_to(model, model.geom(link).bodyid[0]) if j in observed]
            for joint in reversed(chain[part]):
                twist, sine = _twist(data.xaxis[joint], data.xanchor[joint]), observed.index(joint)
                turn = {(): np.eye(4), (1 + sine,): twist, (1 + JOINTS + sine,): twist @ twist}
                terms = {a + b: turn[a] @ terms[b] for a in turn for b in terms}
            return {product: term[:3] for product, term in terms.items()}

        stages = (
            [motion(link, _END, np.append(data.geom(link).xpos, 1)) for link in LINKS],
            [motion(link, _ROOT, np.eye(4)) for link in LINKS[:_FINGERS]],
            [motion(LINKS[0], _WRIST, np.eye(4))],
        )
        half_sizes = model.geom_aabb[(thing := model.geom("object")).id, 3:]
        radius = 0.0 if thing.type == mujoco.mjtGeom.mjGEOM_BOX else half_sizes.min()
        return cls(origin, *_tables(stages), half_sizes - radius, radius)

    @jax.default_matmul_precision("float32")
    def link_positions(self, angles: jax.Array) -> jax.Array:
        """Return the centres of the `LINKS` from `origin`, as columns, at these joint `angles`."""
        chex.assert_shape(angles, (JOINTS,))
        values = jnp.concatenate([jnp.ones(1), jnp.sin(angles), 1 - jnp.cos(angles)])
        # The gradient of `unstack` is one copy, where that of each slice would be padded and added.
        first, second, third = jnp.unstack(jnp.tensordot(values, self.factors, 1))
        entries = (first * second * third) @ self.coefficients
        points, *motions = jnp.split(entries, [3 * len(LINKS), len(entries) - 12])
        points = points.reshape(3, -1, _FINGERS)
        for motion in motions:
            *axes, shift = jnp.unstack(motion.reshape(3, 4, 1, -1), axis=1)
            points = sum(map(jnp.multiply, axes, jnp.unstack(points)), shift)
        return points.reshape(3, -1)

    def inputs(self, angles: jax.Array, pose: jax.Array) -> jax.Array:
        """Return the way from the object's core to each outer link, and every link's gap to it.

        The gaps are magnified near zero. No symmetry of the object's shape changes the result.
        """
        chex.assert_shape(pose, (7,))
        points, turn = self.link_positions(angles), rotations.to_matrix(pose[3:])[..., None]
        local = sum(turn[i] * (points[i] - (pose[i] - self.origin[i])) for i in range(3))
        outside = local - jnp.clip(local, -self.core[:, None], self.core[:, None])
        distances = jnp.sqrt(jnp.square(outside).sum(axis=0) + 1e-8)
        gaps = jnp.tanh((distances - self.radius - _FINGER_RADIUS) / _NEAR_METRES)
        ways = sum(turn[:, j] * outside[j, _OUTER_LINKS] for j in range(3)) / _FARTHEST_METRES
        return jnp.concatenate([jnp.clip(ways, -1, 1).ravel(), gaps])


def _joints_to(model: mujoco.MjModel, body: int) -> list[int]:
    """The joints that move `body`, from the world to it."""
    own = np.flatnonzero(model.jnt_bodyid == body)
    return [*_joints_to(model, model.body_parentid[body]), *own] if body else []


def _twist(axis: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    cross = np.cross(np.eye(3), axis)
    return np.vstack([np.c_[cross, -cross @ anchor], np.zeros(4)])


def _tables(stages: tuple[list[Polynomial], ...]) -> tuple[np.ndarray, np.ndarray]:
    """The factors and coefficients of the products. Parallel axes leave many of them out."""
    terms = [term for stage in stages for one in stage for term in one.items()]
    products = sorted({product for product, matrix in terms if np.abs(matrix).max() > 1e-9})
    factors = np.eye(1 + 2 * JOINTS)[:, np.transpose([(*one, 0, 0, 0)[:3] for one in products])]

    def entries(stage: list[Polynomial], product: tuple[int, ...]) -> np.ndarray:
        return np.stack([one.get(product, 0 * one[()]) for one in stage], axis=-1).ravel()

    return factors, np.array([np.hstack([entries(s, one) for s in stages]) for one in products])
