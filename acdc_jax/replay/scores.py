"""ACDC's trajectory scores and their weighting: Eq. 4 to 10."""

import chex
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

# Under `rank` scaling, diversities below this are the jitter of an object at rest, and tie.
_STILL = 1e-8


def sliding_windows(goals: jax.Array, window: int) -> jax.Array:
    """Return every run of `window` consecutive `goals`, as [runs, window, goal_size] (Eq. 4)."""
    chex.assert_rank(goals, 2)
    return goals[jnp.arange(len(goals) - window + 1)[:, None] + jnp.arange(window)]


def window_determinant(goals: jax.Array) -> jax.Array:
    """Return the determinant of the Gram matrix of the L2-normalised rows of `goals` (Eq. 5).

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
    """Return how varied the achieved goals of one trajectory are, as an unscaled scalar (Eq. 6).

    `achieved_goals` has the shape [steps, goal_size]. The score sums, over every run of `window`
    consecutive goals, the determinant of the Gram matrix of those goals at unit length (Eq. 5). It
    is zero if `window` exceeds `steps` or `goal_size`.
    """
    goals = jnp.asarray(achieved_goals, float)
    chex.assert_rank(goals, 2)
    chex.assert_scalar_positive(window)
    if window > min(goals.shape):  # More rows than dimensions span no volume.
        return jnp.zeros(())
    return jnp.sum(jax.vmap(window_determinant)(sliding_windows(goals, window)))


def min_max_scale(scores: jax.Array, filled: jax.Array) -> jax.Array:
    """Scale the `filled` entries of `scores` to [0, 1] by their extremes, as after Eq. 6.

    The other entries become zero, and so do all if the scores are equal.
    """
    chex.assert_equal_shape([scores, filled])
    lowest = jnp.min(scores, where=filled, initial=jnp.inf)
    spread = jnp.max(scores, where=filled, initial=-jnp.inf) - lowest
    return jnp.where(filled & (spread > 0), (scores - lowest) / spread, 0)


def rank_scale(scores: jax.Array, filled: jax.Array) -> jax.Array:
    """Return, for each `filled` entry of `scores`, the share of the others that are below it.

    This is our alternative to `min_max_scale`, whose scale outliers set.
    """
    chex.assert_equal_shape([scores, filled])
    scores = jnp.where(filled, jnp.where(scores < _STILL, 0, scores), jnp.inf)
    lower = jnp.searchsorted(jnp.sort(scores), scores, side="left")
    return jnp.where(filled, lower / jnp.maximum(jnp.sum(filled) - 1, 1), 0)


def quality_score(
    final_goal: ArrayLike, desired_goal: ArrayLike, sigma: ArrayLike = 0.2
) -> jax.Array:
    """Return how near one trajectory ended to its goal, as a scalar from 0 to 1 (Eq. 7).

    `final_goal` is the last achieved goal, and both goals have the shape [goal_size]. At a distance
    d between them, the score is exp(−d² / 2σ²), where σ is `sigma`.
    """
    final, desired = jnp.asarray(final_goal, float), jnp.asarray(desired_goal, float)
    chex.assert_rank(final, 1)
    chex.assert_equal_shape([final, desired])
    return jnp.exp(-jnp.sum(jnp.square(final - desired)) / (2 * jnp.square(sigma)))


def combined_score(diversity: jax.Array, quality: jax.Array, weight: jax.Array) -> jax.Array:
    """Return each episode's combined score F, which is `diversity + weight * quality` (Eq. 8)."""
    chex.assert_equal_shape([diversity, quality])
    chex.assert_rank(weight, 0)
    return diversity + weight * quality


def quality_weight(
    initial: ArrayLike, eta: jax.Array, cycles: ArrayLike, limit: ArrayLike
) -> jax.Array:
    """Return λ, the weight of quality: `initial`, grown at the rate `eta` for `cycles` (Eq. 9).

    It is computed in logarithms and held at `limit`, so it cannot overflow.
    """
    chex.assert_rank(eta, 0)
    return jnp.exp(jnp.minimum(jnp.log(initial) + cycles * jnp.log1p(eta), jnp.log(limit)))


def growth_rate(
    success_rate: jax.Array,
    base: float,
    thresholds: tuple[float, float],
    factors: tuple[float, float, float],
) -> jax.Array:
    """Return the target of λ's growth rate η (Eq. 10): `base` times one of three `factors`.

    They apply in turn while the agent is struggling, learning and mastering, which is when
    `success_rate` lies below, between and above the two `thresholds`.
    """
    chex.assert_rank(success_rate, 0)
    (low, high), (struggling, learning, mastering) = thresholds, factors
    return base * jnp.select(
        [success_rate < low, success_rate > high], [struggling, mastering], learning
    )


def smooth_growth_rate(previous: jax.Array, target: jax.Array, smoothing: float) -> jax.Array:
    """Return η moved from `previous` to `target` by the share `smoothing` (Algorithm 1, line 6)."""
    chex.assert_equal_shape([previous, target])
    return smoothing * target + (1 - smoothing) * previous
