"""Tasks that run on MuJoCo, on any backend."""

import abc
import functools
import hashlib
from collections.abc import Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.parameters import parameter, parameters_among, parameters_of, with_factors
from acdc_envs.physics import BACKENDS, load_backend
from acdc_envs.physics.base import Faults, Limits, Physics, Sim
from acdc_envs.settings import Need, setting
from acdc_envs.task import State, Task


def tolerance_share_setting() -> Any:
    """Return the field `tolerance_share`, which the robots' tasks with an object all have."""
    described = "training rewards only what is within this share of the tolerance"
    return setting(1.0, described, needs=Need.REPLAY, above=0, at_most=1)


def drop_height_setting() -> Any:
    """Return the field `drop_height`, which the tasks that often lose their object have."""
    described = "if above 0, training counts an object below this height as dropped"
    return setting(0.0, described, needs=Need.REPLAY, at_least=0)


def gain_setting() -> Any:
    """Return the field `actuator_gain`, which the robots' tasks with actuators all have."""
    return parameter("gain", "*", help="the actuators' gain")


def sims_in(state: State) -> list[Sim]:
    """Return every `Sim` in `state.sim`, which may be any pytree."""
    parts = jax.tree.leaves(state.sim, is_leaf=lambda part: isinstance(part, Sim))
    return [part for part in parts if isinstance(part, Sim)]


def factors_in(state: State) -> jax.Array:
    """Return the factors of the episode in `state`, one for each parameter that is not simply 1."""
    factors = [sim.factors for sim in sims_in(state) if sim.factors is not None]
    return factors[0] if factors else jnp.zeros(0)


class MujocoTask(Task):
    """A task that MuJoCo simulates, on any physics backend.

    A subclass defines `build_model`, and uses `self.physics` in `reset` and `step`. Its `State.sim`
    is the `Sim` that those calls return, or any pytree that holds it.
    """

    # Physics steps in one control step.
    substeps: ClassVar[int] = 10
    # Attributes of the `MjvCamera` that renders the task.
    camera: ClassVar[dict[str, Any]] = {}
    # What the task usually needs. The two settings below take precedence.
    limits: ClassVar[Limits] = Limits()

    contact_slots: int = setting(
        0,
        "contacts per episode that mjx and warp have room for; 0 is the task's",
        needs=Need.MJX_OR_WARP,
        at_least=0,
    )
    constraint_rows: int = setting(
        0,
        "constraint rows per episode that warp has room for; 0 is the task's",
        needs=Need.MJX_OR_WARP,
        at_least=0,
    )

    def __new__(cls, **settings: Any) -> Any:
        """Make the task, with factors in its contexts if `settings` give any of its parameters."""
        parameters = parameters_among(cls, settings)
        if refused := parameters.keys() & cls.ignores:
            raise UsageError(f"{cls.__name__} cannot vary {min(refused)}")
        is_due = parameters and not hasattr(cls, "plain_class")
        return super().__new__(with_factors(cls) if is_due else cls)

    @abc.abstractmethod
    def build_model(self) -> mujoco.MjModel | mujoco.MjSpec:
        """Return the model, or its spec. Poses that the task reads should be frame sensors."""

    def edit_model(self, spec: mujoco.MjSpec) -> None:
        """Change `spec` in place before it is compiled, as by adding a body or a geom.

        On Fetch and the Hand it is Gymnasium-Robotics' model. On your own robot it is what
        `build_model` returns. This may be called several times, and must always do the same.
        """

    def visual_data(self) -> mujoco.MjData:
        """Return `MjData` of a model to draw, which has the simulated joints and perhaps more."""
        return mujoco.MjData(self._new_model())

    def show_goal(self, data: mujoco.MjData, goal: np.ndarray) -> None:
        """Move the goal markers in `data`, which came from `visual_data`, to show `goal`."""

    @property
    def substitute(self) -> str | None:
        """A description of the shape that replaces one this backend cannot collide, or None."""
        return None

    @property
    def has_all_colliders(self) -> bool:
        """Whether this task's backend can collide every pair of shapes that C MuJoCo can."""
        return BACKENDS[self.backend].has_all_colliders

    @functools.cached_property
    def model(self) -> mujoco.MjModel:
        """The simulated model, which `build_model` compiles on first use."""
        return self._new_model()

    @functools.cached_property
    def physics(self) -> Physics:
        """The backend that simulates `model`, whose `initial` and `step` each return a `Sim`."""
        rows = self.constraint_rows or self.limits.constraint_rows
        limits = self.limits._replace(constraint_rows=rows, deterministic=self.deterministic)
        if self.contact_slots:
            limits = limits._replace(contact_slots=self.contact_slots, mjx_slots=None)
        # First use may be under `jit`, and the backend's constants must outlive that trace.
        with jax.ensure_compile_time_eval():
            backend = load_backend(self.backend)
            return backend(self.model, self.substeps, limits, parameters_of(self))

    @property
    def is_edited(self) -> bool:
        """Whether the task's class defines `edit_model`."""
        return type(self).edit_model is not MujocoTask.edit_model

    def _new_model(self) -> mujoco.MjModel:
        if isinstance(built := self.build_model(), mujoco.MjSpec):
            self.edit_model(built)
            return built.compile()
        if self.is_edited:
            raise UsageError("edit_model needs build_model to return a mujoco.MjSpec, uncompiled")
        return built

    def faults(self, state: State) -> dict[str, jax.Array]:
        counts = [sim.faults for sim in sims_in(state)]
        return jax.tree.map(lambda *each: sum(each), Faults.none(), *counts)._asdict()

    def raise_on_faults(self, faults: Mapping[str, float]) -> None:
        self.physics.raise_on_faults(faults)

    def notes(self) -> list[str]:
        return [f"This backend uses {self.substitute}"] if self.substitute else []

    def provenance(self) -> dict[str, Any]:
        binary = np.zeros(mujoco.mj_sizeModel(self.model), np.uint8)
        mujoco.mj_saveModel(self.model, buffer=binary)
        return {
            "model_hash": hashlib.sha256(binary.tobytes()).hexdigest()[:16],
            "physics_precision": BACKENDS[self.backend].precision,
            "substitute_shape": self.substitute,
        }
