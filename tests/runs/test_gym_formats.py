"""Stored runs of an environment in millimetres, whose inputs format 2 clipped to ±200."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from acdc_experiments.cli.settings_input import read_toml
from acdc_jax import Config, load_policy, load_run
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.runs.folder import FORMAT_VERSION
from acdc_jax.runs.run import Run
from acdc_jax.runs.source import Source
from run_files import saved_state

FORMATS = [Path(__file__).parents[1] / f"fixtures/format_{n}" for n in range(2, FORMAT_VERSION + 1)]


@pytest.mark.parametrize("fixture", FORMATS, ids=lambda path: path.name)
def test_policies_and_the_critic_answer_as_they_did(fixture):
    expected = json.loads((fixture / "gym.json").read_text())
    policies = [("gym", load_policy(fixture / "gym.npz"))]
    for name in ("gym", "gym_ppo"):
        through_agent = SavedPolicy.of(fixture / name).through_agent(True)
        policies += [(name, load_policy(fixture / name)), (name, through_agent)]
    for name, policy in policies:
        np.testing.assert_allclose(policy(expected["obs"]), expected[name], atol=1e-5)
    q = load_run(fixture / "gym", import_code=True).q(expected["obs"], [0.5, -0.5])
    assert q == pytest.approx(expected["q"], abs=1e-4)


def test_format_2_s_marks_become_lengths():
    run = load_run(FORMATS[0] / "gym", import_code=True)
    buffer, marked = run.buffer, saved_state(run.path, 1)["buffer.episodes.action"][:8]
    assert buffer.length.sum() == run.metrics[-1]["env_steps"] < 8 * 7
    fell = np.abs(buffer.observation[:, -1]).max(axis=1) > 1000
    assert (buffer.ending.terminated == (fell & (buffer.length < 7))).all()
    assert (buffer.action == np.where(marked > 1, 0, marked)).all()
    assert (buffer.ending.reward_terms == [1, 0, 0]).all()


def test_format_2_s_networks_start_a_new_run():
    trainer = Config(**read_toml(FORMATS[0] / "gym.toml")).trainer()
    arrays = Source.read(str(FORMATS[0] / "gym"), jax.eval_shape(trainer.init).agent).arrays
    kernels = [arrays[f"params.model.rest.params.layer_{index}.kernel"] for index in range(3)]
    assert [kernel.any() for kernel in kernels] == [True, True, False]


@pytest.mark.slow
@pytest.mark.parametrize("fixture", FORMATS, ids=lambda path: path.name)
@pytest.mark.parametrize("name", ["gym", "gym_ppo"])
def test_a_stored_run_resumes_with_the_inputs_that_it_began_with(name, fixture, tmp_path, acdc):
    folder, settings = shutil.copytree(fixture / name, tmp_path / name), fixture / f"{name}.toml"
    before = Run(Config(**read_toml(settings), out=folder)).config
    assert acdc("train", "--config", settings, "--out", folder, "--epochs", 2)[0] == 0
    run = load_run(folder)
    assert run.config["format_version"] == FORMAT_VERSION and run.metrics[1]["critic_loss"] > 0
    assert not run.metrics[1]["dropped_episodes"]
    is_old = fixture == FORMATS[0]
    key, old = ("raw_input_limit", 200) if name == "gym" else ("normalize_inputs", False)
    assert run.config[key] == before[key] and (run.config[key] == old) == is_old
