"""Letting objects come to rest in the hand, on the host. A pool of starts takes seconds."""

import contextlib
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from acdc_envs.machine.cache import cache_folder
from acdc_envs.machine.devices import usable_cores
from acdc_envs.physics.variation import Variation

Settled = tuple[np.ndarray, np.ndarray]


def settle(
    model: mujoco.MjModel,
    qpos: np.ndarray,
    substeps: int,
    variation: Variation | None,
    factors: np.ndarray,
) -> Settled:
    """Return the positions and speeds to which each row of `qpos` leads in a resting hand.

    With a `variation`, each row has its own `factors`. Without one, the result is kept on disk.
    """
    if not variation and (folder := cache_folder("starts")):
        import joblib  # It loads slowly.

        with contextlib.suppress(OSError, ValueError):  # The folder is read-only, or damaged.
            memory = joblib.Memory(folder / mujoco.__version__, compress=1, verbose=0)
            return memory.cache(_simulate)(model, qpos, substeps)
    return _simulate(model, qpos, substeps, variation, factors)


def _simulate(
    model: mujoco.MjModel,
    qpos: np.ndarray,
    substeps: int,
    variation: Variation | None = None,
    factors: Any = None,
) -> Settled:
    """The arguments and this text are the key of a kept result, so nothing else may shape it."""
    batch = Batch(model, len(qpos), usable_cores())
    if variation:
        variation.apply(batch, factors, np.arange(len(qpos)))
    batch.ctrl, batch.qpos = model.actuator_ctrlrange.mean(axis=1), qpos
    batch.step(nstep=substeps)
    return batch.qpos.astype(np.float32), batch.qvel.astype(np.float32)
