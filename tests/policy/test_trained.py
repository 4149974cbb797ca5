"""The shipped policies, which also test that the physics has not changed under them."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

from acdc_experiments import ship
from acdc_jax import load_policy
from acdc_jax.config.parts import build_task
from acdc_jax.policy import scoring
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.runs.trained import TRAINED, trained_tasks

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format_2"


def shipped(task):
    return SavedPolicy.of(Path(f"trained:{task}"))


def test_they_are_small_and_listed(acdc):
    assert sum(file.stat().st_size for file in TRAINED.rglob("*.*")) < 10_000_000
    assert "hand_egg_full" in json.loads(acdc("list", "--json")[1])["trained"]


@pytest.mark.parametrize("task", trained_tasks())
def test_the_recorded_command_still_gives_the_settings_that_trained_it(task, acdc):
    stored = shipped(task).config
    words = shlex.split(stored["trained"]["command"])[1:]
    for call in (words, ["train", "--config", f"trained:{task}"]):
        today = json.loads(acdc(*call, "--dry-run", "--json")[1])
        differing = [key for key in today.keys() & stored if today[key]["value"] != stored[key]]
        assert not differing


def test_an_npz_policy_says_that_it_needs_the_goals_too():
    with pytest.raises(ValueError, match=r"gives 25 inputs, and this policy takes 31: pass"):
        load_policy("trained:fetch_push")(np.zeros(25))


def test_the_egg_s_policy_turns_the_egg():
    task = build_task(shipped("hand_egg_full").config | {"start_pool": 32}, "native")
    policy = load_policy("trained:HandManipulateEggFull-v1")
    assert scoring.evaluate(task, policy, 16).success.sum() >= 12


@pytest.mark.slow
@pytest.mark.parametrize(("backend", "episodes"), [("native", 1000), ("mjx", 400)])
@pytest.mark.parametrize("task", trained_tasks())
def test_each_scores_within_five_points_of_stock(task, backend, episodes, acdc):
    printed = acdc(
        "eval", f"trained:{task}", "--episodes", episodes, "--backend", backend, "--json"
    )
    in_stock = shipped(task).config["trained"]["stock_success_rate"]
    assert json.loads(printed[1])["success_rate"] == pytest.approx(in_stock, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("task", trained_tasks())
def test_each_exports_to_onnx(task, acdc, tmp_path):
    code, _, error = acdc("export", f"trained:{task}", tmp_path / "policy.onnx")
    assert code == 0, error


@pytest.mark.parametrize(
    ("name", "cause"), [("walker_trivial", "These have one"), ("hand_eg_full", "hand_egg_full")]
)
def test_a_task_without_one_is_refused(name, cause, acdc):
    code, _, error = acdc("eval", f"trained:{name}")
    assert code == 2 and cause in error


def test_a_shipped_policy_acts_as_its_run_did(tmp_path):
    run = shutil.copytree(FIXTURE / "run", tmp_path / "run")
    record = ship.ship(run, episodes=2, into=tmp_path / "trained")
    assert "--preset smoke" in record["command"] and record["stock_episodes"] == 2
    expected = json.loads((FIXTURE / "expected.json").read_text())
    (folder,) = (tmp_path / "trained").iterdir()
    np.testing.assert_allclose(load_policy(folder)(expected["obs"]), expected["action"], atol=1e-6)
