"""Files that a release wrote must open in every later one. Never regenerate a fixture."""

import json
import shutil
from pathlib import Path

import chex
import jax
import numpy as np
import pytest

from acdc_envs import UsageError
from acdc_experiments.cli.settings_input import read_toml
from acdc_jax import Config, load_policy
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.runs.folder import FORMAT_VERSION, RunFolder
from acdc_jax.runs.run import Run
from run_files import saved_state

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Format 3 changed only the runs of users' tasks, which test_gym_formats.py opens.
FORMATS = [FIXTURES / f"format_{version}" for version in (1, 2)]


@pytest.mark.parametrize("source", [*(f / "run" for f in FORMATS), FORMATS[0] / "policy.npz"])
def test_a_stored_policy_acts_as_it_did(source):
    expected = json.loads(source.with_name("expected.json").read_text())
    action = load_policy(source)(expected["obs"])
    np.testing.assert_allclose(action, expected["action"], atol=1e-6)


def test_a_format_1_state_acts_through_the_agent_as_its_plain_arrays_do():
    expected = json.loads((FORMATS[0] / "expected.json").read_text())
    action = SavedPolicy.of(FORMATS[0] / "run").through_agent(False)(expected["obs"])
    np.testing.assert_allclose(action, expected["action"], atol=1e-6)


def test_format_1_s_optimisers_arrive_whole_under_their_new_names():
    run = Run(Config(**read_toml(FORMATS[0] / "walker.toml"), out=FORMATS[0] / "walker"))
    optimizer, stored = (
        run.restore(jax.eval_shape(run.trainer.init)).agent.optimizer,
        saved_state(run.folder.path, 1),
    )
    old = "agent.optimizer.inner_states.{}.inner_state.0.{}".format
    for moment in ("mu", "nu"):
        kernel = getattr(optimizer["critic"][0], moment)[1]["params"]["layer_0"]["kernel"]
        expected = stored[old("critic", f"{moment}.critic.1.params.layer_0.kernel")]
        assert kernel.any() and np.array_equal(kernel, expected)
    assert optimizer["alpha"][0].count == stored[old("alpha", "count")] > 0


@pytest.mark.parametrize(
    "fixture", [FORMATS[0], *(pytest.param(f, marks=pytest.mark.slow) for f in FORMATS[1:])]
)
def test_a_stored_run_resumes(fixture, tmp_path, acdc):
    folder = RunFolder(shutil.copytree(fixture / "run", tmp_path / "run"))
    before = folder.read_metrics()
    settings = fixture / "settings.toml"
    assert acdc("train", "--config", settings, "--out", folder.path, "--epochs", 2)[0] == 0
    *kept, added = folder.read_metrics()
    assert kept == before and added["encoder_updates"] == before[-1]["encoder_updates"] + 4
    assert folder.read_config()["format_version"] == FORMAT_VERSION


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1}))
    with pytest.raises(UsageError, match="upgrade"):
        load_policy(tmp_path)


@pytest.mark.parametrize("fixture", FORMATS)
@pytest.mark.parametrize("name", ["point_mass", "walker"])
def test_a_stored_taught_run_has_every_array_of_today_s_state(name, fixture):
    settings = read_toml(fixture / f"{name}.toml")
    run = Run(Config(**settings, out=fixture / name))
    shapes = jax.eval_shape(run.trainer.init)
    chex.assert_trees_all_equal_shapes_and_dtypes(run.restore(shapes), shapes)


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FORMATS)
@pytest.mark.parametrize("name", ["point_mass", "walker"])
def test_a_stored_taught_run_resumes(name, fixture, tmp_path, acdc):
    folder = RunFolder(shutil.copytree(fixture / name, tmp_path / name))
    before, settings = folder.read_metrics(), fixture / f"{name}.toml"
    assert acdc("train", "--config", settings, "--out", folder.path, "--epochs", 2)[0] == 0
    *kept, added = folder.read_metrics()
    assert kept == before and added["episodes"] >= before[-1]["episodes"]
    assert np.isfinite(added["critic_loss"])
    assert [line["epoch"] for line in folder.read_points("contexts")] == [1, 2]


def test_a_stranger_s_run_imports_nothing_that_it_names(tmp_path, acdc, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("theirs.py").write_text("open('imported', 'w').close()")
    run = RunFolder(shutil.copytree(FORMATS[0] / "run", tmp_path / "run"))
    parts = ["agent", "actor", "critic", "replay", "teacher"]
    run.write_config(run.read_config() | dict.fromkeys(parts, "theirs:Part"))
    assert acdc("export", "run", "policy.onnx")[0] == 2
    assert acdc("eval", "run", "--episodes", 1)[0] == 0
    run.write_config(run.read_config() | {"task": "theirs:Part"})
    calls = [("eval", "run"), ("report", "run"), ("export", "run", "policy.npz")]
    calls.append(("train", "--config", FORMATS[0] / "settings.toml", "--out", "run", "--epochs", 2))
    assert [acdc(*words)[0] for words in calls] == [2, 0, 0, 2]
    assert not Path("imported").exists()


def test_an_export_with_a_pickle_is_refused(tmp_path):
    np.savez(file := tmp_path / "policy.npz", format_version=1, weight_0=np.array([{}]))
    with pytest.raises(UsageError, match="nor an exported policy"):
        load_policy(file)


def test_a_newer_export_is_refused_by_its_number(tmp_path):
    np.savez(file := tmp_path / "policy.npz", format_version=7)
    with pytest.raises(UsageError, match="has format 7"):
        load_policy(file)


def test_a_checkpoint_whose_names_are_paths_is_refused(tmp_path):
    run = shutil.copytree(FORMATS[0] / "run", tmp_path / "run")
    file = run / "checkpoints/1/policy/_METADATA"
    text = file.read_text().replace('"key": "bias_0"', '"key": "../policy/bias_0"')
    file.write_text(json.dumps(json.loads(text) | {"use_ocdbt": False}))
    with pytest.raises(UsageError, match="cannot read the checkpoint"):
        load_policy(run)
