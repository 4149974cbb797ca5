"""ACDC's contrastive sets and losses: Eq. 11, 12 and 15 to 17."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike


class Encodings(NamedTuple):
    """A set of encodings [rows, size], in which only the rows marked `present` count."""

    values: jax.Array
    present: jax.Array

    @property
    def directions(self) -> jax.Array:
        """The encodings scaled to unit length, with the shape [rows, size]."""
        return self.values / self.norms[:, None]

    @property
    def mean_norm(self) -> jax.Array:
        """The mean L2 norm of the encodings that are present."""
        return self.mean(self.norms)

    def mean(self, per_row: jax.Array) -> jax.Array:
        """Return the mean of `per_row` over the rows that are present, or 0 if none is."""
        return jnp.sum(per_row, where=self.present) / jnp.maximum(jnp.sum(self.present), 1)

    @property
    def norms(self) -> jax.Array:
        """The L2 norm of each encoding."""
        return optax.safe_norm(self.values, 1e-12, axis=-1)


def top_set(
    ranking: jax.Array, size: jax.Array, fraction: float, limit: int, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the positive set (Eq. 11): the best `fraction` of the first `size` in `ranking`.

    `ranking` lists slots, the best first. The result is `limit` slots, and a mask of those that
    count. A set of more than `limit` members is sampled.
    """
    ranks, present = _sample_ranks(size, fraction, limit, key)
    return ranking[ranks], present


def bottom_set(
    ranking: jax.Array, size: jax.Array, fraction: float, limit: int, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Return the negative set (Eq. 12): the worst `fraction`, in the form that `top_set` gives."""
    ranks, present = _sample_ranks(size, fraction, limit, key)
    return ranking[jnp.maximum(size - 1 - ranks, 0)], present


def _sample_ranks(
    size: jax.Array, fraction: float, limit: int, key: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Every rank below the cut-off or, beyond `limit`, that many: distinct and equally likely."""
    chex.assert_rank(size, 0)
    members = jnp.floor(fraction * size * (1 + 2e-7)).astype(jnp.int32)  # 0.3 × 10 must give 3.
    index, offset = jnp.arange(limit), jax.random.randint(key, (), 0, members)
    # (index × members + offset) // limit, without overflowing.
    spaced = index * (members // limit) + (index * (members % limit) + offset) // limit
    present = index < members
    return jnp.where(members > limit, spaced, index * present), present


def self_anchored_loss(
    positives: Encodings, negatives: Encodings, temperature: ArrayLike
) -> jax.Array:
    """Return the contrastive term (Eq. 16), in which each of `positives` is its own anchor.

    With the anchor's own term divided out, each row is log(1 + Σ over the other encodings).
    """
    chex.assert_rank([positives.values, negatives.values], 2)
    chex.assert_equal_shape_suffix([positives.values, negatives.values], 1)
    everyone = jnp.concatenate([positives.directions, negatives.directions])
    similarity = jnp.matmul(positives.directions, everyone.T, precision="highest")
    is_anchor = jnp.eye(len(similarity), len(everyone), dtype=bool)
    others = jnp.concatenate([positives.present, negatives.present]) & ~is_anchor
    rivals = jnp.sum(jnp.exp((similarity - 1) / temperature), axis=1, where=others)
    return positives.mean(jnp.log1p(rivals))


def norm_loss(positive_norm: jax.Array, negative_norm: jax.Array, margin: ArrayLike) -> jax.Array:
    """Return how far the positives' mean norm is from leading by `margin`, or else 0 (Eq. 17)."""
    chex.assert_rank([positive_norm, negative_norm], 0)
    return jnp.maximum(0, negative_norm - positive_norm + margin)


def fit_loss(encodings: Encodings, combined: jax.Array) -> jax.Array:
    """Return the Huber loss between each norm and half of its episode's `combined` score.

    This term is ours. Eq. 17 only sets two means apart, and leaves the norms within a set free.
    """
    chex.assert_equal_shape([encodings.present, combined])
    return encodings.mean(optax.huber_loss(encodings.norms, combined / 2))


def total_loss(
    positives: Encodings,
    negatives: Encodings,
    temperature: ArrayLike,
    margin: ArrayLike,
    norm_weight: ArrayLike,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Return the encoder's loss (Eq. 15), and its two terms and the sets' mean norms by name."""
    contrast = self_anchored_loss(positives, negatives, temperature)
    hinge = norm_loss(positives.mean_norm, negatives.mean_norm, margin)
    return contrast + norm_weight * hinge, {
        "contrastive_loss": contrast,
        "norm_loss": hinge,
        "positive_norm": positives.mean_norm,
        "negative_norm": negatives.mean_norm,
    }


def contrastive_loss(
    positives: ArrayLike,
    negatives: ArrayLike,
    temperature: ArrayLike = 0.1,
    margin: ArrayLike = 0.5,
    norm_weight: ArrayLike = 0.5,
) -> jax.Array:
    """Return the scalar loss of ACDC's encoder (Eq. 15) for two sets of encodings.

    `positives` and `negatives` encode the best and the worst trajectories, and each has the shape
    [rows, size]. The loss is the contrastive term at `temperature` (Eq. 16), plus `norm_weight`
    times a hinge that asks the positives' mean norm to exceed the negatives' by `margin` (Eq. 17).
    """
    sets = (jnp.asarray(rows, float) for rows in (positives, negatives))
    top, bottom = (Encodings(rows, jnp.ones(len(rows), bool)) for rows in sets)
    return total_loss(top, bottom, temperature, margin, norm_weight)[0]
