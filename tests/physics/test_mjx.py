"""MJX and Warp, on the CPU. Each model and width takes a minute or more to compile."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from acdc_envs import SimulationError, UsageError, make, make_gymnasium
from acdc_envs.physics.base import Limits
from acdc_envs.physics.flat import on_flat_axis
from acdc_envs.physics.mjx.step import MjxPhysics
from acdc_envs.registry import PORTS
from acdc_experiments.commands.gpu_check import PAPER_TASKS
from acdc_experiments.fidelity import agreement
from acdc_jax import Config, loop

BALLS = """
<mujoco><worldbody><geom type="plane" size="1 1 1"/>
  <replicate count="3" offset="1 0 0"><body pos="0 0 0.099"><freejoint/><geom size="0.1"/></body>
  </replicate>
</worldbody></mujoco>
"""


@pytest.mark.parametrize("name", PORTS)
def test_mjx_can_collide_every_pair_and_the_run_records_any_substitute(name):
    task = make(name, "mjx")
    assert isinstance(task.physics, MjxPhysics)
    needs_substitute = name == "fetch_slide"
    assert bool(task.provenance()["substitute_shape"]) == needs_substitute
    true_shapes = make(name, "native").provenance()
    assert true_shapes["substitute_shape"] is None
    assert (true_shapes["model_hash"] != task.provenance()["model_hash"]) == needs_substitute


@pytest.mark.slow
@pytest.mark.parametrize("name", [*PAPER_TASKS, "fetch_slide"])
def test_mjx_agrees_with_native_for_one_step(name):
    assert agreement.summarize(agreement.one_step_errors(name, "mjx"))["passed"]


@pytest.mark.slow
def test_so_it_does_with_loops_in_graphs():
    errors = agreement.one_step_errors("fetch_push", "mjx", loops_in_graphs=True)
    assert agreement.summarize(errors)["passed"]


@pytest.mark.slow
def test_an_mjx_epoch_stays_on_the_device_and_its_physics_never_uses_tf32():
    runs = loop.stack([Config("fetch_push", preset="smoke", backend="mjx").trainer()])
    program = loop.train_epoch.lower(runs, loop.init_runs.eval_shape(runs), 0).as_text()
    assert "callback" not in program

    task = runs.schedule.task
    physics = jax.jit(task.step).lower(jax.eval_shape(task.start, jax.random.key(0)), jnp.zeros(4))
    products = [line for line in physics.as_text().splitlines() if "dot_general" in line]
    assert products and all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_nested_maps_reach_the_physics_as_one_axis():
    seen = []
    double = on_flat_axis(lambda rows: seen.append(rows.shape) or 2 * rows)
    values = jnp.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(jax.vmap(jax.vmap(double))(values), 2 * values)
    assert seen[-1] == (6, 4)


@pytest.mark.slow
def test_contacts_beyond_the_slots_are_counted():
    physics = MjxPhysics(mujoco.MjModel.from_xml_string(BALLS), 2, Limits(2, 64))
    faults = jax.jit(physics.step)(physics.initial()).faults
    assert (faults.dropped_contacts, faults.contact_overflows) == (2, 1)


def test_a_robot_that_sets_no_limits_has_room_for_a_pile():
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><geom type="plane" size="1 1 1"/>
        <replicate count="8" offset="0 0 .099">
        <body pos="0 0 .049"><freejoint/><geom type="box" size=".05 .05 .05"/></body>
        </replicate></worldbody></mujoco>"""
    )
    model.qpos0[3::7], model.qpos0[6::7] = np.cos(np.arange(8) / 3), np.sin(np.arange(8) / 3)
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    assert 50 < data.ncon <= MjxPhysics(model, 1, Limits()).collisions.slots


def test_slide_has_room_for_fingers_that_lean_on_the_puck():
    task, most = make("fetch_slide", "mjx"), 0
    model, rng = task.model, np.random.default_rng(0)
    data, start = mujoco.MjData(model), make("fetch_slide", "native").start(jax.random.key(0))
    for _ in range(300):
        data.qpos, turn = start.sim.qpos, rng.uniform(0, np.pi)
        below = start.obs.observation[:3] + np.r_[rng.uniform(-0.02, 0.02, 2), -0.037]
        data.joint("object0:joint").qpos = *below, np.cos(turn), 0, 0, np.sin(turn)
        mujoco.mj_forward(model, data)
        most = max(most, data.ncon)
    assert 64 < most <= task.physics.collisions.slots


def test_losing_contacts_in_over_one_step_in_a_hundred_is_an_error_with_its_remedy():
    task = make("fetch_push", "mjx", contact_slots=5)
    task.raise_on_faults({"contact_overflows": 10, "steps": 1000})
    with pytest.raises(SimulationError, match=r"1\.1% of the steps.*--contact-slots 10"):
        task.raise_on_faults({"contact_overflows": 11, "steps": 1000})


@pytest.mark.slow
def test_a_run_that_loses_contacts_stops(acdc, tmp_path):
    flags = "--preset", "smoke", "--replay", "her", "--backend", "mjx", "--contact-slots", 3
    code, _, error = acdc("train", "fetch_push", *flags, "--out", tmp_path / "run")
    assert code == 1 and "lost contacts" in error and "--contact-slots 6" in error


def test_what_mjx_itself_refuses_is_a_usage_error():
    model = mujoco.MjModel.from_xml_string(BALLS)
    model.opt.solver = mujoco.mjtSolver.mjSOL_PGS
    with pytest.raises(UsageError, match=r"cannot run this model.*PGS"):
        MjxPhysics(model, 1, Limits())


@pytest.mark.slow
def test_gymnasium_on_mjx():
    observations = []
    for backend in ("mjx", "native"):
        with make_gymnasium("fetch_push", backend) as env:
            env.reset(seed=0)
            observations.append(env.step(np.ones(4))[0]["observation"])
    np.testing.assert_allclose(*observations, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fetch_push", "fetch_slide", "hand_egg_full"])
def test_warp_steps_the_true_shapes_as_native_does(name):
    assert make(name, "warp").substitute is None
    assert agreement.summarize(agreement.one_step_errors(name, "warp"))["passed"]


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["contact_slots", "constraint_rows"])
def test_a_warp_overflow_raises_and_names_the_setting(setting):
    with make_gymnasium("fetch_push", "warp", **{setting: 1}) as env:
        env.reset(seed=0)
        with pytest.raises(SimulationError, match=f"raise {setting} above 1"):
            env.step(np.zeros(4))
