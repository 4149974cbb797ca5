"""Every built-in policy in ONNX Runtime, against its agent. The converter takes seconds to load."""

import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import onnxruntime
import pytest

from acdc_envs import Observation, UsageError
from acdc_jax import Config, load_policy
from acdc_jax.policy import onnx
from acdc_jax.policy.agent_policy import AgentPolicy

FIXTURES = Path(__file__).parents[1] / "fixtures"
pytestmark = pytest.mark.slow


def untrained(**settings):
    agent = Config(**{"task": "probes:Point", "preset": "smoke"} | settings).trainer().agent
    return AgentPolicy(
        agent, jax.tree.map(lambda x: x + 0.05, jax.jit(agent.init)(jax.random.key(0)))
    )


def assert_acts_as(model, policy):
    session, rng = onnxruntime.InferenceSession(model), np.random.default_rng(0)
    assert [one.name for one in session.get_inputs()] == [*Observation._fields]
    for rows in (1, 7):
        obs = {
            one.name: rng.normal(size=(rows, one.shape[1])).astype("f")
            for one in session.get_inputs()
        }
        np.testing.assert_allclose(session.run(["action"], obs)[0], policy(obs), atol=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {"task": "fetch_push", "preset": "fast"},
        {"agent": "sac", "actor": "residual"},
        {"agent": "td3", "task": "probes:PointSeenFromItsGoal"},
        {"agent": "tqc", "network_precision": "tensorfloat32"},
        {"agent": "crl"},
        {"task": "fetch_push", "history_steps": 2, "object_mass": "1:2", "critic_parameters": True},
        {"task": "point_mass"},
        {"task": "probes:Countdown"},
        {"actor": "own_agents:NormalisedActor"},
    ],
    ids=str,
)
def test_a_policy_acts_the_same_in_onnx_runtime(settings):
    assert_acts_as(onnx.onnx_bytes(policy := untrained(**settings)), policy)


def test_what_cannot_be_converted_or_converts_wrongly_is_refused(monkeypatch):
    with pytest.raises(UsageError, match="cannot be exported to ONNX"):
        onnx.onnx_bytes(untrained(agent="own_agents:OnTheHost"))
    convert, other = onnx._convert, untrained(agent="own_agents:Cautious")
    monkeypatch.setattr(onnx, "_convert", lambda _, record: convert(other, record))
    with pytest.raises(UsageError, match="acts unlike the agent"):
        onnx.onnx_bytes(untrained())


@pytest.mark.parametrize("version", [1, 2])
def test_the_command_exports_a_stored_run_quietly_and_replaces_only_exports(
    version, acdc, tmp_path
):
    run, file = FIXTURES / f"format_{version}" / "run", tmp_path / "policy.onnx"
    file.write_text("mine")
    assert acdc("export", run, file)[0] == 2 and file.read_text() == "mine"
    file.unlink()
    command = [sys.executable, "-m", "acdc_experiments", "export", run, file]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert_acts_as(file.read_bytes(), load_policy(run))
    assert acdc("export", run, file)[0] == 0
