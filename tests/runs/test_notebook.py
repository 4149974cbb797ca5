"""What a researcher does from Python: classes, callbacks, opening a run, and starting from one."""

import json
import shutil
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

from acdc_envs import UsageError
from acdc_jax import (
    Config,
    Ddpg,
    Hindsight,
    diversity_score,
    load_policy,
    load_run,
    quality_score,
    train,
)
from examples.puck import Puck
from run_files import checkpoints, results, saved_state

ROOT = Path(__file__).parents[2]
SETTINGS = {"task": Puck, "preset": "smoke", "goal_difference": True, "epochs": 3}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(SETTINGS | {"out": tmp_path_factory.mktemp("run")})


def first_steps(opened):
    episodes = opened.buffer
    return {
        "observation": episodes.observation[:, 0],
        "achieved_goal": episodes.achieved_goal[:, 0],
        "desired_goal": episodes.desired_goal,
    }


def test_classes_stand_for_their_names():
    class Mine(Hindsight):
        pass

    assert Config("fetch_push", agent=Ddpg, replay=Hindsight) == Config("fetch_push", replay="her")
    assert type(Config(Puck, replay=Mine).trainer().replay) is Mine
    with pytest.raises(UsageError, match="not a subclass of Teacher"):
        Config(Puck, teacher=Mine)


def test_a_callback_stops_a_run_that_then_resumes(run, tmp_path, capsys):
    seen = []
    train(SETTINGS | {"out": tmp_path}, lambda line: seen.append(line) or line["epoch"] == 2)
    assert [line["epoch"] for line in seen] == [1, 2] and checkpoints(tmp_path)[-1] == "2"
    shown = capsys.readouterr().err
    best = max(line["success_rate"] for line in seen)
    assert (
        shown.count("compiling") == 1 and "2/3  400 steps" in shown and f"best {best:.2f}" in shown
    )
    train(SETTINGS | {"out": tmp_path}, callback=len)  # Only True stops it.
    assert results(tmp_path) == results(run)


def test_q_values_are_the_critic_s_in_float64(run):
    opened, state = load_run(run), saved_state(run, 3)
    obs, action = first_steps(opened), opened.buffer.action[:, 0]
    goal = obs["desired_goal"]
    raw = np.hstack([obs["observation"], goal, goal - obs["achieved_goal"]]).astype(float)
    x = ((raw - state["agent.normalizer.mean"]) / state["agent.normalizer.std"]).clip(-5, 5)
    x = np.hstack([x, action])
    for index in range(4):
        layer = f"agent.params.critic.params.layer_{index}"
        x = (x.clip(0) if index else x) @ state[f"{layer}.kernel"] + state[f"{layer}.bias"]
    np.testing.assert_allclose(opened.q(obs, action), x[:, 0], atol=1e-5)
    one = {name: field[0] for name, field in obs.items()}
    assert opened.q(one, action[0]).shape == () and opened.q(one, action).shape == (24,)
    with pytest.raises(UsageError, match="action must have 2"):
        opened.q(one, np.zeros(3))


def test_scores_belong_to_their_episodes(run):
    opened = load_run(run)
    assert opened.config["epochs"] == len(opened.metrics) == 3
    episodes, scores = opened.buffer, opened.scores
    for row in (0, 11, 23):
        goals = episodes.achieved_goal[row]
        assert scores["diversity"][row] == pytest.approx(float(diversity_score(goals)), rel=1e-3)
        quality = quality_score(goals[-1], episodes.desired_goal[row])
        assert scores["quality"][row] == pytest.approx(float(quality), rel=1e-4)
    effective = 1 / np.square(scores["weight"]).sum()
    assert effective == pytest.approx(opened.metrics[-1]["effective_sample_size"], rel=1e-4)


def test_a_run_of_the_first_format_opens():
    opened = load_run(ROOT / "tests/fixtures/format_1/run")
    obs = first_steps(opened)
    assert np.isfinite(opened.q(obs, opened.policy(obs))).all()
    np.testing.assert_array_equal(
        load_policy(opened.path, epoch=len(opened.metrics))(obs), opened.policy(obs)
    )


def test_every_epoch_s_policy_is_kept(run, tmp_path, acdc):
    shorter, obs = (
        train(SETTINGS | {"epochs": 2, "out": tmp_path / "two"}),
        first_steps(load_run(run)),
    )
    np.testing.assert_array_equal(load_policy(run, epoch=2)(obs), load_policy(shorter)(obs))
    assert not np.array_equal(load_policy(run, epoch=2)(obs), load_policy(run)(obs))

    edited = shutil.copytree(run, tmp_path / "edited")
    lines = [line | {"success_rate": float(line["epoch"] == 2)} for line in load_run(run).metrics]
    (edited / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    acdc("export", edited, export := tmp_path / "best.npz", "--epoch", "best")
    calls = [shorter], [edited, "--epoch", "best"], [export]
    scores = {acdc("eval", *call, "--episodes", 4, "--json")[1] for call in calls}
    assert len(scores) == 1 and "success_rate" in scores.pop()
    assert "from 1 to 3" in acdc("eval", run, "--epoch", 4)[2]
    assert "other sizes" in acdc("eval", export, "--task", "fetch_reach")[2]


def test_a_run_starts_from_another_s_networks(run, tmp_path):
    still = {"actor_lr": 1e-20, "critic_lr": 1e-20, "seed": 5, "epochs": 1, "init_from": run}
    started = train(SETTINGS | still | {"out": tmp_path / "new"})
    before, after = saved_state(run, 3), saved_state(started, 1)
    for name in (name for name in before if name.startswith("agent.params")):
        np.testing.assert_array_equal(after[name], before[name])
    count = "agent.normalizer.count"
    assert after[count] == before[count] * 4 // 3 and after["buffer.size"] == 8
    source = load_run(started).config["started_from"]
    assert (source["run_id"], source["epoch"]) == (load_run(run).config["run_id"], 3)
    with pytest.raises(UsageError, match=r"is \(32,\) there and \(16,\) here"):
        train(SETTINGS | still | {"hidden_size": 16, "out": tmp_path / "narrow"})
    assert not (tmp_path / "narrow").exists()


@pytest.mark.slow
def test_the_tutorial_runs(tmp_path):
    notebook = nbformat.read(ROOT / "examples/tutorial.ipynb", as_version=4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    nbformat.write(notebook, tmp_path / "executed.ipynb")  # To look at, if this fails.
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    lines = "".join(output.get("text", "") for output in outputs)
    assert lines.count("compiling") == 1 and "epoch 1/" in lines and "\x1b" not in lines
    (folder,) = tmp_path.glob("runs/*")
    assert load_run(folder).metrics[-1]["success_rate"] >= 0.9
