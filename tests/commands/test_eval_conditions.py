"""`acdc eval` under other conditions than a policy trained in, and starting from a shipped one."""

import csv
import json

import jax
import numpy as np
import pytest

from acdc_envs import UsageError, make
from acdc_experiments.conditions import Grid
from acdc_jax import Config, load_policy, loop
from acdc_jax.policy.agent_policy import AgentPolicy
from acdc_jax.runs.run import Run

PUSH = "eval", "trained:fetch_push", "--episodes", 10, "--json"


def scores(acdc, *words):
    code, printed, error = acdc(*words)
    assert code == 0, error
    return json.loads(printed)


def test_lists_give_a_table_of_the_single_scores_and_a_heat_map(acdc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = scores(acdc, *PUSH, "--observation-noise", "0,0.3,0.0", "--action-delay", 0)
    clean, noisy = found["conditions"]
    assert clean["success_rate"] >= 0.9 and noisy["success_rate"] <= 0.3
    alone = scores(acdc, *PUSH, "--observation-noise", 0.3)
    assert noisy["median_final_distance"] == alone["median_final_distance"]
    rows = list(csv.DictReader((tmp_path / found["table"]).read_text().splitlines()))
    assert [row["observation_noise"] for row in rows] == ["0.0", "0.3"]
    assert float(rows[1]["success_rate"]) == noisy["success_rate"]
    assert (tmp_path / found["heat_map"]).read_bytes().startswith(b"\x89PNG")


def test_a_heat_map_puts_each_score_at_its_values():
    grid = Grid({"a": [1, 2], "fixed": [0], "b": [3, 4, 5]})
    rows = [one | {"success_rate": one["a"] / one["b"] / 2} for one in grid.conditions]
    axes = grid.heat_map(rows, "success_rate", "").axes[0]
    across, down = (
        [int(label.get_text()) for label in labels]
        for labels in (axes.get_xticklabels(), axes.get_yticklabels())
    )
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("b", "a")
    np.testing.assert_allclose(axes.images[0].get_array(), np.divide.outer(down, across) / 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [("--object-friction", "1,0.05"), ("--observation-noise", "0,0.3"), ("--action-delay", "0,8")],
)
def test_stock_gets_the_same_changes(acdc, tmp_path, change):
    usual, changed = scores(acdc, *PUSH, "--reference", *change, "--out", tmp_path)["conditions"]
    assert usual["success_rate"] >= 0.9 and changed["success_rate"] <= 0.5


@pytest.mark.slow
def test_a_policy_plays_another_task_of_its_sizes(acdc):
    assert scores(acdc, *PUSH, "--task", "fetch_slide")["success_rate"] <= 0.3
    assert scores(acdc, *PUSH, "--task", "examples.wall:PushWithWall")["success_rate"] > 0.3


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--task", "fetch_reach"], "other sizes"),
        (["--history-steps", "1"], "other sizes"),
        (["--start-pool", "5"], "no effect on FetchPush"),
        (["--tolerance-share", "0.5,1"], "how a policy is trained"),
        (["--task", "hand_egg_full", "--finger-inputs"], "how a policy is trained"),
        (["--object-mass", "1,,2"], "must be a number"),
        (["--object-mas", "1"], "--object-mass"),
        (["--action-delay", "0,1", "--video", "a.gif"], "one condition"),
        (["--out", "."], "lists of values"),
        (["--action-delay", "0,1", "--out", "."], "stays as it is"),
    ],
)
def test_a_wrong_call_is_refused_and_writes_nothing(acdc, tmp_path, monkeypatch, words, cause):
    monkeypatch.chdir(tmp_path)
    (mine := tmp_path / "conditions.csv").write_text("mine")
    code, _, error = acdc(*PUSH, *words)
    assert code == 2 and cause in error
    assert [*tmp_path.iterdir()] == [mine] and mine.read_text() == "mine"


def test_a_run_begins_with_the_actor_of_a_shipped_policy(tmp_path):
    start = {"init_from": "trained:fetch_push", "out": tmp_path}
    run = Run(Config("fetch_push", object_mass="1:2", critic_parameters=True, **start))
    agents = run.source.into(loop.init_runs(loop.stack([run.trainer])).agent, 0)
    state = jax.tree.map(lambda leaf: leaf[0], agents)
    obs = jax.jit(make("fetch_push", "native").start)(jax.random.key(0)).obs
    for actor in (state.actor, state.params["actor"]):
        ours = AgentPolicy(run.trainer.agent, state._replace(actor=actor))
        np.testing.assert_allclose(ours(obs), load_policy("trained:fetch_push")(obs), atol=1e-5)
    known = state.normalizer  # A cycle's new observations barely move it.
    later = known.including(np.tile(known.mean + known.std, (500, 1)), 0.01)
    np.testing.assert_allclose(later.std, known.std, rtol=0.02)
    assert (np.abs(later.mean - known.mean) < 0.02 * known.std).all()
    with pytest.raises(UsageError, match="sizes must be the same"):
        _ = Run(Config("fetch_push", hidden_size=32, **start)).source
