"""Learning from mirror images of transitions (Lin et al. 2020)."""

from collections.abc import Sequence

import jax
import numpy as np

from acdc_envs.symmetry import Mirror, Reflection
from acdc_envs.task import Observation
from acdc_jax.core.data import Batch


def mirrored(batch: Batch, mirrors: Sequence[Mirror]) -> Batch:
    """Return `batch` with row i reflected in those `mirrors` that the bits of i choose.

    All the images of a transition are thus equally common.
    """
    for bit, mirror in enumerate(mirrors):
        batch = _in_mirror(batch, mirror, np.arange(len(batch.reward))[:, None] >> bit & 1)
    return batch


def _in_mirror(batch: Batch, mirror: Mirror, chosen: np.ndarray) -> Batch:
    def reflect(rows: jax.Array, reflection: Reflection) -> jax.Array:
        return rows * np.where(chosen, reflection.signs, 1) + chosen * reflection.offsets

    def image(obs: Observation) -> Observation:
        return Observation(*map(reflect, obs, (mirror.observation, mirror.goal, mirror.goal)))

    if batch.future is not None:
        future = reflect(batch.future.swapaxes(0, 1), mirror.goal)
        batch = batch._replace(future=future.swapaxes(0, 1))
    return batch._replace(
        obs=image(batch.obs),
        action=reflect(batch.action, mirror.action),
        next_obs=image(batch.next_obs),
        sequel=batch.sequel and batch.sequel._replace(last_obs=image(batch.sequel.last_obs)),
    )
