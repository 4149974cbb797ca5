"""MJX: MuJoCo as JAX operations, vectorised on the device."""

import contextlib
import copy
import io

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.physics.base import EVOLVING, INPUTS, Limits, Physics, Sim
from acdc_envs.physics.flat import on_flat_axis
from acdc_envs.physics.retrace import retrace

with contextlib.redirect_stdout(io.StringIO()):  # It prints when the optional Warp is absent.
    from mujoco import mjx
    from mujoco.mjx._src import collision_driver, derivative, forward, smooth

    from acdc_envs.physics import constraints, contacts, solver
    from acdc_envs.physics.dynamics import Dynamics
    from acdc_envs.physics.kinematics import Kinematics

_EULER = int(mujoco.mjtIntegrator.mjINT_EULER)
_ITERATIONS_FOR_ANY_START = 5
_INTEGRATORS = (_EULER, int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST))
# These read what only other stages compute.
_UNSENSED = [
    int(getattr(mujoco.mjtSensor, f"mjSENS_{name}"))
    for name in ("TENDONPOS", "TENDONVEL", "ACTUATORPOS", "ACTUATORVEL", "CAMPROJECTION", "CLOCK")
]


class MjxPhysics(Physics):
    """The backend that simulates with JAX operations, on the device.

    It uses MJX's tendons, actuators and sensors, and our own stages wherever MJX's kernel launches
    would add up.
    """

    def __init__(self, model: mujoco.MjModel, substeps: int, limits: Limits) -> None:
        super().__init__(model, substeps, limits)
        if problems := unsupported_features(model):
            raise UsageError(f"the mjx backend cannot run this model: {'; '.join(problems)}")
        dense = copy.copy(model)
        dense.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE
        try:
            self._model = mjx.put_model(dense, impl="jax")
        except NotImplementedError as error:
            raise UsageError(f"the mjx backend cannot run this model: {error}") from error
        self._blank = mjx.make_data(dense, impl="jax")
        # A task may give a pair, whose second number the exact line search does not need.
        self.iterations = int(np.ravel(limits.iterations or model.opt.iterations)[0])
        self._kinematics, self._dynamics = Kinematics(model), Dynamics(model)
        self._forward = on_flat_axis(jax.vmap(jax.jit(retrace(self._sense))))
        self._advance = on_flat_axis(jax.vmap(jax.jit(self._integrate)))

    def forward(self, sim: Sim) -> Sim:
        return self._forward(sim) if self.model.nsensor else sim

    def advance(self, sim: Sim) -> Sim:
        return self.forward(self._advance(sim))

    def collide(self, sim: Sim) -> tuple[mjx.Data, jax.Array]:
        """Return MJX data with the poses, velocities and contacts of `sim`, and a count of losses.

        The count is the number of contacts that found no slot.
        """
        data = self._place(sim)
        if not data._impl.ncon:
            return data, jnp.zeros((), jnp.int32)
        return contacts.keep_deepest(contacts.find(self._model, data), self.limits)

    def substep(self, sim: Sim) -> Sim:
        """Return the state one physics step after `sim`, without updating the sensor readings."""
        data, dropped = self.collide(sim)
        data = self._unconstrained(data)
        data = self._move(data.replace(qacc=self._constrained(data)))
        faults = sim.faults._replace(dropped_contacts=sim.faults.dropped_contacts + dropped)
        return sim._replace(faults=faults, **{name: getattr(data, name) for name in EVOLVING})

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

    def _constrained(self, data: mjx.Data) -> jax.Array:
        """The acceleration that the constraints allow."""
        model, mass = self._model, data._impl.M
        if not data._impl.nefc:
            return solver.cholesky_solve(mass, data.qfrc_smooth)
        if self.model.ncap:
            return _solve_with_capstans(model, data)
        rows = constraints.make_rows(self.model, model, data, self._dynamics.moves)
        effort = self.iterations, self.model.opt.tolerance
        return solver.solve(mass, data.qfrc_smooth, rows, self._start(data, rows), *effort)

    def _start(self, data: mjx.Data, rows: solver.Rows) -> jax.Array:
        """Where the solver starts. Choosing as MuJoCo does costs one more linear system."""
        is_cold = self.model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_WARMSTART)
        if not is_cold and self.iterations >= _ITERATIONS_FOR_ANY_START:
            return data.qacc_warmstart
        free = solver.cholesky_solve(data._impl.M, data.qfrc_smooth)
        return (
            free if is_cold else solver.cheaper_start(data._impl.M, rows, data.qacc_warmstart, free)
        )

    @jax.named_scope("integrate")
    def _move(self, data: mjx.Data) -> mjx.Data:
        """Integrate, with implicit damping, the force that the solved acceleration implies.

        In float32 the solver can stall just short, and a stiff contact's own force magnifies that.
        """
        options, mass, acceleration = self.model.opt, data._impl.M, data.qacc
        if options.integrator != _EULER:
            slope = derivative.deriv_smooth_vel(self._model, data)
        elif options.disableflags & int(mujoco.mjtDisableBit.mjDSBL_EULERDAMP):
            slope = None
        else:
            slope = -np.diag(self.model.dof_damping)
        if slope is not None:
            force = (mass * acceleration).sum(1)
            acceleration = solver.cholesky_solve(mass - options.timestep * slope, force)
        return forward._advance(self._model, data, data.act_dot, acceleration)

    def _sense(self, sim: Sim) -> Sim:
        data = mjx.sensor_vel(self._model, mjx.sensor_pos(self._model, self._place(sim)))
        return sim._replace(sensordata=data.sensordata)

    @jax.named_scope("substeps")
    def _integrate(self, sim: Sim) -> Sim:
        substep = retrace(self.substep)
        return jax.lax.scan(lambda sim, _: (substep(sim), None), sim, length=self.substeps)[0]


def unsupported_features(model: mujoco.MjModel) -> list[str]:
    """List the features of `model` that this backend cannot simulate, naming any geoms involved."""
    problems = []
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
            problems.append(f"no collider for {label}")
        elif margin and {"mesh", "hfield"} & set(shapes):
            problems.append(f"a contact margin between {label}")
    for kind, is_of_kind in (
        ("force or acceleration", model.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC)),
        ("tendon, actuator, camera or clock", np.isin(model.sensor_type, _UNSENSED)),
    ):
        names = [model.sensor(index).name or int(index) for index in np.flatnonzero(is_of_kind)]
        problems += [f"the {kind} sensor {name!r}" for name in names]
    if model.opt.integrator not in _INTEGRATORS:
        problems.append("an integrator other than Euler or implicitfast")
    if model.opt.cone != int(mujoco.mjtCone.mjCONE_PYRAMIDAL):
        problems.append("elliptic friction cones")
    return problems


def _solve_with_capstans(model: mjx.Model, data: mjx.Data) -> jax.Array:
    """A tendon's friction on a capstan couples its rows, which only MJX's own solver can do."""
    data = constraints.add_weld_bias(model, mjx.make_constraint(model, data))
    rows = len(data._impl.efc_J)
    data = data.tree_replace({"_impl.nefc": rows, "_impl.efc_force": jnp.zeros(rows)})
    return mjx.solve(model, mjx.fwd_acceleration(model, mjx.factor_m(model, data))).qacc
