"""The success buffer: which episodes it admits, and the anchors that it gives."""

import jax
import jax.numpy as jnp

from acdc_envs.contexts import ContextSpace
from acdc_jax.teachers.transport.assignment import assign, squared_distances
from acdc_jax.teachers.transport.records import Records

_REDRAWS = 10


def median_score(kept: Records) -> jax.Array:
    """Return the median score of `kept`: the upper one of an even number, and -∞ of none."""
    count = kept.filled.sum()
    return jnp.where(count > 0, kept.ranked().scores[count // 2], -jnp.inf)


def admit_while_searching(kept: Records, new: Records) -> tuple[Records, jax.Array]:
    """Replace the worst of `kept` with the `new` records that reach its median score.

    Return the new buffer, and a mask of the `new` records that were admitted.
    """
    admitted = new.scores >= median_score(kept)
    dropped = jnp.minimum(admitted.sum(), kept.filled.sum() // 2 + 1)
    pool = kept.ranked().only(jnp.arange(kept.size) >= dropped).then(new.only(admitted))
    return pool.ranked(best_first=True).take(slice(kept.size)), admitted


def admit_mastered(
    kept: Records, new: Records, threshold: float, targets: jax.Array
) -> tuple[Records, jax.Array]:
    """Return the buffer with `new` records that reach `threshold`, and a mask of those admitted.

    They replace the records of `kept` that are below the threshold δ. Once the buffer is full and
    has none below it, old and new records compete for their places by being near `targets`.
    """
    mastered, below = new.scores >= threshold, kept.filled & (kept.scores < threshold)

    def replace_the_worst() -> tuple[Records, jax.Array]:
        evicted = jnp.minimum(mastered.sum(), below.sum())
        survivors = kept.ranked(best_first=True)
        survivors = survivors.only(jnp.arange(kept.size) < kept.filled.sum() - evicted)
        return new.only(mastered).then(survivors).packed(kept.size), mastered

    def match_the_targets() -> tuple[Records, jax.Array]:
        pool = new.only(mastered).then(kept)
        costs = squared_distances(targets, pool.contexts) - pool.appeal
        chosen = assign(costs, pool.filled)
        return pool.take(chosen), jnp.isin(jnp.arange(new.size), chosen)

    return jax.lax.cond(kept.filled.all() & ~below.any(), match_the_targets, replace_the_worst)


def anchor_sources(kept: Records, searching: jax.Array, key: jax.Array) -> Records:
    """Return `kept.size` records of `kept`, around whose contexts the anchors are scattered.

    While `searching`, they are drawn from the upper half, each by its score's lead over the lower
    half. Afterwards they are all of the records, padded with repeats.
    """
    kept, count, places = kept.ranked(), kept.filled.sum(), jnp.arange(kept.size)
    is_upper = kept.filled & (places >= count // 2)
    lead = jnp.where(is_upper, kept.scores - kept.scores[jnp.maximum(count // 2 - 1, 0)], 0)
    weights = jnp.where(searching, jnp.where(lead.any(), lead, is_upper), kept.filled)
    drawn = jax.random.choice(key, kept.size, (kept.size,), p=weights / weights.sum())
    return kept.take(jnp.where(kept.filled & ~searching, places, drawn))


def scatter(contexts: jax.Array, std: jax.Array, space: ContextSpace, key: jax.Array) -> jax.Array:
    """Return `contexts` plus Gaussian noise of deviation `std`, within the bounds of `space`.

    A context that leaves the bounds is redrawn up to ten times, and then clipped.
    """
    noise = jax.random.normal(key, (1 + _REDRAWS, *contexts.shape)) * (space.extent > 0)
    draws = space.clip(contexts) + std * noise
    inside = (draws == space.clip(draws)).all(axis=-1).at[-1].set(True)
    return space.clip(draws[inside.argmax(axis=0), jnp.arange(len(contexts))])
