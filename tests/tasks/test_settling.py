"""The Hand's settled starts, which are kept between processes."""

import joblib
import mujoco
import numpy as np
import pytest

from acdc_envs.tasks.hand import settling

FALLING = """
<mujoco><option gravity="0 0 {gravity}"/><worldbody><body>
<joint name="height" type="slide"/><geom size="0.1"/>
</body></worldbody><actuator><motor joint="height" ctrlrange="0 4"/></actuator></mujoco>"""
CASES = [(-10, 1.0, 5), (-5, 1.0, 5), (-10, 2.0, 5), (-10, 1.0, 6)]


def settled(gravity, height, substeps):
    model = mujoco.MjModel.from_xml_string(FALLING.format(gravity=gravity))
    qpos, qvel = settling.settle(model, np.array([[height]]), substeps, None, np.zeros((1, 0)))
    data = mujoco.MjData(model)
    data.qpos, data.ctrl = height, 2
    mujoco.mj_step(model, data, substeps)
    np.testing.assert_array_equal([qpos[0], qvel[0]], np.float32([data.qpos, data.qvel]))


@pytest.fixture
def simulations(tmp_path, monkeypatch):
    """Return a list that grows whenever starts are simulated, and not read."""
    made, batch = [], settling.Batch
    joblib.memory._FUNCTION_HASHES.clear()
    monkeypatch.setattr(settling, "cache_folder", lambda name: tmp_path / name)
    monkeypatch.setattr(settling, "Batch", lambda *sizes: made.append(sizes) or batch(*sizes))
    return made


def test_starts_are_read_back_only_for_the_same_model_drop_and_time(simulations):
    for case in CASES * 2:
        settled(*case)
    assert len(simulations) == len(CASES)


@pytest.mark.parametrize("name", ["output.pkl", "func_code.py"])
def test_damaged_starts_are_simulated_again(name, simulations, tmp_path):
    settled(*CASES[0])
    (file,) = tmp_path.rglob(name)
    file.write_bytes(file.read_bytes()[:-20] + b"\xff" * 20)
    joblib.memory._FUNCTION_HASHES.clear()  # As in a new process.
    settled(*CASES[0])
    assert len(simulations) == 2


def test_a_folder_that_cannot_be_written_costs_only_time(simulations, tmp_path):
    (tmp_path / "starts").touch()
    for _ in range(2):
        settled(*CASES[0])
    assert len(simulations) == 2
