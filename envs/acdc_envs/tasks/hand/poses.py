"""A held object's pose as a learner should see it: in the world's frame, and up to its symmetry.

A pose is a position and then a unit quaternion. The functions that describe one as inputs take a
single pose, and the others any leading axes.
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs import rotations

# Errors are also given through a tanh at these scales, a few times the tasks' tolerances.
_NEAR_RADIANS, _NEAR_METRES = 0.3, 0.02
_FARTHEST_METRES = 0.1
# Keeps the axis of a turn, and its gradient, finite when there is no turn.
_SMALLEST_SINE = 1e-4


def _monomials(degree: int) -> np.ndarray:
    """For each monomial of x, y and z with this degree, the indices of its factors."""
    return np.array(list(itertools.combinations_with_replacement(range(3), degree)))


def long_axis(quat: jax.Array) -> jax.Array:
    """Return the direction in the world of an object's own z axis."""
    return rotations.rotate(quat, jnp.array([0.0, 0.0, 1.0]))


def spindle_orientation(quat: jax.Array) -> jax.Array:
    """Return the six quadratic monomials of the long axis of an egg or a pen.

    They stay the same if the object is spun about that axis, or turned end over end.
    """
    axis = long_axis(quat)
    return jnp.stack([axis[i] * axis[j] for i, j in _monomials(2)])


def cube_orientation(quat: jax.Array) -> jax.Array:
    """Return the fifteen quartic monomials of a cube's axis, summed over its three axes.

    They stay the same under the cube's 24 rotations. No lower degree tells its orientations apart.
    """
    first, second, third, fourth = rotations.to_matrix(quat)[_monomials(4).T]
    return (first * second * third * fourth).sum(axis=-1)


def turn_between(quat: jax.Array, later: jax.Array) -> jax.Array:
    """Return the quaternion, in the world's frame, that turns `quat` into `later`."""
    return rotations.multiply(later, rotations.conjugate(quat))


def turned_towards(quat: jax.Array, goal: jax.Array, angle: float) -> jax.Array:
    """Return `goal` if it is within `angle` of `quat`, or else `quat` turned so far towards it."""
    turn = turn_between(quat, goal)
    is_near = turn[..., :1] >= np.cos(min(angle / 2, np.pi))
    return jnp.where(is_near, goal, _turned(quat, turn[..., 1:], angle))


def pointed_towards(quat: jax.Array, goal: jax.Array, angle: float) -> jax.Array:
    """Do as `turned_towards` does, where only the direction of the long axis counts."""
    axis, wanted = long_axis(quat), long_axis(goal)
    is_near = (axis * wanted).sum(axis=-1, keepdims=True) >= np.cos(min(angle, np.pi))
    return jnp.where(is_near, goal, _turned(quat, jnp.cross(axis, wanted), angle))


def turn_inputs(quat: jax.Array, goal: jax.Array) -> jax.Array:
    """Describe the turn from `quat` to `goal`. As in the benchmark, its angle runs to 2π."""
    turn = turn_between(quat, goal)
    return _axis_and_angle(turn[1:], turn[0], multiple=2)


def pointing_inputs(quat: jax.Array, goal: jax.Array) -> jax.Array:
    """Describe the turn that would point the long axis of `quat` along that of `goal`.

    The axes' outer product is added, as the benchmark's angle depends on where they point.
    """
    axis, wanted = long_axis(quat), long_axis(goal)
    shortest = _axis_and_angle(jnp.cross(axis, wanted), (axis * wanted).sum(), multiple=1)
    return jnp.concatenate([shortest, jnp.outer(axis, wanted).ravel()])


def offset_inputs(position: jax.Array, goal: jax.Array) -> jax.Array:
    """Describe the offset from `position` to `goal`, both as it is and magnified near zero."""
    offset = goal - position
    coarse = offset.clip(-_FARTHEST_METRES, _FARTHEST_METRES)
    return jnp.concatenate([coarse, jnp.tanh(offset / _NEAR_METRES)])


def _turned(quat: jax.Array, axis: jax.Array, angle: float) -> jax.Array:
    # XLA would take a sum over the axis for a softmax, and fail to build that kernel for the Pen.
    x, y, z = jnp.unstack(axis, axis=-1)
    scale = np.sin(angle / 2) / jnp.sqrt(x * x + y * y + z * z + _SMALLEST_SINE**2)
    turn = [jnp.full_like(scale, np.cos(angle / 2)), scale * x, scale * y, scale * z]
    return rotations.multiply(jnp.stack(turn, axis=-1), quat)


def _axis_and_angle(scaled_axis: jax.Array, cosine: jax.Array, multiple: int) -> jax.Array:
    """The rotation vector and its length, as they are and magnified near zero."""
    sine = jnp.sqrt(jnp.square(scaled_axis).sum() + _SMALLEST_SINE**2)
    angle = multiple * jnp.arctan2(sine, cosine)
    direction = jnp.append(scaled_axis / sine, 1)
    return jnp.concatenate([direction * angle, direction * jnp.tanh(angle / _NEAR_RADIANS)])
