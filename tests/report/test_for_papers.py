"""Labels, styles, curves.csv and the main table: what goes from a report into a paper."""

import json
import shutil
import subprocess

import pytest
from PIL import Image

from acdc_envs import UsageError
from acdc_experiments.report import curves, figures
from acdc_experiments.report.style import Layout
from acdc_experiments.sweeps.study import Study
from made_up_runs import conditions, rows, write_manifest, write_run

OURS = r"_Ours & $\frac{ 5% <b> λ=0.3"


@pytest.fixture
def labelled(tmp_path):
    """Two tasks, the second without the first method."""
    labels = {}
    for task, replay, label in [
        ("fetch_push", "her", "Plain"),
        ("fetch_push", "acdc", OURS),
        ("hand_egg_full", "acdc", OURS),
    ]:
        for seed, last in enumerate([0.2, 0.4, 0.9]):
            folder = tmp_path / f"{task}-{replay}-{seed}"
            run = write_run(folder, [0, last], task=task, replay=replay, seed=seed)
            run.write_metrics(
                [x | {"seconds": x["epoch"] * (seed + 2)} for x in run.read_metrics()]
            )
            labels[folder] = label
    planned = [{"out": folder, "epochs": 2} for folder in labels]
    write_manifest(tmp_path, "study", planned, 1, labels=labels)
    return tmp_path


def test_a_study_labels_its_runs_without_changing_them(tmp_path):
    def read(runs):
        (file := tmp_path / "study.toml").write_text(f'task = "fetch_reach"\nruns = {runs}')
        return Study.read(str(file), {"out": str(tmp_path)}).resolve()

    named, manifest = read('[{label = " A\\nB ", replay = "her", seed = [0, 1]}, {replay = "ac"}]')
    plain, _ = read('[{replay = "her", seed = [0, 1]}, {replay = "ac"}]')
    assert [*manifest.labels.values()] == ["A B", "A B", ""]
    assert [dict(config) for config in named] == [dict(config) for config in plain]
    with pytest.raises(UsageError, match="label must be text"):
        read("[{label = 3}]")


def test_one_label_for_unlike_runs_gains_what_parts_them(tmp_path):
    for rate in (0.1, 0.2):
        write_run(tmp_path / str(rate), [1], actor_lr=rate)
    labels = {tmp_path / name: "Mine" for name in ("0.1", "0.2")}
    write_manifest(tmp_path, "study", [], 1, labels=labels)
    assert [c.label for c in conditions(tmp_path)] == ["Mine, actor_lr=0.1", "Mine, actor_lr=0.2"]


def test_labels_stay_text_and_can_be_replaced(labelled, acdc):
    printed = acdc("report", labelled, "--rename", "Plain", "=HER", "--json")[1]
    assert [row["method"] for row in json.loads(printed)["final"]] == ["=HER", OURS, OURS]
    out = labelled / "report"
    assert rows(out / "curves.csv")[0]["method"] == "'=HER"
    assert "<b>" not in (page := (out / "index.html").read_text("utf-8")) and "&lt;b&gt;" in page
    table = (out / "scores.tex").read_text("utf-8")
    assert r"Method & FetchPush & EggFull \\" in table and r"\label{tab:final-scores}" in table
    assert r"=HER & 0.50 $\pm$ 0.36 &  \\" in table and r"\_Ours \& \$" in table
    code, _, error = acdc("report", labelled, "--rename", "Plane", "HER")
    assert code == 2 and "Did you mean 'Plain'" in error


@pytest.mark.parametrize(("axis", "times"), [("steps", [10, 20]), ("seconds", [3, 6])])
def test_curves_csv_holds_what_is_drawn(axis, times, labelled, acdc):
    assert acdc("report", labelled, "--against", axis, "--columns", 1)[0] == 0
    table = rows(labelled / "report/curves.csv")
    points = [[float(row[key]) for key in ("x", "value", "low", "high")] for row in table]
    assert points == 3 * [[times[0], 0, 0, 0], [times[1], 0.4, 0.2, 0.9]]
    with Image.open(labelled / "report/curves.png") as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(3.25, abs=0.01)


@pytest.mark.parametrize(
    ("band", "named", "point"),
    [
        ("range", "lowest to highest seed", [0.4, 0.2, 0.9]),
        ("quartiles", "quartiles", [0.4, 0.3, 0.65]),
        ("deviation", "standard deviation", [0.5, 0.5 - 0.13**0.5, 0.5 + 0.13**0.5]),
        ("interval", "90% interval", [0.4, None, None]),
    ],
)
def test_a_band_is_named_in_its_figure(band, named, point, labelled):
    drawn = curves.curves_by_figure(conditions(labelled), "steps", band)["curves"]
    last = curves.curve_rows(drawn)[-1]
    assert [last[key] for key in ("value", "low", "high")] == pytest.approx(point)
    (legend,) = figures.learning_curves(drawn, Layout(methods=("Plain", OURS))).legends
    assert named in legend.get_title().get_text() and last["band"] == band


def test_the_band_that_is_asked_for_is_that_of_returns_too_and_the_page_names_it(tmp_path, acdc):
    for seed in range(8):
        run = write_run(tmp_path / str(seed), [seed / 10], seed=seed)
        run.write_metrics([line | {"eval_return": seed} for line in run.read_metrics()])
    assert acdc("report", tmp_path, "--band", "interval")[0] == 0
    table = rows(tmp_path / "report/curves.csv") + rows(tmp_path / "report/returns.csv")
    assert [(float(row["low"]), float(row["high"])) for row in table] == [
        (0.1, 0.6),
        (1, 6),
        (1, 6),
    ]
    assert (tmp_path / "report/index.html").read_text("utf-8").count("Band: its 90% interval") == 2


def test_savings_are_reckoned_on_the_baseline_where_it_ran(labelled, acdc):
    code, printed, _ = acdc("report", labelled, "--baseline", "Plain", "--threshold", 0.1)
    table = rows(labelled / "report/savings.csv")
    assert [(row["task"], row["saving"]) for row in table] == [
        ("fetch_push", ""),
        ("fetch_push", "0.0"),
    ]
    assert code == 0 and "| baseline |" in printed
    code, _, error = acdc("report", labelled, "--baseline", "Plane")
    assert code == 2 and "Did you mean 'Plain'" in error


def test_a_method_keeps_its_style_in_every_panel(labelled):
    drawn = curves.curves_by_figure(conditions(labelled), "steps", "range")["curves"]
    figure = figures.learning_curves(drawn, Layout(methods=("Plain", OURS)))
    plain, ours, ours_alone = [
        (line.get_color(), line.get_linestyle()) for panel in figure.axes for line in panel.lines
    ]
    assert ours == ours_alone and not set(ours) & set(plain)
    names = [text.get_text() for text in figure.legends[0].get_texts()]
    assert names == ["Plain (n=3)", f"{OURS} (n=3)"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_the_figure_and_the_table_fit_a_page_of_two_columns(labelled, acdc):
    acdc("report", labelled, "--columns", 1)
    (labelled / "report/paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage[textwidth=6.75in,columnsep=0.24in]{geometry}"
        r"\usepackage[T1]{fontenc}\usepackage{booktabs,graphicx}\begin{document}"
        r"\noindent\includegraphics{curves.pdf}\input{scores}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    subprocess.run(command, cwd=labelled / "report", check=True, input=b"")
    assert "Overfull" not in (labelled / "report/paper.log").read_text("latin-1")
