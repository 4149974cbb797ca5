"""Our stages of the MJX step, against C MuJoCo, SciPy and NumPy."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy import optimize

from acdc_envs.physics import solver
from acdc_envs.physics.base import Limits
from acdc_envs.physics.dynamics import Dynamics
from acdc_envs.physics.kinematics import Kinematics
from acdc_envs.physics.mjx import MjxPhysics, mjx
from acdc_envs.physics.retrace import retrace

# Every kind of joint, off centre and several to a body, with a welded and a massless body.
MENAGERIE = """
<mujoco>
  <option timestep="0.004" iterations="{iterations}" integrator="{integrator}" jacobian="sparse"/>
  <default><geom contype="0" conaffinity="0"/><joint damping="0.3" armature="0.01"/></default>
  <worldbody>
    <geom type="plane" size="9 9 1" conaffinity="1" condim="1"/>
    <body name="target" mocap="true" pos="0.3 0 1"><site name="mark" pos="0 0.1 0"/></body>
    <body pos="0 0 1" euler="10 20 30">
      <joint name="rail" type="slide" axis="1 1 0" ref="0.2" range="0.202 0.21"/>
      <joint name="swing" axis="0 1 1" pos="0.1 0 0" frictionloss="0.4" stiffness="2"/>
      <geom type="box" size="0.1 0.05 0.02" pos="0.1 0.1 0" euler="0 40 0"/>
      <body pos="0.2 0 0" euler="0 0 50"><geom size="0.04"/>
        <body name="wrist" pos="0 0.2 0"><joint type="ball" pos="0 -0.05 0"/>
          <geom type="capsule" size="0.03 0.1" pos="0.1 0 0"/>
          <body pos="0.1 0 0"><site name="tip" euler="30 0 0"/></body>
        </body>
      </body>
      <body pos="0 -0.2 0"><joint name="flap" axis="0 0 -1"/><geom size="0.05" pos=".1 0 0"/></body>
    </body>
    <body pos="2 0 0.099"><freejoint/><geom size="0.1" contype="1" condim="1"/></body>
    <body pos="3 0 0.099"><freejoint/><geom size="0.1" contype="1" condim="3"/></body>
    <body pos="4 0 0.099"><freejoint/><geom size="0.1" contype="1" condim="6" friction="1 .1 .1"/>
      <body pos="0 0 0.2"><joint axis="1 0 0"/><geom size="0.05" pos="0 0.1 0"/></body>
    </body>
  </worldbody>
  <tendon><fixed name="cord" armature="0.02" frictionloss="0.1" range="-0.01 0.01">
    <joint joint="swing" coef="1"/><joint joint="flap" coef="-2"/></fixed></tendon>
  <equality><weld body1="target" body2="wrist" solref="0.1 1"/></equality>
  <actuator><position joint="flap" kp="5" kv="0.2"/>
    <general joint="rail" dyntype="filter" dynprm="0.05"/></actuator>
  <sensor><framepos objtype="site" objname="tip"/><framelinvel objtype="site" objname="tip"/>
    <framequat objtype="site" objname="mark"/></sensor>
</mujoco>
"""


def menagerie(turn, iterations=10, integrator="Euler"):
    """The model, and a moving state whose joints are about `turn` from their start."""
    xml = MENAGERIE.format(iterations=iterations, integrator=integrator)
    data, rng = (
        mujoco.MjData(model := mujoco.MjModel.from_xml_string(xml)),
        np.random.default_rng(0),
    )
    mujoco.mj_integratePos(model, data.qpos, rng.normal(size=model.nv), turn)
    data.qvel, data.ctrl = 0.3 * rng.normal(size=model.nv), rng.normal(size=model.nu)
    data.mocap_quat = [2, 0.02, -0.04, 0.06]
    return model, data


def test_poses_mass_and_bias_are_c_mujoco_s():
    model, data = menagerie(turn=1)
    mujoco.mj_forward(model, data)
    kinematics, dynamics = Kinematics(model), Dynamics(model)
    names = "xpos", "xmat", "xipos", "ximat", "geom_xpos", "geom_xmat", "site_xpos", "site_xmat"
    names += "subtree_com", "cdof", "cvel", "cdof_dot"
    inputs = {name: getattr(data, name) for name in ("qpos", "qvel", "mocap_pos", "mocap_quat")}
    blank = mjx.make_data(model, impl="jax")

    @jax.jit
    def compute(inputs):
        ours = dynamics.velocities(kinematics(blank.replace(**inputs)))
        return [getattr(ours, name) for name in names], *dynamics.mass_and_bias(ours)

    fields, mass, bias = compute(inputs)
    for name, field in zip(names, fields, strict=True):
        np.testing.assert_allclose(
            field.ravel(), getattr(data, name).ravel(), 0, 1e-5, err_msg=name
        )
    np.testing.assert_allclose(bias, data.qfrc_bias, atol=2e-4)
    model.tendon_armature[:] = 0  # A later stage adds it.
    mujoco.mj_forward(model, data)
    for row, unit in zip(mass, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, expected := np.zeros(model.nv), unit)
        np.testing.assert_allclose(row, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("iterations", "integrator"), [(10, "Euler"), (100, "implicitfast")])
def test_steps_with_every_kind_of_constraint_are_c_mujoco_s(iterations, integrator):
    model, data = menagerie(0.001, iterations, integrator)
    physics = MjxPhysics(model, 20, Limits())
    given = {name: getattr(data, name) for name in ("qpos", "qvel", "ctrl", "mocap_quat")}
    sim = jax.jit(lambda given: physics.step(physics.initial(**given)))(given)
    kinds = set()
    for _ in range(20):
        mujoco.mj_step(model, data)
        kinds |= set(data.efc_type)
    mujoco.mj_forward(model, data)
    assert len(kinds) == 7
    for name in ("qpos", "act", "sensordata"):
        np.testing.assert_allclose(getattr(sim, name), getattr(data, name), atol=1e-3, err_msg=name)


SPOOL = """
<mujoco><default><geom contype="0" conaffinity="0"/></default>
  <worldbody><site name="end" pos="0.5 0 0.04"/>
    <body><joint axis="0 -1 0"/><site name="start" pos="0 0 0.04"/>
      <geom name="drum" type="cylinder" size="0.04 0.03" zaxis="0 1 0"/></body>
  </worldbody>
  <tendon><spatial><site site="start"/><geom geom="drum" turns="2"/><site site="end"/></spatial>
  </tendon>
