"""A user's own agent and networks, from `acdc check` to a report."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

from acdc_envs import Observation, UsageError
from acdc_jax import Config, load_policy, train
from acdc_jax.agents import AGENTS
from acdc_jax.agents.acting import mlp_arrays
from acdc_jax.networks import CRITICS
from acdc_jax.policy.agent_policy import AgentPolicy
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.runs.run import Run
from run_files import results

EXAMPLES = Path(__file__).parents[2] / "examples"
SMALL = {"task": "probes:Point", "preset": "smoke", "replay": "her", "epochs": 1}
OBS = Observation(*np.random.default_rng(0).uniform(0.4, 0.7, (3, 16, 3)).astype(np.float32))


def trained_agent(config):
    """The agent with the whole state of its checkpoint, as training would resume it."""
    run = Run(config)
    return AgentPolicy(run.trainer.agent, run.restore(jax.eval_shape(run.trainer.init)).agent)


@pytest.mark.parametrize(
    "target",
    [
        "examples.agent:MyAgent",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in [
                *AGENTS,
                *CRITICS,
                "examples.critic:MyCritic",
                "own_agents:NormalisedActor",
            ]
        ),
    ],
)
def test_correct_agents_and_networks_pass_the_check(target, acdc):
    code, printed, _ = acdc("check", target, "--task", "probes:Point")
    assert code == 0 and printed.count("ok ") == 6, printed


@pytest.mark.parametrize(
    ("role", "name", "cause"),
    [
        ("agent", "NoStepSize", "memory_lr"),
        ("agent", "NoMetrics", "lack actor_loss, critic_loss"),
        ("agent", "TakenName", "itself logs success_rate"),
        ("agent", "OwnLambda", "itself logs lambda"),
        ("agent", "OnlyState", "must return the state and"),
        ("agent", "Branching", "own_agents.py:"),
        ("critic", "Squeezed", "own_agents.py:"),
        ("critic", "OneOutput", "must give (97, 3)"),
    ],
)
def test_a_slip_is_named_before_anything_is_written(role, name, cause, acdc, tmp_path):
    flags = f"--{role}", f"own_agents:{name}", "--preset", "smoke", "--out", tmp_path / "run"
    code, _, error = acdc("train", "probes:Point", *flags)
    assert code == 2 and cause in error and not list(tmp_path.iterdir())
    code, printed, _ = acdc("check", f"own_agents:{name}", "--task", "probes:Point")
    assert code == 1 and cause in printed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"), [("FrozenActor", "changed no action"), ("OnTheHost", "calls the host")]
)
def test_the_check_finds_what_tracing_alone_does_not(name, cause, acdc):
    code, printed, _ = acdc("check", f"own_agents:{name}", "--task", "probes:Point")
    assert code == 1 and cause in printed


@pytest.mark.slow
def test_without_goals_an_agent_learns_from_clipped_actions_and_the_true_count(tmp_path):
    train(
        {"task": "probes:Countdown", "agent": "own_agents:Wild", "preset": "smoke", "out": tmp_path}
    )
    last = RunFolder(tmp_path).read_metrics()[-1]
    assert last["largest"] == 1 and last["seen"] == last["episodes"] > 0


def test_an_actor_with_the_mlp_s_layer_names_acts_as_itself_and_is_no_npz(acdc, tmp_path):
    config = Config(**SMALL, actor="own_agents:NormalisedActor", actor_gain=2, out=tmp_path / "run")
    run = train(config)
    expected = trained_agent(config)(OBS)
    assert acdc("train", "--config", run / "config.json", "--out", run, "--keep", "policy")[0] == 0
    assert not (run / "checkpoints/1/state").exists()
    np.testing.assert_array_equal(load_policy(run, import_code=True)(OBS), expected)
    assert not any("critic" in name for name in SavedPolicy.of(run).arrays)
    with pytest.raises(UsageError, match="--import-code"):
        load_policy(run)
    assert acdc("eval", run, "--import-code", "--episodes", 2)[0] == 0
    code, _, error = acdc("export", run, tmp_path / "policy.npz")
    assert code == 2 and ".onnx" in error and not (tmp_path / "policy.npz").exists()

    RunFolder(run).write_config(RunFolder(run).read_config() | {"hidden_size": 8})
    with pytest.raises(UsageError, match="not those that it was trained with"):
        load_policy(run, import_code=True)


@pytest.mark.parametrize(("name", "is_plain"), [("Tuned", True), ("Cautious", False)])
def test_an_agent_that_changes_how_it_acts_has_no_plain_arrays(name, is_plain):
    agent = Config(**SMALL, agent=f"own_agents:{name}").trainer().agent
    assert (mlp_arrays(agent, jax.jit(agent.init)(jax.random.key(0))) is not None) == is_plain


@pytest.mark.slow
def test_a_user_s_on_policy_agent_is_scored_with_its_noise_as_ours_is(acdc, tmp_path):
    scores = []
    for agent in ("ppo", "own_agents:OwnPpo"):
        out = tmp_path / agent[:3]
        train({"task": "point_mass", "agent": agent, "preset": "smoke", "epochs": 1, "out": out})
        scores.append(json.loads(acdc("eval", out, "--import-code", "--json")[1])["eval_return"])
    assert scores[0] == scores[1] > 0


@pytest.mark.slow
def test_copies_of_the_examples_go_through_every_command(acdc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLES / "agent.py", "my_agent.py")
    shutil.copy(EXAMPLES / "critic.py", "my_critic.py")
    parts = "--agent", "my_agent:MyAgent", "--critic", "my_critic:MyCritic"
    command = "train", "fetch_reach", "--preset", "smoke", *parts, "--bilinear-size", 4
    assert acdc("check", "my_agent:MyAgent")[0] == 0
    for out, epochs in [("resumed", 1), ("resumed", 2), ("unbroken", 2)]:
        assert acdc(*command, "--out", out, "--epochs", epochs)[0] == 0
    assert results(tmp_path / "resumed") == results(tmp_path / "unbroken")
    assert RunFolder(tmp_path / "resumed").read_metrics()[-1]["value_loss"] > 0
    assert acdc("eval", "resumed", "--episodes", 2)[0] == 0

    Path("study.toml").write_text(
        'task = "fetch_reach"\npreset = "smoke"\nreplay = "her"\nepochs = 1\n'
        '[grid]\nagent = ["my_agent:MyAgent", "td3"]\nvalue_lr = [1e-3, 1e-4]\nseed = [0, 1]'
    )
    plan = json.loads(acdc("sweep", "study.toml", "--dry-run", "--json")[1])
    assert (plan["runs"], plan["compilations"]) == (6, 2)
    assert acdc("sweep", "study.toml")[0] == 0 and len(find_runs(Path("runs/study"))) == 6
    code, printed, _ = acdc("report", "runs/study")
    assert code == 0 and "my_agent:MyAgent+HER, value_lr=0.0001" in printed and "TD3+HER" in printed
