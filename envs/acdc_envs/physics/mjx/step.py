"""MJX: MuJoCo as JAX operations, vectorised on the device."""

import contextlib
import copy
import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike

from acdc_envs.errors import SimulationError
from acdc_envs.physics import support
from acdc_envs.physics.base import EVOLVING, INPUTS, Limits, Parameters, Physics, Sim
from acdc_envs.physics.derived import VariedFields
from acdc_envs.physics.flat import on_flat_axis
from acdc_envs.physics.mjx.worlds import map_worlds, worlds_first

with contextlib.redirect_stdout(io.StringIO()):  # It prints when the optional Warp is absent.
    from mujoco import mjx
    from mujoco.mjx._src import collision_driver, derivative, forward, smooth

    from acdc_envs.physics.mjx import solver
    from acdc_envs.physics.mjx.constraints import Constraints
    from acdc_envs.physics.mjx.contacts import Collisions
    from acdc_envs.physics.mjx.dynamics import Dynamics
    from acdc_envs.physics.mjx.kinematics import Kinematics

_EULER = int(mujoco.mjtIntegrator.mjINT_EULER)
_UNDAMPED = int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP) | int(mujoco.mjtDisableBit.mjDSBL_DAMPER)
_ITERATIONS_FOR_ANY_START = 5
_ITERATIONS_FOR_LOW_FRICTION = 6  # MuJoCo makes a contact the stiffer, the less friction it has.
_MOST_LOSING_STEPS = 0.01


