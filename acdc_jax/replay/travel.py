"""Our measure of an episode's diversity: how far it moved the object, and how unusually."""

import chex
import jax
import jax.numpy as jnp

# Of the mean travel along the busiest coordinate. It bounds what a rarely moved one can count for.
_LEAST_SCALE = 0.02
# Above 1, one long or unusual move counts for more than several small ones.
_POWER = 1.5


def travel_so_far(goals: jax.Array, low: jax.Array, high: jax.Array) -> jax.Array:
    """Return, at each step, the distance that `goals` have covered along each coordinate.

    Only moves between `low` and `high` count, so an object that falls off the table earns nothing.
    """
    chex.assert_shape(goals, (None, len(low)))
    goals = goals.clip(low, high)
    return jnp.abs(jnp.diff(goals, axis=0, prepend=goals[:1])).cumsum(axis=0)


def usual_travel(travels: jax.Array, filled: jax.Array) -> jax.Array:
    """Return the scale of each coordinate: its mean in the `filled` rows of `travels`, or more."""
    chex.assert_shape(travels, (len(filled), None))
    mean = travels.sum(axis=0, where=filled[:, None]) / jnp.maximum(filled.sum(), 1)
    return jnp.where(mean.max() > 0, mean + _LEAST_SCALE * mean.max(), 1)


def travel_scale(travels: jax.Array, filled: jax.Array) -> jax.Array:
    """Return a score for each of `travels`, with a mean of 1 over the `filled` rows, or else 0.

    A coordinate counts by how rarely it moves, so the first lifts stand out among many pushes.
    """
    scores = filled * jnp.sum((travels / usual_travel(travels, filled)) ** _POWER, axis=1)
    return scores * filled.sum() / jnp.maximum(scores.sum(), 1e-30)
