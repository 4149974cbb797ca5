"""The window of a final score, and runs whose epochs differ in length."""

import json

import numpy as np
import pytest

from acdc_experiments.report import curricula, curves, figures, summaries
from acdc_experiments.report.style import Layout
from made_up_runs import conditions, rows, write_manifest, write_run

RISING = [0.1] * 10 + [0.9, 1.0]


@pytest.mark.parametrize(("epochs", "window"), [(1, 1), (2, 1), (12, 2), (100, 20), (200, 40)])
def test_the_final_score_averages_the_last_fifth(epochs, window, tmp_path):
    write_run(tmp_path / "run", [0] * (epochs - window) + [1] * window)
    (condition,) = conditions(tmp_path)
    assert (condition.last_epochs, condition.scores().tolist()) == (window, [1])


def test_a_run_under_way_is_scored_on_the_last_fifth_of_what_it_has_done(tmp_path):
    write_run(tmp_path / "run", RISING, epochs=100)
    assert conditions(tmp_path)[0].scores() == pytest.approx([0.95])


def test_every_form_of_the_report_says_the_window(tmp_path, acdc):
    for replay in ("her", "acdc"):
        write_run(tmp_path / replay, RISING, replay=replay)
    printed, out = acdc("report", tmp_path)[1], tmp_path / "report"
    assert "| 0.95    | last 2 epochs |" in printed
    assert '0.95</td><td class="number">last 2 epochs' in (out / "index.html").read_text("utf-8")
    for name in ("final", "interquartile", "comparisons"):
        assert "last 2 epochs" in (out / f"{name}.tex").read_text("utf-8")
        assert {row["last_epochs"] for row in rows(out / f"{name}.csv")} == {"2"}


@pytest.mark.parametrize(
    ("epochs", "stored", "window"), [(12, 20, 2), (100, 20, 20), (200, 20, 20), (12, 5, 5)]
)
def test_an_older_sweep_s_default_window_is_kept_unless_it_spans_too_much(
    epochs, stored, window, tmp_path
):
    write_run(tmp_path / "run", [0] * epochs)
    older = {"format_version": 1, "last_epochs": stored, "runs": {"run": epochs}}
    (tmp_path / "study.sweep.json").write_text(json.dumps(older))
    assert conditions(tmp_path)[0].last_epochs == window


@pytest.mark.parametrize(("asked", "window"), [(20, 20), (0, 10)])
def test_a_study_gets_the_window_that_it_asks_for(asked, window, tmp_path):
    write_run(tmp_path / "run", [0] * 50)
    write_manifest(tmp_path, "study", [{"out": tmp_path / "run", "epochs": 50}], asked)
    assert conditions(tmp_path)[0].last_epochs == window


def test_studies_conflict_only_if_their_windows_come_out_different(tmp_path, acdc):
    write_run(tmp_path / "run", RISING)
    planned = [{"out": tmp_path / "run", "epochs": 12}]
    write_manifest(tmp_path, "plain", planned, 0)
    write_manifest(tmp_path, "chosen", planned, 2)
    assert conditions(tmp_path)[0].last_epochs == 2
    write_manifest(tmp_path, "chosen", planned, 3)
    assert "last fifth of each run and the last 3 epochs" in acdc("report", tmp_path)[2]


def test_a_longer_seed_is_pooled_with_the_others_over_the_first_epochs(tmp_path, acdc):
    write_run(tmp_path / "long", [0, 0.2, 1, 1], seed=0)
    write_run(tmp_path / "short", [0, 0.4], seed=1)
    for words, expected in [((), [(1, 2), (1, 4)]), (("--first-epochs", 2), [(2, 2)])]:
        report = json.loads(acdc("report", tmp_path, "--json", *words)[1])
        assert sorted((row["seeds"], row["epochs"]) for row in report["final"]) == expected
        assert not report["problems"]
    assert report["final"][0]["mean"] == pytest.approx(0.3)


@pytest.fixture
def unequal(tmp_path):
    """By epochs HER looks the quicker. By steps, it needs 2,000 where ACDC needs 300."""
    her = write_run(tmp_path / "her", [0, 1], replay="her", epoch_steps=1000)
    acdc = write_run(tmp_path / "acdc", [0, 0.5] + [1] * 13, epoch_steps=100)
    for run in (her, acdc):
        run.append_points("contexts", 2, [[0.5]])
    write_run(tmp_path / "begun", [0], replay="ebp", epochs=9, epoch_steps=50)
    return tmp_path


def test_unequal_epochs_are_compared_by_steps(unequal, acdc):
    assert acdc("report", unequal)[0] == 0
    keys = "steps", "steps_to_threshold", "shared_steps", "regret_in_steps"
    table = rows(unequal / "report" / "efficiency.csv")
    assert {row["replay"]: [row[key] for key in keys] for row in table} == {
        "acdc": ["1500", "300", "1500", "200.0"],  # 100 + 75 + 25
        "her": ["2000", "2000", "1500", "1375.0"],  # 1,000, then 500 steps from 0 to 0.5
        "ebp": ["50", "", "1500", ""],
    }
    latex = (unequal / "report" / "efficiency.tex").read_text("utf-8")
    assert "Median curve's steps & Seeds reaching & Regret in steps \\\\" in latex
    assert "200 of 1,500" in latex and "1,375 of 1,500" in latex
    assert "1,500; 2,000" in (unequal / "report" / "comparisons.tex").read_text("utf-8")


def test_a_brief_finished_trial_leaves_the_regret_of_the_others_as_it_was(unequal):
    def regrets():
        found = summaries.efficiency_rows(conditions(unequal), None)
        return {row["replay"]: (row["regret_in_steps"], row["shared_steps"]) for row in found}

    before = regrets()
    write_run(unequal / "trial", [0], replay="uniform", epoch_steps=50)
    assert regrets() == before | {"uniform": (None, 1500)}
    write_run(unequal / "ends early", [1] * 15, replay="cher", epoch_steps=10)
    assert regrets()["cher"] == (pytest.approx(5), 150)


def test_curves_are_against_steps_unless_another_axis_is_asked_for(unequal):
    acdc, _, her = conditions(unequal)
    layout = Layout(methods=(acdc.label, her.label))
    for axis, title, ends in [
        ("steps", "Environment steps", [1500, 2000]),
        ("epochs", "Epochs", [15, 2]),
    ]:
        (panel,) = figures.learning_curves(
            curves.curves_by_figure([acdc, her], axis, "range")["curves"], layout
        ).axes
        assert panel.get_xlabel() == title
        assert [line.get_xdata()[-1] for line in panel.lines] == ends
    panels = curricula.context_paths([acdc, her], layout).axes[:2]
    points = [panel.collections[0].get_offsets() for panel in panels]
    np.testing.assert_array_equal(points, [[[200, 0.5]], [[2000, 0.5]]])
