"""Geometry on complex numbers."""

import jax
import jax.numpy as jnp


def dot(first: jax.Array, second: jax.Array) -> jax.Array:
    return first.real * second.real + first.imag * second.imag


def cross(first: jax.Array, second: jax.Array) -> jax.Array:
    return first.real * second.imag - first.imag * second.real


def centre(pose: jax.Array) -> jax.Array:
    return jax.lax.complex(pose[..., 0], pose[..., 1])


def turn(pose: jax.Array) -> jax.Array:
    return jax.lax.complex(jnp.cos(pose[..., 2]), jnp.sin(pose[..., 2]))


def place(pose: jax.Array, point: jax.Array) -> jax.Array:
    """A point of a part, in the world."""
    return centre(pose) + turn(pose) * point


def coordinates(point: jax.Array, angle: jax.Array) -> jax.Array:
    return jnp.stack([point.real, point.imag, angle], axis=-1)
