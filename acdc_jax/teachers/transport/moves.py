"""Moving particles towards a target distribution, by sliced Wasserstein steps."""

import chex
import jax
import jax.numpy as jnp

from acdc_jax.teachers.transport.estimates import Estimate

_PROJECTIONS = 100
CANDIDATES = 100


def sliced_directions(particles: jax.Array, targets: jax.Array, key: jax.Array) -> jax.Array:
    """Return each particle's offset to the target of its own rank, averaged over random lines."""
    chex.assert_equal_shape([particles, targets])
    lines = jax.random.normal(key, (_PROJECTIONS, particles.shape[1]))
    lines /= jnp.linalg.norm(lines, axis=1, keepdims=True)
    own, goals = lines @ particles.T, jnp.sort(lines @ targets.T)
    gaps = jnp.take_along_axis(goals, own.argsort().argsort(), axis=1) - own
    return gaps.T @ lines / _PROJECTIONS


def candidate_offsets(
    directions: jax.Array, is_mastered: jax.Array, radius: jax.Array, key: jax.Array
) -> jax.Array:
    """Return random moves for each particle, with the shape [particles, candidates, dimensions].

    No move is longer than `radius` or than the particle's row of `directions`. All the moves of a
    particle that `is_mastered` lead forwards along that direction.
    """
    chex.assert_equal_shape_prefix([directions, is_mastered], 1)
    lengths = jnp.linalg.norm(directions, axis=1, keepdims=True)
    ahead = (directions / jnp.where(lengths > 0, lengths, 1))[:, None]
    line_key, reach_key = jax.random.split(key)
    lines = jax.random.normal(line_key, (CANDIDATES, directions.shape[1]))
    reach = jax.random.uniform(reach_key, (CANDIDATES, 1)) ** (1 / directions.shape[1])
    in_ball = reach * lines / jnp.linalg.norm(lines, axis=1, keepdims=True)
    offsets = jnp.minimum(radius, lengths)[:, None] * in_ball
    backwards = jnp.minimum(jnp.sum(offsets * ahead, axis=-1, keepdims=True), 0)
    return offsets - 2 * is_mastered[:, None, None] * backwards * ahead


def best_candidate(
    candidates: jax.Array, aim: jax.Array, estimates: Estimate, threshold: float
) -> jax.Array:
    """Return, of one particle's `candidates`, the cheapest that is estimated above `threshold`.

    The cost is the squared distance to `aim`, less the appeal. If none is above the threshold δ,
    the result is the candidate with the highest estimated return.
    """
    chex.assert_shape(candidates, (len(estimates.score), len(aim)))
    costs = jnp.sum(jnp.square(candidates - aim), axis=1) - estimates.appeal
    feasible = estimates.score > threshold
    cheapest = jnp.where(feasible, costs, jnp.inf).argmin()
    return candidates[jnp.where(feasible.any(), cheapest, estimates.score.argmax())]
