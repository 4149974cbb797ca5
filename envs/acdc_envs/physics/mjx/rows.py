"""Constraint rows, in two forms that are far smaller than the Jacobian J that they stand for.

A row's error is its acceleration minus its reference, and its force is
f = clip(−D·error, lowest, highest).
"""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

_SIDES = np.array([[1], [-1]], np.float32)


class Springs(NamedTuple):
    """How soft some rows are. Their reference acceleration is lift − damping · velocity."""

    stiffness: jax.Array  # MuJoCo's D.
    damping: jax.Array
    lift: jax.Array


@dataclasses.dataclass(frozen=True)
class Rows(abc.ABC):
    """Some constraint rows, which are made from vectors called directions.

    `springs` and `bounds` have an entry for each direction. A bound limits the size of a force. It
    is infinite for an equality, and 0 stands for a force that only pushes.
    """

    directions: jax.Array
    springs: Springs
    bounds: np.ndarray

    @abc.abstractmethod
    def along(self, motion: jax.Array) -> jax.Array:
        """Return the part of the joints' `motion` along each direction."""

    @abc.abstractmethod
    def joint_force(self, force: jax.Array) -> jax.Array:
        """Return Jᵀ·f, where f is the `force` of each row."""

    @abc.abstractmethod
    def gram(self, weights: jax.Array) -> jax.Array:
        """Return Jᵀ·W·J, where the diagonal matrix W holds the `weights` of the rows."""

    def for_rows(self, along: jax.Array) -> jax.Array:
        """Return each row's part of a motion, given its parts `along` the directions."""
        return along

    def error(self, acceleration: jax.Array, velocity: jax.Array) -> jax.Array:
        """Return the error along each direction, for the joints' `acceleration` and `velocity`."""
        _, damping, lift = self.springs
        return self.along(acceleration) + damping * self.along(velocity) - lift

    def force(self, error: jax.Array) -> jax.Array:
        """Return each row's force, given the `error` along each direction."""
        return jnp.clip(-self.springs.stiffness * self.for_rows(error), *self._range)

    def weights(self, force: jax.Array) -> jax.Array:
        """Return the stiffness of each row whose `force` is within its bounds, and else zero."""
        lowest, highest = self._range
        return jnp.where((lowest < force) & (force < highest), self.springs.stiffness, 0)

    @property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        return -self.bounds, np.where(self.bounds, self.bounds, np.inf)


class JointRows(Rows):
    """One row for each degree of freedom, which acts on that alone. A direction is 1 or -1."""

    def along(self, motion: jax.Array) -> jax.Array:
        return self.directions * motion

    def joint_force(self, force: jax.Array) -> jax.Array:
        return self.directions * force

    def gram(self, weights: jax.Array) -> jax.Array:
        return jnp.eye(len(weights)) * weights


@dataclasses.dataclass(frozen=True)
class DenseRows(Rows):
    """The rows of contacts, and any others that act on several degrees of freedom.

    The directions are the normal of each of the `slots`, its first axis of friction, its second,
    and so on for all `axes`, and then those of the other constraints. An axis gives two edges of a
    friction pyramid: the normal plus that axis, and the normal minus it. So rows come in arrays of
    shape (2, directions). Any other direction gives one row, and its second never has a force.
    """

    slots: int = 0
    axes: int = 0

    def along(self, motion: jax.Array) -> jax.Array:
        return self.directions @ motion

    def error(self, acceleration: jax.Array, velocity: jax.Array) -> jax.Array:
        _, damping, lift = self.springs  # This form reads the directions once, and not twice.
        return (self.directions * (acceleration + damping[:, None] * velocity)).sum(1) - lift

    def for_rows(self, along: jax.Array) -> jax.Array:
        normals = jnp.tile(along[: self.slots], self.axes)
        return jnp.pad(normals, (self.slots, len(along) - self._of_axes.stop)) + _SIDES * along

    def joint_force(self, force: jax.Array) -> jax.Array:
        plus, minus = force
        return (plus - minus + self._onto_normals(plus + minus)) @ self.directions

    def gram(self, weights: jax.Array) -> jax.Array:
        # An axis t has the weight D on one of its edges, which adds D·(n ± t)², or on both, which
        # adds 2·D·t² + 2·D·n². So each direction adds one square.
        plus, minus = weights
        scale = jnp.sqrt(plus + minus + self._onto_normals(2 * jnp.minimum(plus, minus)))
        lean = jnp.sign(plus - minus) * self._is_axis
        normals = self.directions[np.arange(len(lean)) % (self.slots or 1)]
        roots = scale[:, None] * (self.directions + lean[:, None] * normals)
        return jnp.einsum("ri,rj->ij", roots, roots)

    @property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        lowest, highest = super()._range
        second = np.where(self._is_axis, np.inf, 0)
        return np.stack([lowest, np.zeros(len(lowest))]), np.stack([highest, second])

    @property
    def _of_axes(self) -> slice:
        return slice(self.slots, self.slots * (1 + self.axes))

    @property
    def _is_axis(self) -> np.ndarray:
        index = np.arange(len(self.bounds))
        return np.isin(index, index[self._of_axes])

    def _onto_normals(self, values: jax.Array) -> jax.Array:
        """The sum of the `values` of each slot's axes, in its normal's place."""
        total = sum(values[self._of_axes].reshape(self.axes, self.slots), jnp.zeros(self.slots))
        return jnp.pad(total, (0, len(values) - self.slots))
