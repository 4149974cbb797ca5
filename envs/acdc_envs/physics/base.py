"""The small state that tasks and backends exchange."""

import abc
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from jax.typing import ArrayLike

from acdc_envs.physics.variation import Parameter, Variation, start_factor

Parameters = Mapping[str, Parameter] | None


class Limits(NamedTuple):
    """Bounds on one episode's contacts and solver, for backends that pay for all they allow."""

    contact_slots: int | None = None  # With None, `slots_for` goes by the model's size.
    constraint_rows: int = 256
    # For MJX alone: its slots, if not `contact_slots`; its solver's most iterations, if not the
    # model's; and the steps of each one's line search, of which stiff contacts need several.
    mjx_slots: int | None = None
    iterations: int | None = None
    search_steps: int = 4
    # For Warp alone: whether contacts, constraints and sums keep one order.
    deterministic: bool = False

    def slots_for(self, model: mujoco.MjModel) -> int:
        """Return `contact_slots`, or else 24 for each free body, and 64 or more."""
        return self.contact_slots or max(64, 4 * model.nv)


class Faults(NamedTuple):
    """The contacts lost since the episode began, and the control steps that ran out of room."""

    dropped_contacts: jax.Array
    contact_overflows: jax.Array
    constraint_overflows: jax.Array

    @classmethod
    def none(cls) -> "Faults":
        """Return counts of zero."""
        return cls(*[jnp.zeros((), jnp.int32)] * len(cls._fields))


class Sim(NamedTuple):
    """One simulation's state: all that the next step depends on, and the sensor readings."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    ctrl: jax.Array
    mocap_pos: jax.Array
    mocap_quat: jax.Array
    sensordata: jax.Array
    faults: Faults
    # The rest of MuJoCo's state, such as delayed commands, if the model has any. `native` packs it.
    hidden: jax.Array | None = None
    # The episode's factor for each of the model's parameters, if it has any.
    factors: jax.Array | None = None


# The fields of `Sim` that carry over from and to MuJoCo's data, under the same names.
EVOLVING = ("qpos", "qvel", "act", "qacc_warmstart")
INPUTS = (*EVOLVING, "ctrl", "mocap_pos", "mocap_quat")


class Physics(abc.ABC):
    """A backend that simulates `model`, with `substeps` physics steps in each control step.

    Its methods are pure functions on one `Sim`. Under nested `vmap` they simulate one flat batch.
    Sensors are current after either `forward` or `advance`, except that `advance` leaves those of
    forces and accelerations as its last physics step found them. Each `Sim` has its own factors for
    the `parameters`.
    """

    # The names under which a compiled program calls the host, if it does.
    host_names: tuple[str, ...] = ()

    def __init__(
        self, model: mujoco.MjModel, substeps: int, limits: Limits, parameters: Parameters = None
    ) -> None:
        self.model = model
        self.substeps = substeps
        self.limits = limits
        self.variation = Variation(model, parameters) if parameters else None

    @abc.abstractmethod
    def forward(self, sim: Sim) -> Sim:
        """Return `sim` with its sensor readings recomputed, without advancing time."""

    @abc.abstractmethod
    def advance(self, sim: Sim) -> Sim:
        """Return the state one control step after `sim`, under the controls that `sim` holds."""

    def step(self, sim: Sim, **controls: ArrayLike) -> Sim:
        """Return the state one control step after `sim`, under the given `controls`.

        These are any of `ctrl`, `mocap_pos` and `mocap_quat`. The rest keep their values in `sim`.
        """
        return self.advance(_overwrite(sim, controls))

    def initial(self, **fields: ArrayLike) -> Sim:
        """Return the model's default state, with `fields` such as `qpos` replaced.

        The result carries nothing over from any earlier episode. Its `factors` are those of the
        episode that is being reset, and outside a reset the middle of each range.
        """
        data = mujoco.MjData(self.model)
        arrays = {
            name: jnp.array(getattr(data, name), jnp.float32) for name in (*INPUTS, "sensordata")
        }
        sim = Sim(**arrays, faults=Faults.none(), hidden=self._hidden_in(data))
        if self.variation:
            named = self.variation.parameters.items()
            factors = [start_factor(name, (one.low + one.high) / 2) for name, one in named]
            sim = sim._replace(factors=jnp.array(factors, jnp.float32))
        return self.forward(_overwrite(sim, fields))

    def raise_on_faults(self, faults: Mapping[str, float]) -> None:  # noqa: B027
        """Raise `SimulationError` if the summed `faults` make the results worthless."""

    def sensor(self, sim: Sim, name: str) -> jax.Array:
        """Return the reading of the sensor called `name` in `sim`, as a vector."""
        sensor = self.model.sensor(name)
        return sim.sensordata[sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]

    def _hidden_in(self, data: mujoco.MjData) -> jax.Array | None:
        return None


def _overwrite(sim: Sim, fields: dict[str, ArrayLike]) -> Sim:
    arrays: dict = {
        name: jnp.asarray(value, jnp.float32).reshape(getattr(sim, name).shape)
        for name, value in fields.items()
    }
    return sim._replace(**arrays)
