"""MJX's Warp implementation, which collides every shape that C MuJoCo does."""

import copy
import tempfile
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import warp
from mujoco import mjx
from mujoco.mjx.third_party.mujoco_warp import DeterminismType, OverflowType

from acdc_envs.errors import SimulationError
from acdc_envs.physics import support
from acdc_envs.physics.base import EVOLVING, INPUTS, Limits, Parameters, Physics, Sim
from acdc_envs.physics.derived import VariedFields
from acdc_envs.physics.flat import on_flat_axis

warp.config.log_level = warp.LOG_WARNING
try:
    warp.init()
except OSError:  # Its cache folder cannot be made, so the kernels last only for this process.
    _kernels = tempfile.TemporaryDirectory(prefix="acdc-")
    warp.config.kernel_cache_dir = _kernels.name
    warp.init()

# Reaching the solver's iteration limits sets other bits, and is no fault.
_CONTACT_BITS = int(OverflowType.BROADPHASE | OverflowType.NARROWPHASE | OverflowType.CCD)
# No setting of ours makes room for these, so Warp may print its own advice.
_PRINTED_BITS = int(OverflowType.HFIELD | OverflowType.EPA_HORIZON)
_CONSTRAINT_BITS = int(OverflowType.NEFC | OverflowType.NJMAX_NNZ)


class WarpPhysics(Physics):
    """The backend that simulates with MJX's Warp implementation, and counts buffer overflows."""

    def __init__(
        self, model: mujoco.MjModel, substeps: int, limits: Limits, parameters: Parameters = None
    ) -> None:
        super().__init__(model, substeps, limits, parameters)
        support.require("warp", [*support.on_device(model), *support.varied(self.variation)])
        self._varied = self.variation and VariedFields(self.variation)
        # On Warp this flag only chooses the box-box collider that C MuJoCo always uses.
        flagged = copy.copy(model)
        flagged.opt.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_NATIVECCD)
        try:
            warp_model = mjx.put_model(flagged, impl="warp")
        except NotImplementedError as error:
            support.require("warp", [str(error).rstrip(".")])
        # Velocity sensors set bits beyond 32, and JAX refuses a Python int that large.
        masks = {
            f"_impl.{name}": np.int64(getattr(warp_model._impl, name))
            for name in ("sensor_plain_types", "sensor_maybe_plain_types")
        }
        ordered = DeterminismType.ALL if limits.deterministic else DeterminismType.NONE
        options = {
            "opt._impl.warn_overflow": _PRINTED_BITS,
            "opt._impl.deterministic": int(ordered),
        }
        self._model = warp_model.tree_replace(options | masks)
        self._forward = on_flat_axis(lambda sims: self._simulate(sims, 0))
        self._advance = on_flat_axis(lambda sims: self._simulate(sims, substeps))

    def forward(self, sim: Sim) -> Sim:
        return self._forward(sim) if self.model.nsensor else sim

    def advance(self, sim: Sim) -> Sim:
        return self._advance(sim)

    def raise_on_faults(self, faults: Mapping[str, float]) -> None:
        for fault, name, room in (
            ("contact_overflows", "contact_slots", self.limits.slots_for(self.model)),
            ("constraint_overflows", "constraint_rows", self.limits.constraint_rows),
        ):
            if faults[fault]:
                raise SimulationError(
                    f"warp ran out of room ({faults[fault]:.0f} {fault}): raise {name} above {room}"
                )

    def _model_of(self, sim: Sim) -> mjx.Model:
        fields = self._varied(sim.factors) if self._varied else {}
        shaped = {k: one.reshape(getattr(self._model, k).shape) for k, one in fields.items()}
        return self._model.replace(**shaped)

    def _simulate(self, sims: Sim, substeps: int) -> Sim:
        # All episodes share one contact buffer, so its size follows the batch's.
        with jax.core.eval_context():
            blank = mjx.make_data(
                self.model,
                impl="warp",
                naconmax=len(sims.qpos) * self.limits.slots_for(self.model),
                njmax=self.limits.constraint_rows,
            )

        def simulate(sim: Sim) -> Sim:
            model = self._model_of(sim)
            data = blank.replace(**{name: getattr(sim, name) for name in INPUTS})
            data = jax.lax.fori_loop(0, substeps, lambda _, data: mjx.step(model, data), data)
            sim = sim._replace(**{name: getattr(data, name) for name in EVOLVING})
            readings = data.sensordata
            if self.model.nsensor:
                data = mjx.forward(model, data)
            # As `mj_step` leaves them, forces and accelerations are those of the last physics step.
            is_late = self.model.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC)
            is_kept = np.repeat(is_late & (substeps > 0), self.model.sensor_dim)
            readings = jnp.where(is_kept, readings, data.sensordata)
            bits = jnp.squeeze(data._impl.overflow)  # Each substep ORs its own into these.
            faults = sim.faults._replace(
                contact_overflows=sim.faults.contact_overflows + (bits & _CONTACT_BITS > 0),
                constraint_overflows=sim.faults.constraint_overflows
                + (bits & _CONSTRAINT_BITS > 0),
            )
            return sim._replace(sensordata=readings, faults=faults)

        return jax.vmap(simulate)(sims)
