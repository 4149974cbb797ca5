"""C MuJoCo on a thread pool, called from compiled code."""

import functools
import threading
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from acdc_envs.devices import usable_cores
from acdc_envs.physics.base import EVOLVING, INPUTS, Limits, Physics, Sim
from acdc_envs.physics.host_call import host_function

_OUTPUTS = (*EVOLVING, "sensordata")
_BLOW_UPS = [
    int(mujoco.mjtWarning.mjWARN_BADQPOS),
    int(mujoco.mjtWarning.mjWARN_BADQVEL),
    int(mujoco.mjtWarning.mjWARN_BADQACC),
    int(mujoco.mjtWarning.mjWARN_BADCTRL),
]


class NativePhysics(Physics):
    """The backend that simulates with C MuJoCo on the host's threads.

    The whole state goes into and comes out of one host call for each step, so that call is pure.
    """

    def __init__(self, model: mujoco.MjModel, substeps: int, limits: Limits) -> None:
        super().__init__(model, substeps, limits)
        self._batches: dict[int, Batch] = {}
        self._lock = threading.Lock()
        self.seconds_stepping = 0.0  # Inside MuJoCo, for the benchmark.
        self._sizes = model.nq, model.nv, model.na, model.nv, model.nsensordata  # Of `_OUTPUTS`.
        self._forward, self._advance = (
            host_function(functools.partial(self._simulate, substeps=count), sum(self._sizes))
            for count in (0, substeps)
        )

    def forward(self, sim: Sim) -> Sim:
        return self._call(self._forward, sim) if self.model.nsensor else sim

    def advance(self, sim: Sim) -> Sim:
        return self._call(self._advance, sim)

    def _call(self, on_host: Callable[[jax.Array], jax.Array], sim: Sim) -> Sim:
        # One array each way: a call pays for every argument.
        packed = jnp.concatenate([getattr(sim, name).ravel() for name in INPUTS], dtype=jnp.float32)
        parts = jnp.split(on_host(packed), np.cumsum(self._sizes)[:-1])
        outputs: dict = dict(zip(_OUTPUTS, parts, strict=True))
        return sim._replace(**outputs)

    def _simulate(self, rows: np.ndarray, substeps: int) -> np.ndarray:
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
        return result

    def _batch(self, size: int) -> Batch:
        if size not in self._batches:
            self._batches[size] = Batch(self.model, size, min(size, usable_cores()))
            self._batches[size].bind("sensordata")
        return self._batches[size]
