"""Quaternions (w, x, y, z) and Euler angles (rotating x, y, z), over any leading axes.

Products are written out entry by entry. Slices and `jnp.cross` would cost a GPU a launch each.
"""

import jax
import jax.numpy as jnp


def multiply(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the quaternion product of `a` and `b`, which rotates by `b` and then by `a`."""
    (w, x, y, z), (s, i, j, k) = jnp.unstack(a, axis=-1), jnp.unstack(b, axis=-1)
    return jnp.stack(
        [
            w * s - x * i - y * j - z * k,
            w * i + x * s + y * k - z * j,
            w * j - x * k + y * s + z * i,
            w * k + x * j - y * i + z * s,
        ],
        axis=-1,
    )


def conjugate(quat: jax.Array) -> jax.Array:
    """Return the conjugate of `quat`, which for a unit quaternion is the inverse rotation."""
    return quat * jnp.array([1.0, -1.0, -1.0, -1.0])


def rotate(quat: jax.Array, vector: jax.Array) -> jax.Array:
    """Return `vector` turned by the unit quaternion `quat`."""
    x, y, z = jnp.unstack(vector, axis=-1)
    return jnp.stack([a * x + b * y + c * z for a, b, c in _rows(quat)], axis=-1)


def to_matrix(quat: jax.Array) -> jax.Array:
    """Return the rotation matrices of unit quaternions."""
    return jnp.stack(sum(_rows(quat), ()), axis=-1).reshape(*quat.shape[:-1], 3, 3)


def _rows(quat: jax.Array) -> tuple[tuple[jax.Array, ...], ...]:
    w, x, y, z = jnp.unstack(quat, axis=-1)
    return (
        (1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)),
        (2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)),
        (2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)),
    )


def from_rotation_vector(vector: jax.Array) -> jax.Array:
    """Return the quaternion that rotates about `vector` by its length in radians."""
    half_angle = jnp.linalg.norm(vector, axis=-1, keepdims=True) / 2
    return jnp.concatenate([jnp.cos(half_angle), jnp.sinc(half_angle / jnp.pi) * vector / 2], -1)


def to_rodrigues(quat: jax.Array) -> jax.Array:
    """Return four times the modified Rodrigues parameters of the unit quaternion `quat`.

    For a small turn that is its rotation vector, and unlike that it is smooth at zero.
    """
    return 4 * quat[..., 1:] / jnp.maximum(1 + quat[..., :1], 1e-6)


def from_rodrigues(vector: jax.Array) -> jax.Array:
    """Return the unit quaternion for which `to_rodrigues` gives `vector`."""
    squared = jnp.square(vector / 4).sum(axis=-1, keepdims=True)
    return jnp.concatenate([1 - squared, vector / 2], axis=-1) / (1 + squared)


def angle_between(a: jax.Array, b: jax.Array) -> jax.Array:
    """Return the angle between the quaternions `a` and `b`, as Gymnasium-Robotics measures it.

    It lies in [0, 2π], and the two signs of one rotation's quaternion are 2π apart.
    """
    relative = multiply(a, conjugate(b))
    return 2 * jnp.arctan2(jnp.linalg.norm(relative[..., 1:], axis=-1), relative[..., 0])


def from_euler(euler: jax.Array) -> jax.Array:
    """Return the quaternion of `euler`, angles in radians about the rotating x, y and z axes."""
    x, y, z = (from_rotation_vector(euler * axis) for axis in jnp.eye(3))
    return multiply(multiply(x, y), z)


def to_euler(quat: jax.Array) -> jax.Array:
    """Return the Euler angles of `quat`, in radians about the rotating x, y and z axes."""
    w, x, y, z = jnp.unstack(quat, axis=-1)
    # Entries of the rotation matrix, scaled by the quaternion's squared norm.
    m00, m01, m02 = w * w + x * x - y * y - z * z, 2 * (x * y - w * z), 2 * (x * z + w * y)
    m12, m22 = 2 * (y * z - w * x), w * w - x * x - y * y + z * z
    m10, m11 = 2 * (x * y + w * z), w * w - x * x + y * y - z * z
    cos_y = jnp.hypot(m12, m22)
    locked = cos_y < 1e-6  # Only x + z is defined there, and it all goes to z.
    return jnp.stack(
        [
            jnp.where(locked, 0.0, -jnp.arctan2(m12, m22)),
            jnp.arctan2(m02, cos_y),
            jnp.where(locked, jnp.arctan2(m10, m11), -jnp.arctan2(m01, m00)),
        ],
        axis=-1,
    )
