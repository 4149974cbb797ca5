"""Geometry on complex numbers."""

import jax
import jax.numpy as jnp


def dot(first: jax.Array, second: jax.Array) -> jax.Array:
    """Return the dot product of the plane vectors `first` and `second`."""
    return first.real * second.real + first.imag * second.imag


def cross(first: jax.Array, second: jax.Array) -> jax.Array:
    """Return the scalar cross product of the plane vectors `first` and `second`."""
    return first.real * second.imag - first.imag * second.real


def centre(pose: jax.Array) -> jax.Array:
    """Return the position of `pose`, as a complex number."""
    return jax.lax.complex(pose[..., 0], pose[..., 1])


def turn(pose: jax.Array) -> jax.Array:
    """Return the rotation of `pose`, as a complex number of length 1."""
    return jax.lax.complex(jnp.cos(pose[..., 2]), jnp.sin(pose[..., 2]))


def place(pose: jax.Array, point: jax.Array) -> jax.Array:
    """Return the world position of `point`, which is given in the frame of a part at `pose`."""
    return centre(pose) + turn(pose) * point


def coordinates(point: jax.Array, angle: jax.Array) -> jax.Array:
    """Return the x and y of `point` and then `angle`, stacked along a last axis."""
    return jnp.stack([point.real, point.imag, angle], axis=-1)