</mujoco>
"""
CAPSULE = """
<mujoco><option timestep="0.004" iterations="1"><flag warmstart="{warmstart}"/></option>
  <worldbody><geom type="plane" size="9 9 1"/>
    <body pos="0 0 0.15"><freejoint/><geom type="capsule" size="0.04 0.12"/></body>
  </worldbody>
</mujoco>
"""


@pytest.mark.slow
def test_a_spool_whose_hinge_opposes_its_drum_winds_as_in_c_mujoco():
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(SPOOL))
    place, blank, ours = Kinematics(model), mjx.make_data(model, impl="jax"), mjx.put_model(model)
    length = jax.jit(lambda qpos: mjx.tendon(ours, place(blank.replace(qpos=qpos))).ten_length)
    for angle in (0.0, 1.0, 6.0):
        data.qpos = angle
        mujoco.mj_forward(model, data)
        np.testing.assert_allclose(length(jnp.array([angle])), data.ten_length, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("warmstart", ["enable", "disable"])
def test_one_iteration_starts_where_c_mujoco_s_does(warmstart):
    model = mujoco.MjModel.from_xml_string(CAPSULE.format(warmstart=warmstart))
    physics, rng = MjxPhysics(model, 60, Limits()), np.random.default_rng(0)
    fall = jax.jit(lambda qpos, qvel: physics.step(physics.initial(qpos=qpos, qvel=qvel)).qpos)
    for _ in range(10):
        data, quat = mujoco.MjData(model), rng.normal(size=4)
        data.qpos[3:], data.qvel = quat / np.linalg.norm(quat), rng.normal(size=6)
        ours = fall(data.qpos.copy(), data.qvel.copy())
        mujoco.mj_step(model, data, nstep=60)
        np.testing.assert_allclose(ours[:3], data.qpos[:3], atol=1e-3)


def random_problem(seed, size=6):
    """Two equalities, four rows of friction and fourteen that only push, all of mixed stiffness."""
    rng = np.random.default_rng(seed)
    bounds = np.r_[np.inf, np.inf, rng.uniform(0.1, 2, 4)]
    lowest, highest = np.r_[-bounds, np.zeros(14)], np.r_[bounds, np.full(14, np.inf)]
    jacobian, root = rng.normal(size=(20, size)), rng.normal(size=(size, size))
    jacobian[-1] = 0  # An empty slot.
    rows = solver.Rows(
        jacobian, 10 ** rng.uniform(-1, 3, 20), rng.normal(size=20) - 1, lowest, highest
    )
    return root @ root.T + np.eye(size), rng.normal(size=size), rows


def gradient(mass, force, rows, acceleration):
    error = rows.jacobian @ acceleration - rows.reference
    pull = np.clip(-rows.stiffness * error, rows.lowest, rows.highest)
    return mass @ acceleration - force - pull @ rows.jacobian


@pytest.mark.parametrize("iterations", [10, 100])
def test_the_solver_finds_where_the_float64_gradient_vanishes(iterations):
    for mass, force, rows in map(random_problem, range(3)):
        found = solver.solve(mass, force, rows, jnp.zeros(6), iterations, 1e-8)
        root = optimize.root(lambda a, p=(mass, force, rows): gradient(*p, a), np.float64(found))
        assert np.abs(root.fun).max() < 1e-6
        np.testing.assert_allclose(found, root.x, atol=1e-4)


def test_the_line_search_is_exact_and_never_climbs():
    for mass, force, rows in map(random_problem, range(8)):
        direction = -gradient(mass, force, rows, np.zeros(6)) / 1000

        def slope(step, problem=(mass, force, rows), direction=direction):
            return gradient(*problem, step * direction) @ direction

        error, rate = jnp.asarray(-rows.reference), jnp.asarray(rows.jacobian @ direction)
        curvature = direction @ mass @ direction
        found = solver.line_search(rows, error, rate, slope(0), curvature)
        assert found == pytest.approx(optimize.brentq(slope, 0, 1e6), rel=1e-4)
        assert solver.line_search(rows, error, -rate, -slope(0), curvature) == 0


@pytest.mark.parametrize(("platform", "has_barriers"), [("cpu", True), ("cuda", False)])
def test_barriers_follow_the_platform_that_is_compiled_for(platform, has_barriers):
    traced = jax.jit(retrace(lambda x: jnp.concatenate([x[2:], x[:2]]))).trace(jnp.zeros(3))
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("optimization_barrier" in program) == has_barriers
