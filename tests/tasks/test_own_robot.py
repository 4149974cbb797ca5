"""The example arm, as the manual presents it."""

import json

import pytest

from acdc_experiments.fidelity import agreement

ARM = "examples.arm:Arm"


def test_it_passes_the_checks(acdc):
    code, printed, _ = acdc("check", ARM)
    assert code == 0, printed


@pytest.mark.slow
def test_a_step_on_mjx_is_c_mujoco_s():
    assert agreement.summarize(agreement.one_step_errors(ARM, "mjx"))["passed"]


@pytest.mark.slow
def test_it_learns_and_can_be_filmed(acdc, tmp_path, require_opengl):
    require_opengl()
    acdc("train", ARM, "--config", "examples/arm.toml", "--out", tmp_path / "run")
    film = tmp_path / "arm.gif"
    printed = acdc("eval", tmp_path / "run", "--import-code", "--video", film, "--json")[1]
    assert json.loads(printed)["success_rate"] >= 0.85 and film.stat().st_size
