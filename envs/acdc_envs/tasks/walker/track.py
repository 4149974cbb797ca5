"""Flat ground at y = 0, with evenly spaced stumps on it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

STUMP_WIDTH = 14 / 30
FINISH = 190 * STUMP_WIDTH
LIDAR_RAYS = 160 / 30 * -1j * np.exp(0.15j * np.arange(10))
_FIRST_STUMP, _END = 20 * STUMP_WIDTH, 200 * STUMP_WIDTH
_MOST_STUMPS = 177
_LEAST_GAP, _LEAST_HEIGHT, _HEIGHT_STD = 0.01, 0.05, 0.1
_STUMPS_IN_SIGHT = 13
_GROUND = 4 * np.array([-1 - 1j, 1 - 1j, 1, -1])
_OUT_OF_REACH = -100j


class Track(NamedTuple):
    """One episode's terrain: the height of each stump, and the gap between stumps."""

    heights: jax.Array  # In metres. Those that the track has no room for are unused.
    gap: jax.Array

    @classmethod
    def draw(cls, key: jax.Array, context: jax.Array) -> "Track":
        """Return a random track for `context`.

        `context` is the stumps' mean height, in stump widths, and then their gap, in metres.
        """
        heights = context[0] + _HEIGHT_STD * jax.random.normal(key, (_MOST_STUMPS,))
        return cls(STUMP_WIDTH * heights.clip(_LEAST_HEIGHT), context[1].clip(_LEAST_GAP))

    def stumps(self, numbers: jax.Array) -> jax.Array:
        """Return the corners of each stump in `numbers`, anticlockwise from the lower left."""
        left = _FIRST_STUMP + numbers * (STUMP_WIDTH + self.gap)
        foot = left + jnp.where((numbers >= 0) & (left < _END), 0, _OUT_OF_REACH)
        rise = 1j * self.heights[numbers][:, None] * np.array([0, 0, 1, 1])
        return foot[:, None] + STUMP_WIDTH * np.array([0, 1, 1, 0]) + rise

    def near(self, x: jax.Array, stumps: int) -> tuple[jax.Array, jax.Array]:
        """Return the ground and the stumps nearest to `x` as boxes, and a lasting number for each.

        `stumps` is how many stumps to return. The ground comes first.
        """
        middle = self._stumps_before(x - STUMP_WIDTH / 2)
        numbers = jnp.ceil(middle - stumps / 2).astype(int) + jnp.arange(stumps)
        return jnp.vstack([x + _GROUND, self.stumps(numbers)]), jnp.append(_MOST_STUMPS, numbers)

    def lidar(self, origin: jax.Array) -> jax.Array:
        """Return the share of each ray from `origin` that lies before the first hit, or 1 if none.

        Every ray must lead down, and none may lead backwards.
        """
        first = jnp.floor(self._stumps_before(origin.real)).astype(int)
        corners = self.stumps(first + jnp.arange(_STUMPS_IN_SIGHT))[:, None] - origin
        across, down = np.maximum(LIDAR_RAYS.real, 1e-9), LIDAR_RAYS.imag
        low, high = corners[..., 0], corners[..., 2]
        enters = jnp.maximum(low.real / across, high.imag / down)
        leaves = jnp.minimum(high.real / across, low.imag / down)
        to_stumps = enters.min(axis=0, where=(enters >= 0) & (enters <= leaves), initial=1)
        return jnp.minimum(to_stumps, jnp.abs(origin.imag / down))

    def _stumps_before(self, x: jax.Array) -> jax.Array:
        return (x - _FIRST_STUMP) / (STUMP_WIDTH + self.gap)
