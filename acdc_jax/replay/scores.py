"""ACDC's trajectory scores and their weighting: Eq. 4 to 10."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

# Under `rank` scaling, diversities below this are the jitter of an object at rest, and tie.
_STILL = 1e-8


def sliding_windows(goals: jax.Array, window: int) -> jax.Array:
    """Eq. 4: every run of `window` consecutive goals."""
    chex.assert_rank(goals, 2)
    return goals[jnp.arange(len(goals) - window + 1)[:, None] + jnp.arange(window)]


def window_determinant(goals: jax.Array) -> jax.Array:
    """Eq. 5: the determinant of the Gram matrix of the L2-normalised rows.

    That matrix is almost all ones, so float32 cannot take its determinant. Subtracting rows from
    one another leaves the volume they span unchanged and is exact for near rows, and the volume is
    the product of what Gram-Schmidt leaves of each. No matrix product is used, so none is TF32.
    """
    chex.assert_rank(goals, 2)
    determinant, differences = jnp.ones(()), goals
    basis: list[jax.Array] = []
    for squared_norm in jnp.sum(jnp.square(goals), axis=1):
        residual, differences = differences[0], jnp.diff(differences, axis=0)
        for unit in basis:
            residual -= jnp.sum(residual * unit) * unit
        height = jnp.sum(jnp.square(residual))
        basis.append(jnp.where(height > 0, residual * jax.lax.rsqrt(height), 0))
        determinant *= jnp.where(squared_norm > 0, height / squared_norm, 0)
    return determinant


def diversity_score(achieved_goals: ArrayLike, window: int = 2) -> jax.Array:
    """Eq. 6: the unscaled sum of Eq. 5 over every window of one trajectory [steps, goal_size]."""
    goals = jnp.asarray(achieved_goals, float)
    chex.assert_rank(goals, 2)
    chex.assert_scalar_positive(window)
    if window > min(goals.shape):  # More rows than dimensions span no volume.
        return jnp.zeros(())
    return jnp.sum(jax.vmap(window_determinant)(sliding_windows(goals, window)))


def min_max_scale(scores: jax.Array, filled: jax.Array) -> jax.Array:
    """The scaling after Eq. 6, over the `filled` entries. Equal scores all become zero."""
    chex.assert_equal_shape([scores, filled])
    lowest = jnp.min(scores, where=filled, initial=jnp.inf)
    spread = jnp.max(scores, where=filled, initial=-jnp.inf) - lowest
    return jnp.where(filled & (spread > 0), (scores - lowest) / spread, 0)


def rank_scale(scores: jax.Array, filled: jax.Array) -> jax.Array:
    """Our alternative to min-max, which outliers set: the share of filled entries below each."""
    chex.assert_equal_shape([scores, filled])
    scores = jnp.where(filled, jnp.where(scores < _STILL, 0, scores), jnp.inf)
    lower = jnp.searchsorted(jnp.sort(scores), scores, side="left")
    return jnp.where(filled, lower / jnp.maximum(jnp.sum(filled) - 1, 1), 0)


def quality_score(
    final_goal: ArrayLike, desired_goal: ArrayLike, sigma: ArrayLike = 0.2
) -> jax.Array:
    """Eq. 7: how near one trajectory ended to its goal, from 0 to 1."""
    final, desired = jnp.asarray(final_goal, float), jnp.asarray(desired_goal, float)
    chex.assert_rank(final, 1)
    chex.assert_equal_shape([final, desired])
    return jnp.exp(-jnp.sum(jnp.square(final - desired)) / (2 * jnp.square(sigma)))


def combined_score(diversity: jax.Array, quality: jax.Array, weight: jax.Array) -> jax.Array:
    """Eq. 8: F."""
    chex.assert_equal_shape([diversity, quality])
    chex.assert_rank(weight, 0)
    return diversity + weight * quality


def quality_weight(
    initial: ArrayLike, eta: jax.Array, cycles: ArrayLike, limit: ArrayLike
) -> jax.Array:
    """Eq. 9: λ. It is taken in logarithms and held at `limit`, so it cannot overflow."""
    chex.assert_rank(eta, 0)
    return jnp.exp(jnp.minimum(jnp.log(initial) + cycles * jnp.log1p(eta), jnp.log(limit)))


def growth_rate(
    success_rate: jax.Array,
    base: float,
    thresholds: tuple[float, float],
    factors: tuple[float, float, float],
) -> jax.Array:
    """Eq. 10: the target of η while struggling, learning and mastering."""
    chex.assert_rank(success_rate, 0)
    (low, high), (struggling, learning, mastering) = thresholds, factors
    return base * jnp.select(
        [success_rate < low, success_rate > high], [struggling, mastering], learning
    )


def smooth_growth_rate(previous: jax.Array, target: jax.Array, smoothing: float) -> jax.Array:
    """Algorithm 1, line 6."""
    chex.assert_equal_shape([previous, target])
    return smoothing * target + (1 - smoothing) * previous
