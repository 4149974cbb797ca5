"""`acdc runs`."""

import json
import shutil
from pathlib import Path

import pytest

from made_up_runs import write_run
from run_files import contents

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture
def listed(acdc, tmp_path):
    def rows():
        code, printed, _ = acdc("runs", tmp_path, "--json")
        assert code == 0
        return {Path(row["folder"]).name: row for row in json.loads(printed)}

    return rows


def test_every_state_is_told_apart_and_nothing_is_written(listed, acdc, tmp_path):
    write_run(tmp_path / "finished", [0.9, 0.25], epoch_steps=600)
    (failed := write_run(tmp_path / "failed", [0.1])).write_failure("it diverged")
    with write_run(tmp_path / "stopped", [0.5], epochs=3).locked():
        pass
    (write_run(tmp_path / "unreadable", [1]).path / "config.json").write_text("{")
    with write_run(tmp_path / "running", [], epochs=3).locked(), failed.locked():
        before, rows, text = contents(tmp_path), listed(), acdc("runs", tmp_path)[1]
        assert contents(tmp_path) == before
    assert len(rows) == 5 and all(row["state"] == name for name, row in rows.items())
    assert len({frozenset(row) for row in rows.values()}) == 1
    keys = "epochs", "planned_epochs", "steps", "score"
    assert [rows["finished"][key] for key in keys] == [2, 2, 1200, 0.25]
    assert [rows["running"][key] for key in keys] == [0, 3, 0, None]
    assert "failed: it diverged" in text and "| 1,200 | 0.25 " in text


def test_settings_are_those_that_differ_without_what_follows_from_them(listed, tmp_path):
    write_run(tmp_path / "a", [1], batch_size=8, tensorboard=True)
    write_run(tmp_path / "b", [1, 1], {"model_hash": "b"}, batch_size=8, video_every=2)
    write_run(tmp_path / "c", [1], batch_size=8, agent="sac", discount=0.5, seed=1)
    usual = {"agent": "ddpg", "discount": 0.98, "seed": 0}
    assert {name: row["settings"] for name, row in listed().items()} == {
        "a": usual | {"model_hash": "a"},
        "b": usual | {"model_hash": "b"},
        "c": {"agent": "sac", "discount": 0.5, "seed": 1},
    }


def test_an_earlier_releases_run_without_goals_is_scored_by_its_return(listed, tmp_path):
    folder = shutil.copytree(FIXTURES / "format_1" / "walker", tmp_path / "walker")
    last, row = json.loads((folder / "metrics.jsonl").read_text()), listed()["walker"]
    assert (row["metric"], row["score"]) == ("eval_return", last["eval_return"])


def test_a_folder_without_runs_is_refused(acdc, tmp_path):
    assert acdc("runs", tmp_path)[0] == acdc("runs", tmp_path / "absent")[0] == 2
