"""C MuJoCo on a thread pool, called from compiled code."""

import functools
import threading
import time
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from acdc_envs.machine.devices import usable_cores
from acdc_envs.physics import support
from acdc_envs.physics.base import EVOLVING, INPUTS, Limits, Parameters, Physics, Sim
from acdc_envs.physics.host_call import host_function

_OUTPUTS = (*EVOLVING, "sensordata")
# The rest of MuJoCo's state that a step can change.
_HIDDEN = ("time", "history", "plugin_state", "plastic", "userdata")
# A delay compares times to their last digit, and three float32 numbers hold a float64 exactly.
_PIECES = 3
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

    def __init__(
        self, model: mujoco.MjModel, substeps: int, limits: Limits, parameters: Parameters = None
    ) -> None:
        super().__init__(model, substeps, limits, parameters)
        support.require("native", support.anywhere(model))
        self._batches: dict[int, Batch] = {}
        self._factors: dict[int, np.ndarray] = {}  # Those that each batch's models now have.
        self._lock = threading.Lock()
        self.seconds_stepping = 0.0  # Inside MuJoCo, for the benchmark.
        self._sizes = model.nq, model.nv, model.na, model.nv, model.nsensordata  # Of `_OUTPUTS`.
        hidden = model.nhistory + model.npluginstate + model.nplastic + model.nuserdata
        reads_time = model.nplugin or int(mujoco.mjtSensor.mjSENS_CLOCK) in model.sensor_type
        self._hidden_size = _PIECES * (1 + hidden) if hidden or reads_time else 0
        width = sum(self._sizes) + self._hidden_size
        self._forward, self._advance = (
            host_function(functools.partial(self._simulate, substeps=count), width)
            for count in (0, substeps)
        )
        self.host_names = self._forward.__name__, self._advance.__name__

    def forward(self, sim: Sim) -> Sim:
        return self._call(self._forward, sim) if self.model.nsensor else sim

    def advance(self, sim: Sim) -> Sim:
        return self._call(self._advance, sim)

    def _call(self, on_host: Callable[[jax.Array], jax.Array], sim: Sim) -> Sim:
        # One array each way: a call pays for every argument.
        inputs = [*(getattr(sim, name).ravel() for name in INPUTS), sim.hidden, sim.factors]
        packed = jnp.concatenate(jax.tree.leaves(inputs), dtype=jnp.float32)
        *parts, hidden = jnp.split(on_host(packed), np.cumsum(self._sizes))
        outputs: dict = dict(zip(_OUTPUTS, parts, strict=True))
        return sim._replace(**outputs, hidden=hidden if self._hidden_size else None)

    def _hidden_in(self, data: mujoco.MjData) -> jax.Array | None:
        values = np.concatenate([np.ravel(getattr(data, name)) for name in _HIDDEN])
        return jnp.asarray(_in_pieces(values)) if self._hidden_size else None

    def _simulate(self, rows: np.ndarray, substeps: int) -> np.ndarray:
        # A diverged run's episodes are skipped, or MuJoCo would print a warning for every step.
        finite = np.isfinite(rows).all(axis=1)
        with self._lock:
            batch = self._batch(len(rows))
            pieces, factors = np.hsplit(_write(batch, INPUTS, rows), [self._hidden_size])
            self._vary(batch, factors, finite)
            if self._hidden_size:
                _write(batch, _HIDDEN, pieces.reshape(len(rows), _PIECES, -1).sum(1, dtype=float))
            batch.warning[:] = 0
            stage = mujoco.mjtStage.mjSTAGE_VEL if self.model.nsensor else 0
            started = time.perf_counter()
            try:
                if substeps:
                    batch.step(finite, nstep=substeps, stage=stage)
                    self.seconds_stepping += time.perf_counter() - started
                else:
                    batch.forward(finite, stage=max(int(stage), self.model.sensor_needstage.max()))
            except SimulationError as error:  # The others ran to their end.
                finite[error.ids] = False
            result = _read(batch, _OUTPUTS, np.float32)
            if self._hidden_size:
                result = np.c_[result, _in_pieces(_read(batch, _HIDDEN, float))]
            # MuJoCo restarts a simulation that blew up, which would pass for a real transition.
            result[~finite | batch.warning[:, _BLOW_UPS, 1].any(axis=1)] = np.nan
        return result

    def _vary(self, batch: Batch, factors: np.ndarray, finite: np.ndarray) -> None:
        """A model's constants are derived again only when its factors change, once an episode."""
        if self.variation:
            held = self._factors.setdefault(batch.nsim, np.full(factors.shape, np.nan))
            if len(ids := np.flatnonzero(finite & (held != factors).any(axis=1))):
                self.variation.apply(batch, factors, ids)
                held[ids] = factors[ids]

    def _batch(self, size: int) -> Batch:
        if size not in self._batches:
            self._batches[size] = Batch(self.model, size, min(size, usable_cores()))
            self._batches[size].bind("sensordata")
        return self._batches[size]


def _write(batch: Batch, names: Sequence[str], rows: np.ndarray) -> np.ndarray:
    """Fill the fields `names` from the first columns of `rows`, and return the other columns."""
    for field in map(batch.bind, names):
        field[:] = rows[:, : field[0].size].reshape(field.shape)
        rows = rows[:, field[0].size :]
    return rows


def _read(batch: Batch, names: Sequence[str], dtype: type) -> np.ndarray:
    fields = [field.reshape(batch.nsim, field[0].size) for field in map(batch.bind, names)]
    return np.concatenate(fields, 1, dtype=dtype)


def _in_pieces(values: np.ndarray) -> np.ndarray:
    pieces = []
    for _ in range(_PIECES):
        pieces.append(values.astype(np.float32))
        values = values - pieces[-1]
    return np.concatenate(pieces, axis=-1)
