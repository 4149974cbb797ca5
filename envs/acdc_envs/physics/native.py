"""C MuJoCo on a thread pool, called from compiled code."""

import functools
import os
import threading
import time

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from acdc_envs.physics.base import EVOLVING, INPUTS, Limits, Physics, Sim

_OUTPUTS = (*EVOLVING, "sensordata")
_BLOW_UPS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
    int(mujoco.mjtWarning.mjWARN_BADCTRL),
]


def usable_cores() -> int:
    """Return how many cores this process may run on, which a scheduler may have limited."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class NativePhysics(Physics):
    """The backend that simulates with C MuJoCo on the host's threads.

    The whole state goes into and comes out of one host call for each step, so the callback is pure.
    """

    def __init__(self, model: mujoco.MjModel, substeps: int, limits: Limits) -> None:
        super().__init__(model, substeps, limits)
        self._batches: dict[int, Batch] = {}
        self._lock = threading.Lock()
        self.seconds_stepping = 0.0  # Inside MuJoCo, for the benchmark.

    def forward(self, sim: Sim) -> Sim:
        return self._call(sim, substeps=0) if self.model.nsensor else sim

    def advance(self, sim: Sim) -> Sim:
        return self._call(sim, self.substeps)

    def _call(self, sim: Sim, substeps: int) -> Sim:
        # One array each way: a callback pays for every argument.
        sizes = [getattr(sim, name).size for name in _OUTPUTS]
        row = jax.pure_callback(
            functools.partial(self._simulate, substeps=substeps),
            jax.ShapeDtypeStruct((sum(sizes),), jnp.float32),
            jnp.concatenate([getattr(sim, name).ravel() for name in INPUTS]),
            vmap_method="broadcast_all",
        )
        outputs: dict = dict(zip(_OUTPUTS, jnp.split(row, np.cumsum(sizes)[:-1]), strict=True))
        return sim._replace(**outputs)

    def _simulate(self, packed: jax.Array, substeps: int) -> np.ndarray:
        rows = np.asarray(packed).reshape(-1, packed.shape[-1])
        # A diverged run's episodes are skipped, or MuJoCo would print a warning for every step.
        finite = np.isfinite(rows).all(axis=1)
        with self._lock:
            batch = self._batch(len(rows))
            column = 0
            for name in INPUTS:
                field = batch.bind(name)
                field[:] = rows[:, column : column + field[0].size].reshape(field.shape)
                column += field[0].size
            batch.warning[:] = 0
            stage = mujoco.mjtStage.mjSTAGE_VEL if self.model.nsensor else 0
            started = time.perf_counter()
            try:
                if substeps:
                    batch.step(finite, nstep=substeps, stage=stage)
                    self.seconds_stepping += time.perf_counter() - started
                else:
                    batch.forward(finite, stage=stage)
            except SimulationError as error:  # The others ran to their end.
                finite[error.ids] = False
            result = np.concatenate([batch.bind(name) for name in _OUTPUTS], 1, dtype=np.float32)
            # MuJoCo restarts a simulation that blew up, which would pass for a real transition.
            result[~finite | batch.warning[:, _BLOW_UPS, 1].any(axis=1)] = np.nan
        return result.reshape(*packed.shape[:-1], -1)

    def _batch(self, size: int) -> Batch:
        if size not in self._batches:
            self._batches[size] = Batch(self.model, size, min(size, usable_cores()))
            self._batches[size].bind("sensordata")
        return self._batches[size]
