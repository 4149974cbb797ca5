"""The performance model: Nadaraya-Watson regression over scored contexts."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.teachers.transport.assignment import squared_distances
from acdc_jax.teachers.transport.records import Records

_BANDWIDTHS_IN_REACH = 3
_FALLBACK_NEIGHBOURS = 10


class Estimate(NamedTuple):
    """The estimated return and appeal (see `Records`) at each of some contexts."""

    score: jax.Array
    appeal: jax.Array


def estimate(records: Records, bandwidth: jax.Array, contexts: jax.Array) -> Estimate:
    """Estimate the return and appeal at each of `contexts`, as kernel averages over `records`.

    It uses the records within three times `bandwidth`, or else the ten nearest. Of those in reach
    only the first count, up to half of all records, so shuffled records are thinned at random.
    """
    distances = jnp.where(records.filled, squared_distances(contexts, records.contexts), jnp.inf)
    near = distances < jnp.square(_BANDWIDTHS_IN_REACH * bandwidth)
    running_count = near @ jnp.tri(records.size).T  # On a CPU, far faster than `cumsum`.
    near &= running_count <= records.filled.sum() // 2
    nearest = -jax.lax.top_k(-distances, min(_FALLBACK_NEIGHBOURS, records.size))[0]
    used = jnp.where(near.any(axis=1, keepdims=True), near, distances <= nearest[:, -1:])
    weights = jax.nn.softmax(-distances / (2 * bandwidth**2), where=used & records.filled)
    return Estimate(weights @ records.scores, weights @ records.appeal)
