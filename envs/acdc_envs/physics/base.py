"""The small state that tasks and backends exchange."""

import abc
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
from jax.typing import ArrayLike


class Limits(NamedTuple):
    """Bounds on one episode's contacts and solver, for backends that pay for all they allow."""

    contact_slots: int = 24
    constraint_rows: int = 256
    # For MJX alone. The slots for each condim, where they differ from `contact_slots`:
    slots_by_condim: Mapping[int, int] = {}
    # The most iterations of the solver, if not the model's:
    iterations: int | None = None
    # For Warp alone: whether contacts, constraints and sums keep one order.
    deterministic: bool = False
    # For MJX alone: whether one Pallas kernel solves each linear system, in place of library calls.
    fused_solver: bool = False


class Faults(NamedTuple):
    """Counts since the episode began."""

    dropped_contacts: jax.Array
    contact_overflows: jax.Array
    constraint_overflows: jax.Array


class Sim(NamedTuple):
    """Everything that the next step depends on, and the sensors at this state."""

    qpos: jax.Array
    qvel: jax.Array
    act: jax.Array
    qacc_warmstart: jax.Array
    ctrl: jax.Array
    mocap_pos: jax.Array
    mocap_quat: jax.Array
    sensordata: jax.Array
    faults: Faults


# The fields of `Sim` that carry over from and to MuJoCo's data, under the same names.
EVOLVING = ("qpos", "qvel", "act", "qacc_warmstart")
INPUTS = (*EVOLVING, "ctrl", "mocap_pos", "mocap_quat")


class Physics(abc.ABC):
    """Pure functions on one `Sim`. Under nested `vmap` they simulate one flat batch.

    Position and velocity sensors are current after either call.
    """

    def __init__(self, model: mujoco.MjModel, substeps: int, limits: Limits) -> None:
        self.model = model
        self.substeps = substeps
        self.limits = limits

    @abc.abstractmethod
    def forward(self, sim: Sim) -> Sim:
        """Refresh the sensors."""

    @abc.abstractmethod
    def advance(self, sim: Sim) -> Sim:
        """Run one control step with the controls that `sim` holds."""

    def step(self, sim: Sim, **controls: ArrayLike) -> Sim:
        """Set any of `ctrl`, `mocap_pos` and `mocap_quat`, and run one control step."""
        return self.advance(_overwrite(sim, controls))

    def initial(self, **fields: ArrayLike) -> Sim:
        """The model's default state with `fields` replaced. It remembers no earlier episode."""
        data = mujoco.MjData(self.model)
        arrays = {
            name: jnp.array(getattr(data, name), jnp.float32) for name in (*INPUTS, "sensordata")
        }
        faults = Faults(*[jnp.zeros((), jnp.int32)] * len(Faults._fields))
        return self.forward(_overwrite(Sim(**arrays, faults=faults), fields))

    def sensor(self, sim: Sim, name: str) -> jax.Array:
        sensor = self.model.sensor(name)
        return sim.sensordata[sensor.adr[0] : sensor.adr[0] + sensor.dim[0]]


def _overwrite(sim: Sim, fields: dict[str, ArrayLike]) -> Sim:
    arrays: dict = {
        name: jnp.asarray(value, jnp.float32).reshape(getattr(sim, name).shape)
        for name, value in fields.items()
    }
    return sim._replace(**arrays)
