"""MJX: MuJoCo as JAX operations, vectorised on the device."""

import contextlib
import io

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs import rotations
from acdc_envs.errors import UsageError
from acdc_envs.physics.base import EVOLVING, INPUTS, Limits, Physics, Sim
from acdc_envs.physics.flat import on_flat_axis
from acdc_envs.physics.retrace import retrace

with contextlib.redirect_stdout(io.StringIO()):  # It prints when the optional Warp is absent.
    from mujoco import mjx
    from mujoco.mjx._src import collision_driver, support

    from acdc_envs.physics import contacts

_INTEGRATORS = {
    int(mujoco.mjtIntegrator.mjINT_EULER): mjx.euler,
    int(mujoco.mjtIntegrator.mjINT_IMPLICITFAST): mjx.implicit,
}
_POSITION_STAGES = (
    mjx.kinematics,
    mjx.com_pos,
    mjx.tendon,
    mjx.crb,
    mjx.tendon_armature,
    mjx.factor_m,
    mjx.transmission,
)
_SENSOR_STAGES = (mjx.kinematics, mjx.com_pos, mjx.com_vel, mjx.sensor_pos, mjx.sensor_vel)
# These read what only other stages compute.
_UNSENSED = [
    int(getattr(mujoco.mjtSensor, f"mjSENS_{name}"))
    for name in ("TENDONPOS", "TENDONVEL", "ACTUATORPOS", "ACTUATORVEL", "CAMPROJECTION", "CLOCK")
]


class MjxPhysics(Physics):
    """MJX's own stages, with ours between: the contacts, and the weld's bias."""

    def __init__(self, model: mujoco.MjModel, substeps: int, limits: Limits) -> None:
        super().__init__(model, substeps, limits)
        if problems := unsupported_features(model):
            raise UsageError(f"the mjx backend cannot run this model: {'; '.join(problems)}")
        try:
            self._model = mjx.put_model(model, impl="jax")
        except NotImplementedError as error:
            raise UsageError(f"the mjx backend cannot run this model: {error}") from error
        if limits.iterations:
            names = "opt.iterations", "opt.ls_iterations"
            self._model = self._model.tree_replace(dict(zip(names, limits.iterations, strict=True)))
        self._blank = mjx.make_data(model, impl="jax")
        self._forward = on_flat_axis(jax.vmap(jax.jit(retrace(self._sense))))
        self._advance = on_flat_axis(jax.vmap(jax.jit(self._integrate)))

    def forward(self, sim: Sim) -> Sim:
        return self._forward(sim) if self.model.nsensor else sim

    def advance(self, sim: Sim) -> Sim:
        return self.forward(self._advance(sim))

    def constrain(self, sim: Sim) -> tuple[mjx.Data, jax.Array]:
        """Poses, contacts and constraint rows, and how many contacts found no slot."""
        model, data = self._model, self._load(sim)
        for stage in _POSITION_STAGES:
            data = stage(model, data)
        dropped = jnp.zeros((), jnp.int32)
        if data._impl.ncon:
            data = contacts.find(model, data)
            data, dropped = contacts.keep_deepest(data, self.limits)
        data = mjx.make_constraint(model, data)
        rows = len(data._impl.efc_J)
        return data.tree_replace({"_impl.nefc": rows, "_impl.efc_force": jnp.zeros(rows)}), dropped

    def substep(self, sim: Sim) -> Sim:
        model, (data, dropped) = self._model, self.constrain(sim)
        data = _add_weld_bias(model, mjx.fwd_velocity(model, data))
        data = mjx.fwd_acceleration(model, mjx.fwd_actuation(model, data))
        data = _solve(model, data) if data._impl.nefc else data.replace(qacc=data.qacc_smooth)
        data = _INTEGRATORS[self.model.opt.integrator](model, data)
        faults = sim.faults._replace(dropped_contacts=sim.faults.dropped_contacts + dropped)
        return sim._replace(faults=faults, **{name: getattr(data, name) for name in EVOLVING})

    def _load(self, sim: Sim) -> mjx.Data:
        return self._blank.replace(**{name: getattr(sim, name) for name in INPUTS})

    def _sense(self, sim: Sim) -> Sim:
        data = self._load(sim)
        for stage in _SENSOR_STAGES:
            data = stage(self._model, data)
        return sim._replace(sensordata=data.sensordata)

    def _integrate(self, sim: Sim) -> Sim:
        substep = retrace(self.substep)
        return jax.lax.scan(lambda sim, _: (substep(sim), None), sim, length=self.substeps)[0]


def unsupported_features(model: mujoco.MjModel) -> list[str]:
    """What in `model` this backend cannot simulate, naming the geoms of each such pair."""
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


@jax.named_scope("solve")
def _solve(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Solve, and give the integrator the force that the solved acceleration implies.

    In float32 the solver can stall just short. A stiff contact magnifies that in MJX's own force.
    """
    data = mjx.solve(model, data)
    return data.replace(qfrc_constraint=support.mul_m(model, data, data.qacc) - data.qfrc_smooth)


def _add_weld_bias(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Subtract J̇·v from the reference acceleration of body welds: C MuJoCo does, MJX does not."""
    row = 3 * np.count_nonzero(model.eq_type == mjx.EqType.CONNECT)  # Connects come first.
    aref = data._impl.efc_aref
    for weld in np.flatnonzero(model.eq_type == mjx.EqType.WELD):
        if model.eq_objtype[weld] == mjx.ObjType.BODY:
            first, second = model.eq_obj1id[weld], model.eq_obj2id[weld]
            anchor2, anchor1, turn, torque_scale = jnp.split(model.eq_data[weld, :11], [3, 6, 10])
            linear1, (q1, dq1, ddq1) = _coasting_motion(model, data, first, anchor1)
            linear2, second_turn = _coasting_motion(model, data, second, anchor2)
            q2, dq2, ddq2 = map(rotations.conjugate, second_turn)
            times = rotations.multiply
            angular = times(times(ddq2, q1) + 2 * times(dq2, dq1) + times(q2, ddq1), turn)[1:]
            bias = jnp.concatenate([linear1 - linear2, torque_scale * angular])
            aref = aref.at[row : row + 6].add(-bias * data.eq_active[weld])
        row += 6
    return data.tree_replace({"_impl.efc_aref": aref})


def _coasting_motion(
    model: mjx.Model, data: mjx.Data, body: int, anchor: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array, jax.Array]]:
    """At zero joint acceleration: the anchor's acceleration; the quaternion and two derivatives."""
    point, quat = data.xpos[body] + data.xmat[body] @ anchor, data.xquat[body]
    linear, angular = (data.qvel @ rate for rate in support.jac_dot(model, data, point, body))
    half_spin, half_spin_up = (jnp.pad(w / 2, (1, 0)) for w in (data.cvel[body, :3], angular))
    rate = rotations.multiply(half_spin, quat)
    curvature = rotations.multiply(half_spin_up, quat) + rotations.multiply(half_spin, rate)
    return linear, (quat, rate, curvature)
