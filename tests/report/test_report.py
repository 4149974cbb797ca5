"""`acdc report` on run folders written here, with curves whose statistics are known."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from acdc_experiments.report import published
from acdc_experiments.report.labels import physics_notes
from acdc_experiments.report.rankings import ranking_rows
from acdc_experiments.report.results import read_results
from acdc_experiments.report.searches import search_rows, search_table
from acdc_experiments.report.summaries import efficiency_row, final_row
from acdc_experiments.sweeps.ranges import Range
from acdc_experiments.sweeps.study import Study
from acdc_experiments.sweeps.trials import Trial, Trials
from made_up_runs import conditions, rows, write_manifest, write_run

AWKWARD = r"=a_b&$\frac{$ 5% <script>#~^[é]:X"


@pytest.fixture
def unfinished(tmp_path):
    for seed, curve in enumerate([[0, 1, 1], [0, 0.5, 0.7], [0.2, 0.96, 1]]):
        write_run(tmp_path / f"acdc{seed}", curve, seed=seed)
    write_run(tmp_path / "acdc3", [0], seed=3, epochs=3)
    write_run(tmp_path / "acdc4", [0, 0, 0], seed=4).write_failure("diverged")
    write_run(tmp_path / "her0", [0, 0.2], replay="her", epochs=3)
    write_run(tmp_path / "her1", [0.4], replay="her", epochs=3, seed=1)
    write_run(tmp_path / "own", [0, 0, 0.8], {"replay": AWKWARD, "task": AWKWARD})
    write_run(tmp_path / "torn", [0, 0, 0], seed=9).write_metrics([{"epoch": 2}])
    shutil.copytree(tmp_path / "acdc0", tmp_path / "copy")
    planned = [{"out": tmp_path / name, "epochs": 3} for name in ("acdc0", "later")]
    write_manifest(tmp_path, "study", planned, 20)
    return tmp_path


def test_sampling_is_averaged_over_seeds(tmp_path, acdc):
    write_run(tmp_path / "her", [0, 1], replay="her")
    for seed, share in enumerate([0.25, 0.75]):
        run = write_run(tmp_path / f"ac{seed}", [0, 1], replay="ac", seed=seed)
        lines = run.read_metrics()
        run.write_metrics([x | {"effective_sample_share": share / x["epoch"]} for x in lines])
    assert acdc("report", tmp_path)[0] == 0
    table = rows(tmp_path / "report/sampling.csv")
    found = [(row["replay"], row["effective_sample_share"], row["lambda"]) for row in table]
    assert found == [("ac", "0.5", ""), ("ac", "0.25", "")]


def test_a_run_from_before_a_setting_pools_with_its_default(tmp_path):
    older = write_run(tmp_path / "older", [0.5])
    older.write_config({k: v for k, v in older.read_config().items() if k != "return_steps"})
    write_run(tmp_path / "same", [0.5], seed=1)
    write_run(tmp_path / "other", [0.5], seed=2, return_steps=3)
    assert sorted(len(condition.records) for condition in conditions(tmp_path)) == [1, 2]


def test_a_seed_added_by_another_command_joins_the_earlier_ones(tmp_path):
    for seed, names in enumerate([["first", "never"], ["second"]]):
        write_run(tmp_path / names[0], [0, 1], seed=seed)
        write_manifest(tmp_path, "study", [{"out": tmp_path / n, "epochs": 2} for n in names], 1)
    (condition,), (problem,) = read_results(tmp_path, None)
    assert condition.scores().tolist() == [1, 1] and problem[:2] == ("never", "missing")


def test_studies_that_score_different_windows_are_not_mixed(tmp_path, acdc):
    write_run(tmp_path / "run", [0, 0, 1])
    for name, epochs, window in [("a", 3, 1), ("b", 2, 2)]:
        write_manifest(tmp_path, name, [{"out": tmp_path / "run", "epochs": epochs}], window)
    code, _, error = acdc("report", tmp_path)
    assert code == 2 and "last 1 and 2 epochs: choose with --last-epochs" in error
    assert conditions(tmp_path, 1)[0].scores().tolist() == [1]


def test_an_unfinished_sweep(unfinished, acdc):
    assert acdc("report", unfinished, "--last-epochs", 2)[0] == 0
    out = unfinished / "report"
    own, acdc_row, her = rows(out / "final.csv")
    counts = "seeds", "failed_seeds", "epochs", "planned_epochs"
    assert [[row[key] for key in counts] for row in (acdc_row, her)] == [[*"3133"], [*"2013"]]
    assert (float(acdc_row["mean"]), float(her["mean"])) == (0.86, 0.2)  # 1, 0.6 and 0.98.
    assert float(acdc_row["deviation"]) == pytest.approx(0.225389) and own["deviation"] == ""
    timed = rows(out / "efficiency.csv")[1]
    keys = "time_to_threshold", "steps_to_threshold", "seeds_reaching", "regret"
    assert [float(timed[key]) for key in keys] == [2, 20, 2, 1.04]
    assert {row["run"]: row["state"] for row in rows(out / "problems.csv")} == {
        **dict.fromkeys(["acdc3", "her0", "her1"], "unfinished"),
        **{"acdc4": "failed", "copy": "repeated", "later": "missing", "torn": "unreadable"},
    }

    page = (out / "index.html").read_text("utf-8")
    assert "3 (+1 failed)" in page and "1 of 3" in page and str(unfinished) not in page
    assert "<script>" not in page and "&lt;script&gt;" in page and own["task"] == f"'{AWKWARD}"
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))
    for figure in ("curves", "interquartile"):
        assert (out / f"{figure}.pdf").read_bytes().startswith(b"%PDF")
        assert (out / f"{figure}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_tables_compile_and_keep_users_text(unfinished, acdc):
    acdc("report", unfinished)
    out = unfinished / "report"
    subprocess.run(["pdflatex", "-halt-on-error", "tables.tex"], cwd=out, check=True, input=b"")
    assert "Missing character" not in (out / "tables.log").read_text("latin-1")


@pytest.mark.parametrize(
    ("stored", "shown"),
    [
        ({"actor_lr": 0.5}, "actor_lr=0.5"),
        ({"model_hash": "b"}, "model_hash=b"),
        ({"backend": "mjx"}, "backend=mjx"),
        ({"versions": {"mujoco-core": "9"}}, "mujoco-core version=9"),
        ({"epochs": 2}, "epochs=2"),
    ],
)
def test_unlike_runs_are_not_pooled_and_say_how_they_differ(stored, shown, tmp_path):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [1], {"device": "another", "wandb": "on"}, seed=1)
    write_run(tmp_path / "c", [0], stored, seed=2)
    seeds = {one.label: len(one.counted) for one in conditions(tmp_path)}
    assert seeds.pop(f"DDPG+ACDC, {shown}") == 1 and [*seeds.values()] == [2]


def test_a_study_s_label_does_not_join_runs_of_different_physics(tmp_path):
    labels = {tmp_path / name: "Mine" for name in "ab"}
    for seed, folder in enumerate(labels):
        write_run(folder, [1], {"model_hash": folder.name}, seed=seed)
    write_manifest(tmp_path, "study", [], 1, labels=labels)
    assert [c.label for c in conditions(tmp_path)] == ["Mine, model_hash=a", "Mine, model_hash=b"]


def test_a_report_says_if_a_task_s_methods_had_different_physics(tmp_path, acdc):
    write_run(tmp_path / "her", [1], replay="her")
    write_run(tmp_path / "egg", [1], {"model_hash": "c"}, task="hand_egg_full")
    assert not physics_notes(conditions(tmp_path))
    write_run(tmp_path / "acdc", [1], {"model_hash": "b"})
    printed, out = acdc("report", tmp_path)[1], tmp_path / "report"
    files = [(out / name).read_text("utf-8") for name in ("index.html", "scores.tex", "final.tex")]
    assert all("hash is b for DDPG+ACDC, and a for DDPG+HER." in x for x in [printed, *files])


def test_failed_seeds_are_counted_in_every_table_and_format(tmp_path, acdc):
    """Two of ACDC's three seeds fail, and both of EBP's."""
    for replay, seeds, failed in [("her", 2, 0), ("acdc", 3, 2), ("ebp", 2, 2)]:
        for seed in range(seeds):
            curve = [0] if seed < failed else [0, 0.9 if replay == "her" else 1]
            run = write_run(tmp_path / f"{replay}{seed}", curve, replay=replay, seed=seed, epochs=2)
            run.write_metrics([x | {"eval_return": x["success_rate"]} for x in run.read_metrics()])
            run.write_failure("diverged" if seed < failed else None)
    printed = acdc("report", tmp_path, "--baseline", "DDPG+HER", "--threshold", 0.5)[1]
    out = tmp_path / "report"
    texts = [
        printed,
        (out / "index.html").read_text("utf-8"),
        (out / "scores.tex").read_text("utf-8"),
    ]
    for name in ("final", "returns", "efficiency", "savings", "interquartile"):
        counts = {row["method"]: row["failed_seeds"] for row in rows(out / f"{name}.csv")}
        assert counts == {"DDPG+HER": "0", "DDPG+ACDC": "2", "DDPG+EBP": "2"}, name
        texts.append((out / f"{name}.tex").read_text("utf-8"))
    for text in texts:
        lines = re.findall(r"(?m)(?:^|[|&] |<td>)DDPG\+(?:ACDC|EBP)(?: |</td>).*", text)
        assert len(lines) >= 2 and all("2 failed" in line for line in lines), text
    first = rows(out / "comparisons.csv")[0]
    assert (first["failed_seeds"], first["rival"], first["probability"]) == (
        "2",
        "DDPG+HER",
        "0.333333",
    )
    assert rows(out / "curves.csv")[0]["failed_seeds"] == "2"
    assert "1 of 3 (2 failed)" in printed and "0 of 2 (2 failed)" in printed


@pytest.mark.parametrize(
    ("settings", "last_epochs", "paper"),
    [
        ({}, 20, (0.69, "Table 1", 62.8)),
        ({}, 5, (0.53, "Table 6", 62.8)),
        ({"replay": "her", "agent": "sac"}, 20, (0.2, "Table 1", None)),
        ({"quality_sigma": 0.5}, 20, (0.61, "Table 4", None)),
        ({}, 10, (None, None, 62.8)),
        ({"epochs": 50}, 20, (None, None, None)),
        ({"batch_size": 256}, 20, (None, None, None)),
        ({"preset": "fast"}, 20, (None, None, None)),
        ({"stored": {"substitute_shape": "a capsule"}}, 20, (None, None, None)),
    ],
)
def test_the_paper_s_figure_needs_the_paper_s_protocol(settings, last_epochs, paper, tmp_path):
    write_run(tmp_path / "run", [0.5] * 100, task="hand_egg_full", **settings)
    (condition,) = conditions(tmp_path, last_epochs)
    row = final_row(condition) | efficiency_row(condition, None)
    assert (row["paper_mean"], row["paper_source"], row["paper_regret"]) == paper


@pytest.mark.parametrize("name", ["table1", "table3", "table4", "table5", "table6"])
def test_every_row_of_a_shipped_table_finds_the_paper_s_figure(name, tmp_path):
    study = Study.read(name, {"seed": 0})
    for number, config in enumerate(study.configs()):
        write_run(tmp_path / str(number), [0] * 100, **config.asked)
    found = conditions(tmp_path, study.report.last_epochs)
    assert found and all(published.published(condition, "mean") for condition in found)


def test_a_search_counts_each_trial_s_failed_seeds(tmp_path):
    for seed in range(3):
        write_run(tmp_path / str(seed), [1], seed=seed).write_failure("diverged" if seed else None)
    trial = Trial({"actor_lr": 0.1}, {tmp_path / str(seed): 1 for seed in range(3)})
    Trials({"actor_lr": Range(0.1, 1.0, False)}, [trial], {}).write(tmp_path / "a.search.json")
    (row,) = search_rows(tmp_path, 0)["search"]
    assert row["failed_seeds"] == 2 and search_table([row]).rows[0]["Score"] == "2 of 3 failed"


def test_a_method_is_scored_over_all_tasks_only_if_it_has_them_all(tmp_path):
    for task, replay in (("fetch_push", "her"), ("fetch_push", "acdc"), ("hand_reach", "acdc")):
        write_run(tmp_path / task / replay, [1], task=task, replay=replay)
    ranked = ranking_rows(conditions(tmp_path))["interquartile"]
    overall = [(row["method"], row["runs"]) for row in ranked if row["task"] == "all tasks"]
    assert overall == [("DDPG+ACDC", 2)]


def test_a_sweep_that_has_not_begun_and_one_of_the_first_format(acdc, tmp_path):
    fixture = Path(__file__).parents[1] / "fixtures" / "format_1"
    shutil.copy(fixture / "study.sweep.json", tmp_path)
    for folder, seeds, missing in ((tmp_path, [], 2), (fixture, [1, 1, 1], 1)):
        report = json.loads(acdc("report", folder, "--out", tmp_path / "out", "--json")[1])
        assert [row["seeds"] for row in report["final"]] == seeds
        assert [row["state"] for row in report["problems"]] == ["missing"] * missing


def test_an_empty_folder_and_someone_else_s_report_are_refused(acdc, tmp_path):
    assert "holds no runs" in acdc("report", tmp_path)[2]
    write_run(tmp_path / "run", [1])
    (tmp_path / "report").mkdir()
    (mine := tmp_path / "report" / "index.html").write_text("mine")
    assert acdc("report", tmp_path)[0] == 2 and mine.read_text() == "mine"