class MjxPhysics(Physics):
    """The backend that simulates with JAX operations, on the device.

    It uses MJX's tendons, actuators and sensors, and our own stages wherever MJX's kernel launches
    would add up.
    """

    def __init__(
        self, model: mujoco.MjModel, substeps: int, limits: Limits, parameters: Parameters = None
    ) -> None:
        super().__init__(model, substeps, limits, parameters)
        problems = [*_pairs_without_colliders(model), *support.on_mjx(model)]
        support.require("mjx", [*problems, *support.varied(self.variation)])
        self._varied = self.variation and VariedFields(self.variation)
        self._damping: Any = model.dof_damping
        dense = copy.copy(model)
        dense.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        try:
            self._model = mjx.put_model(dense, impl="jax")
        except NotImplementedError as error:
            support.require("mjx", [str(error).rstrip(".")])
        if not model.nmat:  # MJX's rays look up a material even so.
            self._model = self._model.replace(mat_rgba=jnp.ones((1, 4)))
        self._blank = mjx.make_data(dense, impl="jax")
        self.iterations = limits.iterations or model.opt.iterations
        if any(one.kind == "friction" and one.low < 1 for one in (parameters or {}).values()):
            self.iterations = max(self.iterations, _ITERATIONS_FOR_LOW_FRICTION)
        self._kinematics, self._dynamics = Kinematics(model), Dynamics(model)
        self._constraints = Constraints(model, self._model, self._dynamics)
        self.collisions = None
        if self._blank._impl.ncon:
            slots = limits.mjx_slots or limits.slots_for(model)
            self.collisions = Collisions(model, self._model, self._blank, slots)
        self._forward = on_flat_axis(lambda sims: self._each(MjxPhysics._sense, sims)(sims))
        self._advance = on_flat_axis(self._integrate)

    def forward(self, sim: Sim) -> Sim:
        return self._forward(sim) if self.model.nsensor else sim

    def advance(self, sim: Sim) -> Sim:
        after = self._advance(sim)
        lost = after.faults.dropped_contacts > sim.faults.dropped_contacts
        faults = after.faults._replace(contact_overflows=sim.faults.contact_overflows + lost)
        return self.forward(after._replace(faults=faults))

    def raise_on_faults(self, faults: Mapping[str, float]) -> None:
        # The shallowest contacts go first, so a rare loss changes little.
        share = faults["contact_overflows"] / faults.get("steps", np.inf)
        if share > _MOST_LOSING_STEPS and self.collisions:
            slots = self.collisions.slots
            raise SimulationError(
                f"{share:.1%} of the steps on mjx lost contacts, for want of room: raise "
                f"contact_slots above {slots}, as with --contact-slots {2 * slots}"
            )

    def substep(self, sim: Sim) -> Sim:
        """Return the state one physics step after `sim`, without updating the sensor readings."""
        data = self._unconstrained(self._place(sim))
        acceleration, dropped = self._constrained(data)
        data = self._move(data.replace(qacc=acceleration))
        faults = sim.faults._replace(dropped_contacts=sim.faults.dropped_contacts + dropped)
        return sim._replace(faults=faults, **{name: getattr(data, name) for name in EVOLVING})

    def _each(self, method: Callable[[Any, Sim], Sim], sims: Sim) -> Callable[[Sim], Sim]:
        """`method` for a batch like `sims`, with each world on the model that its factors give."""
        fields = jax.vmap(self._varied)(sims.factors) if self._varied else {}
        mapped = map_worlds(lambda world: method(self._with(world[1]), world[0]))
        return lambda sims: mapped((sims, fields))

    def _with(self, fields: dict[str, jax.Array]) -> "MjxPhysics":
        """This backend for one world, in whose model these `fields` are traced."""
        if not fields:
            return self
        own, source = copy.copy(self), _Changed(self.model, fields)
        own._model, own._damping = self._model.replace(**fields), source.dof_damping
        own._dynamics = Dynamics(source)
        own._constraints = Constraints(source, own._model, own._dynamics)
        if "body_mass" in fields:
            own._kinematics = self._kinematics.with_masses(fields["body_mass"])
        if self.collisions:
            own.collisions = self.collisions.on(source, own._model)
        return own

    def _place(self, sim: Sim) -> mjx.Data:
        data = self._blank.replace(**{name: getattr(sim, name) for name in INPUTS})
        return self._dynamics.velocities(self._kinematics(data))

    @jax.named_scope("forces")
    def _unconstrained(self, data: mjx.Data) -> mjx.Data:
        """The mass matrix, and every force but the constraints'."""
        model, (mass, bias) = self._model, self._dynamics.mass_and_bias(data)
        data = mjx.transmission(model, mjx.tendon(model, data.replace(qfrc_bias=bias)))
        data = data.tree_replace(
            {
                "_impl.M": mass,
                "_impl.actuator_velocity": (data._impl.actuator_moment * data.qvel).sum(1),
                "_impl.ten_velocity": (data._impl.ten_J * data.qvel).sum(1),
            }
        )
        if self.model.tendon_armature.any():
            data = smooth.tendon_bias(model, mjx.tendon_armature(model, data))
        data = mjx.fwd_actuation(model, mjx.passive(model, data))
        return data.replace(qfrc_smooth=data.qfrc_passive - data.qfrc_bias + data.qfrc_actuator)

    def _constrained(self, data: mjx.Data) -> tuple[jax.Array, ArrayLike]:
        """The acceleration that the constraints allow, and how many contacts found no slot."""
        if not data._impl.nefc:
            return solver.cholesky_solve(data._impl.M, data.qfrc_smooth), 0
        if self.model.ncap:
            return self._solve_with_capstans(data), 0
        contacts, dropped = self.collisions(data) if self.collisions else (None, 0)
        groups = self._constraints(data, contacts)
        problem = solver.Problem(data._impl.M, data.qfrc_smooth, data.qvel, groups)
        effort = self.iterations, self.limits.search_steps, self.model.opt.tolerance
        found = worlds_first(lambda: solver.solve(problem, self._start(problem, data), *effort))
        return found, dropped

    def _start(self, problem: solver.Problem, data: mjx.Data) -> jax.Array:
        """Where the solver starts. Choosing as MuJoCo does costs one more linear system."""
        is_cold = self.model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
        if not is_cold and self.iterations >= _ITERATIONS_FOR_ANY_START:
            return data.qacc_warmstart
        free = solver.cholesky_solve(problem.mass, problem.force)
        return free if is_cold else solver.cheaper_start(problem, data.qacc_warmstart, free)

    def _solve_with_capstans(self, data: mjx.Data) -> jax.Array:
        """A tendon's friction on a capstan couples its rows, which only MJX's own solver can do."""
        model = self._model
        data = self.collisions.every_point(data) if self.collisions else data
        data = mjx.make_constraint(model, data)
        rows, bias = len(data._impl.efc_J), self._constraints.weld_bias(data)
        reference = data._impl.efc_aref - jnp.pad(bias, (0, rows - len(bias)))
        changes = {"nefc": rows, "efc_force": jnp.zeros(rows), "efc_aref": reference}
        data = data.replace(_impl=data._impl.replace(**changes))
        return mjx.solve(model, mjx.fwd_acceleration(model, mjx.factor_m(model, data))).qacc

    @jax.named_scope("integrate")
    def _move(self, data: mjx.Data) -> mjx.Data:
        """Integrate, with implicit damping, the force that the solved acceleration implies.

        In float32 the solver can stall just short, and a stiff contact's own force magnifies that.
        """
        options, mass, acceleration = self.model.opt, data._impl.M, data.qacc
        if options.integrator != _EULER:
            slope = derivative.deriv_smooth_vel(self._model, data)
        elif options.disableflags & _UNDAMPED or not self.model.dof_damping.any():
            slope = None
        else:
            slope = -(np.eye(self.model.nv) * self._damping)
        if slope is not None:
            acceleration = worlds_first(
                lambda: solver.cholesky_solve(mass - options.timestep * slope, mass @ data.qacc)
            )
        return forward._advance(self._model, data, data.act_dot, acceleration)

    def _sense(self, sim: Sim) -> Sim:
        data = mjx.sensor_vel(self._model, mjx.sensor_pos(self._model, self._place(sim)))
        return sim._replace(sensordata=data.sensordata)

    @jax.named_scope("substeps")
    def _integrate(self, sim: Sim) -> Sim:
        substep = self._each(MjxPhysics.substep, sim)
        return jax.lax.scan(lambda sim, _: (substep(sim), None), sim, length=self.substeps)[0]


class _Changed:
    """A C MuJoCo model in which some fields are JAX's arrays."""

    def __init__(self, model: mujoco.MjModel, fields: dict[str, jax.Array]) -> None:
        vars(self).update(fields, _model=model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)


def _pairs_without_colliders(model: mujoco.MjModel) -> Iterator[str]:
    for first, second, pair in collision_driver.geom_pairs(model):
        geoms = model.geom(first), model.geom(second)
        shapes = [
            mujoco.mjtGeom(geom.type[0]).name.removeprefix("mjGEOM_").lower() for geom in geoms
        ]
        label = " and ".join(
            f"{shape} {geom.name or geom.id!r}" for shape, geom in zip(shapes, geoms, strict=True)
        )
        margin = model.pair_margin[pair] if pair >= 0 else sum(geom.margin[0] for geom in geoms)
        if not collision_driver.has_collision_fn(*model.geom_type[[first, second]]):
            yield f"no collider for {label}"
        elif margin and {"mesh", "hfield"} & set(shapes):
            yield f"a contact margin between {label}"
