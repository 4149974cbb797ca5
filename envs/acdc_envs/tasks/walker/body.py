"""The walker: a hull, then the thigh and shin of each leg. Joints go hip, knee, hip, knee."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.tasks.walker.plane import centre, coordinates, turn

_PIXEL = 1 / 30
_LEG = 34 * _PIXEL
_SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
_OUTLINES = [
    _PIXEL * np.array([-30 - 8j, 34 - 8j, 34 + 1j, 6 + 9j, -30 + 9j]),
    *(width * _PIXEL * _SQUARE.real + 1j * _LEG * _SQUARE.imag for width in (8, 6.4, 8, 6.4)),
]
_DENSITIES = (5, 1, 1, 1, 1)
_PARENTS = (0, 1, 0, 3)

LOWEST_ANGLES = np.array([-0.8, -1.6, -0.8, -1.6])
HIGHEST_ANGLES = np.array([1.1, -0.1, 1.1, -0.1])
# A hip's angle counts from the tilt with which its leg was made.
_ZERO_ANGLES = np.array([-0.05, 0, 0.05, 0])
MOTOR_SPEEDS = np.array([4.0, 6, 4, 6])
MOTOR_TORQUE = 80.0


def _mass_properties(outline: np.ndarray, density: float) -> tuple[float, complex, float]:
    """A polygon's mass, its centre of mass, and its inertia about that."""
    a, b = outline, np.roll(outline, -1)
    masses = density * (a.conj() * b).imag / 2
    middle = np.average((a + b) / 3, weights=masses)
    about_origin = masses @ (a * a.conj() + a * b.conj() + b * b.conj()).real / 6
    return masses.sum(), middle, about_origin - masses.sum() * abs(middle) ** 2


_MASSES, _CENTRES, _INERTIAS = map(
    np.array, zip(*map(_mass_properties, _OUTLINES, _DENSITIES), strict=True)
)
# What resists each coordinate of a velocity.
INERTIA: Any = np.stack([_MASSES, _MASSES, _INERTIAS], axis=1)
# Anticlockwise, about each centre of mass.
HULL: Any = _OUTLINES[0] - _CENTRES[0]
SEGMENTS: Any = np.array(_OUTLINES[1:])
HULL_ORIGIN = -_CENTRES[0]


def _chains() -> tuple[np.ndarray, Any]:
    """From the hull's centre, part b's lies at Σₖ links[b, k]·turn[k]. And each joint's row."""
    links, hinges = np.zeros((5, 5), complex), np.zeros((4, 5, 3))
    for child, parent in enumerate(_PARENTS, start=1):
        links[child] = links[parent]
        links[child, parent] += -0.5j * _LEG if parent else HULL_ORIGIN - 8j * _PIXEL
        links[child, child] = -0.5j * _LEG
        hinges[child - 1, [parent, child], 2] = -1, 1
    return links, hinges


_LINKS, HINGES = _chains()


def joint_speeds(velocity: jax.Array) -> jax.Array:
    """Return the angular speeds of the four joints, given the `velocity` of the five parts."""
    return velocity[1:, 2] - velocity[_PARENTS, 2]


def joint_angles(pose: jax.Array) -> jax.Array:
    """Return the angles of the four joints in radians, given the `pose` of the five parts."""
    return joint_speeds(pose) - _ZERO_ANGLES


def assembled(pose: jax.Array) -> jax.Array:
    """Return `pose` with the gap in every joint closed, keeping the hull and all angles."""
    return coordinates(centre(pose[0]) + jnp.sum(_LINKS * turn(pose), axis=1), pose[:, 2])


def mobility(pose: jax.Array) -> jax.Array:
    """Return the 15×15 matrix that maps impulses to velocities at `pose`, when the joints hold."""
    swings = coordinates(1j * _LINKS * turn(pose), jnp.eye(5)).transpose(0, 2, 1)
    slides = np.broadcast_to(np.eye(3, 2), (5, 3, 2))
    freedoms = jnp.concatenate([slides, swings], axis=2).reshape(15, 7)
    return freedoms @ _solve(freedoms.T * INERTIA.ravel() @ freedoms, freedoms.T)


def _solve(matrix: jax.Array, sides: jax.Array) -> jax.Array:
    """By Gauss-Jordan, which, unlike LAPACK, takes all walkers at once. Masses need no pivots."""

    def eliminate(index: jax.Array, rows: jax.Array) -> jax.Array:
        pivot = rows[index] / rows[index, index]
        return rows - jnp.outer(rows[:, index] - (jnp.arange(size) == index), pivot)

    size = len(matrix)
    return jax.lax.fori_loop(0, size, eliminate, jnp.hstack([matrix, sides]))[:, size:]
