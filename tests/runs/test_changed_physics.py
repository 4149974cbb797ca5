"""A run goes on only with the physics that it began with."""

import shutil
from pathlib import Path

import mujoco
import pytest

from acdc_envs import FetchReach, MujocoTask, UsageError, make, registry
from acdc_experiments.cli.settings_input import read_toml
from acdc_jax import Config
from acdc_jax.config.naming import recipe
from acdc_jax.runs import physics_record
from acdc_jax.runs.run import Run, environment

FIXTURES = Path(__file__).parents[1] / "fixtures"
ROBOT = """
<mujoco><option timestep="0.002"/>
<asset><mesh name="wedge" vertex="0 0 0  0.1 0 0  0 0.1 0  0 0 0.2"/></asset>
<worldbody><light pos="0 0 2"/><geom type="box" size="9 9 1" mass="5000"/>
<body name="link"><joint name="hinge" damping="0.1"/>
<geom type="mesh" mesh="wedge" mass="0.001" friction="0.7" rgba="1 0 0 1"/></body></worldbody>
<actuator><motor joint="hinge" gear="3"/></actuator></mujoco>
"""


def record(xml, substeps=10):
    members = dict.fromkeys(MujocoTask.__abstractmethods__) | {"substeps": substeps}
    members["build_model"] = lambda _: mujoco.MjModel.from_xml_string(xml)
    return physics_record.record_of(type("Robot", (MujocoTask,), members)(backend="native"))


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ('mass="0.001"', 'mass="0.00101"', "body_mass"),
        ('friction="0.7"', 'friction="0.71"', "geom_friction"),
        ('damping="0.1"', 'damping="0"', "dof_damping"),
        ('gear="3"', 'gear="-3"', "actuator_gear"),
        ('timestep="0.002"', 'timestep="0.002" integrator="RK4"', "integrator"),
        ("0 0 0.2", "0 0 0.21", "mesh_vert"),
        ("</worldbody>", '<geom size="1"/></worldbody>', "geom_type"),
        ('friction="0.7"', 'friction="0.700000001"', None),
        ('rgba="1 0 0 1"', 'rgba="0 0 1 1"', None),
        ('<light pos="0 0 2"/>', '<camera name="above"/>', None),
        ('name="link"', 'name="forearm"', None),
    ],
)
def test_physics_counts_as_a_change_and_looks_and_rounding_do_not(old, new, named):
    changed = physics_record.changes(record(ROBOT), record(ROBOT.replace(old, new)))
    assert named in changed if named else not changed


def test_so_do_the_steps_in_a_control_step():
    assert physics_record.changes(record(ROBOT), record(ROBOT, substeps=5)) == ["substeps"]


def opened(folder, version=2, epochs=2):
    settings = read_toml(FIXTURES / f"format_{version}/settings.toml")
    return Run(Config(**settings | {"out": folder, "epochs": epochs}))


def begun(folder, version=2):
    (run := opened(folder, version)).begin()
    return run.folder.read_config()


@pytest.fixture
def scale_masses(monkeypatch):
    cls = registry.task_class("fetch_reach")
    build = cls.build_model

    def scale(factor):
        def scaled(task):
            (model := build(task)).body_mass *= factor
            return model

        monkeypatch.setattr(cls, "build_model", scaled)
        monkeypatch.setattr(registry, "_shared_instance", lambda cls, b, **s: cls(backend=b, **s))

    return scale


def test_a_run_resumes_through_rounding_and_is_refused_on_a_change(tmp_path, scale_masses):
    run = shutil.copytree(FIXTURES / "format_2/run", tmp_path / "run")
    clean = begun(run)
    scale_masses(1 + 1e-12)
    assert make("fetch_reach").provenance()["model_hash"] != clean["model_hash"]
    assert begun(run) == clean
    scale_masses(1.1)
    for epochs in (1, 2):  # Its finished result is no answer either.
        with pytest.raises(UsageError, match=r"other physics.*body_mass"):
            opened(run, epochs=epochs)


def test_a_run_that_saved_nothing_takes_the_new_physics(tmp_path, scale_masses):
    before = begun(tmp_path)["model_hash"]
    scale_masses(1.1)
    assert before != begun(tmp_path)["model_hash"] == make("fetch_reach").provenance()["model_hash"]


def test_a_run_without_a_record_is_pooled_only_if_its_hash_still_matches(tmp_path):
    """Fetch's model has changed since the fixture of format 1."""
    run = shutil.copytree(FIXTURES / "format_1/run", tmp_path / "run")
    old, new = opened(run, 1).folder.read_config(), make("fetch_reach").provenance()["model_hash"]
    mixed = recipe(begun(run, 1))["model_hash"]
    assert mixed == f"{old['model_hash']} until epoch 1, then {new}" == begun(run, 1)["model_hash"]

    opened(run, 1).folder.write_config(old | {"model_hash": new})
    (run / "physics.json").unlink()
    assert begun(run, 1)["model_hash"] == new


def test_without_a_record_a_user_s_edited_robot_is_refused(tmp_path, scale_masses, monkeypatch):
    run = shutil.copytree(FIXTURES / "format_2/run", tmp_path / "run")
    stored, folder = begun(run), opened(run).folder
    (run / "physics.json").unlink()
    monkeypatch.setattr(FetchReach, "__module__", "mine")
    folder.write_config(stored := stored | environment() | make("fetch_reach").provenance())
    assert opened(run).saved_epochs == 1
    scale_masses(1.1)
    with pytest.raises(UsageError, match=r"other physics.*model_hash"):
        opened(run)
    folder.write_config(stored | {"versions": {"mujoco-core": "4.1.0"}})
    assert " until epoch 1, then " in begun(run)["model_hash"]
