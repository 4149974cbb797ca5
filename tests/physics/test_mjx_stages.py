"""Our stages of the MJX step, against C MuJoCo, SciPy and NumPy."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from scipy import optimize

from acdc_envs.physics.base import Limits
from acdc_envs.physics.mjx import solver
from acdc_envs.physics.mjx.dynamics import Dynamics
from acdc_envs.physics.mjx.kinematics import Kinematics
from acdc_envs.physics.mjx.rows import DenseRows, JointRows, Springs
from acdc_envs.physics.mjx.step import MjxPhysics, mjx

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


CAPSTAN = """
<mujoco><option timestep="0.002"/><default><geom contype="0" conaffinity="0"/></default>
  <worldbody><geom type="plane" size="9 9 1" conaffinity="1"/>
    <geom name="post" type="cylinder" size=".1 .2" pos="0 0 1" zaxis="0 1 0"/>
    <site name="over" pos="0 0 1.2"/>
    <body name="heavy" pos="-.1 0 .5"><joint type="slide"/><site name="a"/><geom size=".06"/></body>
    <body pos=".1 0 .5"><joint type="slide"/><site name="b"/><geom size=".04"/></body>
    <body name="ball" pos="1 0 .099"><freejoint/><geom size=".1" contype="1"/></body>
  </worldbody>
  <equality><connect body1="ball" anchor=".3 0 0"/></equality>
  <tendon><spatial stiffness="200" springlength="1.3"><site site="a"/>
    <geom geom="post" sidesite="over" capstan="0.2"/><site site="b"/></spatial></tendon>
</mujoco>
"""


@pytest.mark.slow
def test_a_rope_on_a_capstan_beside_a_contact_and_a_connect_slips_as_in_c_mujoco():
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(CAPSTAN))
    data.qvel[3] = 1
    physics = MjxPhysics(model, 50, Limits())
    sim = jax.jit(lambda qvel: physics.step(physics.initial(qvel=qvel)))(data.qvel.copy())
    mujoco.mj_step(model, data, nstep=50)
    assert model.ncap and data.ncon
    np.testing.assert_allclose(sim.qpos, data.qpos, atol=1e-3)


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
    """Every form of row, of mixed stiffness, and the same problem as plain float64 matrices.

    There are three slots with two axes, of which one slot has no friction and one is empty, two
    equalities, a tendon's friction and its limit, and each joint's friction and limit.
    """
    rng = np.random.default_rng(seed)

    def springs(stiffness):
        return Springs(stiffness, *rng.normal(size=(2, len(stiffness))))

    def stiff(count):
        return 10 ** rng.uniform(-1, 3, count)

    edge, plain, eye = stiff(1)[0], stiff(1)[0], np.eye(size)
    stiffness = np.r_[0, plain, 0, edge, 0, 0, edge, 0, 0, stiff(4)]
    bounds = np.r_[np.zeros(9), np.inf, np.inf, 0.5, 0]
    dense = DenseRows(rng.normal(size=(13, size)), springs(stiffness), bounds, slots=3, axes=2)
    friction = JointRows(np.ones(size), springs(stiff(size)), rng.uniform(0.1, 2, size))
    limits = JointRows(rng.choice([-1, 1], size), springs(stiff(size)), np.zeros(size))
    root = rng.normal(size=(size, size))
    groups = [dense, friction, limits]
    problem = solver.Problem(root @ root.T + eye, *rng.normal(size=(2, size)), groups)

    directions = np.r_[dense.directions, eye, eye * limits.directions]
    stiffness, damping, lift = np.concatenate([rows.springs for rows in groups], axis=1)
    bounds, pick = np.r_[bounds, friction.bounds, limits.bounds], np.eye(len(directions))
    own = [3, 3, 6, 6, 1, *range(9, len(directions))]
    mix = pick[own]
    mix[:4] = pick[0] + np.array([[1], [-1], [1], [-1]]) * mix[:4]
    jacobian, reference = mix @ directions, mix @ (lift - damping * (directions @ problem.velocity))

    def gradient(acceleration):
        pull = -stiffness[own] * (jacobian @ acceleration - reference)
        pull = np.clip(pull, -bounds[own], np.where(bounds[own], bounds[own], np.inf))
        return problem.mass @ acceleration - problem.force - pull @ jacobian

    return problem, gradient


@pytest.mark.parametrize("iterations", [10, 100])
def test_the_solver_finds_where_the_float64_gradient_vanishes(iterations):
    for problem, gradient in map(random_problem, range(3)):
        found = solver.solve(problem, jnp.zeros(6), iterations, Limits().search_steps, 1e-8)
        root = optimize.root(gradient, np.float64(found))
        assert np.abs(root.fun).max() < 1e-6
        np.testing.assert_allclose(found, root.x, atol=1e-4)


def test_the_line_search_comes_to_the_least_cost():
    for problem, gradient in map(random_problem, range(8)):
        direction = -gradient(np.zeros(6)) / 1000
        exact = optimize.brentq(lambda t, g=gradient, d=direction: g(t * d) @ d, 0, 1e6)
        line = problem.at(jnp.zeros(6)), problem.rates(jnp.asarray(direction))
        assert solver.line_search(problem.groups, *line, steps=8) == pytest.approx(exact, rel=1e-4)


def test_the_line_search_stays_finite_when_a_direction_s_square_underflows():
    problem, gradient = random_problem(0)
    line = problem.at(jnp.zeros(6)), problem.rates(jnp.float32(-1e-30 * gradient(np.zeros(6))))
    assert np.isfinite(solver.line_search(problem.groups, *line, steps=3))


def test_the_cheaper_start_is_the_one_at_the_solution():
    for problem, gradient in map(random_problem, range(3)):
        best = np.float32(solver.solve(problem, jnp.zeros(6), 100, 4, 1e-8))
        free = np.linalg.solve(problem.mass, problem.force)
        assert np.abs(gradient(free)).max() > 1
        np.testing.assert_allclose(solver.cheaper_start(problem, best, free), best)
        np.testing.assert_allclose(solver.cheaper_start(problem, best + 1e3, free), free, rtol=1e-6)
