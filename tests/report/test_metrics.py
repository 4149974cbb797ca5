"""`acdc report --metric`."""

import numpy as np
import pytest
from matplotlib.image import imread

from made_up_runs import rows, write_run

OWN = "<b>my $loss$</b>"
OTHERS = {"note": "text", "never": None, "tiny": 1.25e-9}


@pytest.fixture
def runs(tmp_path):
    for seed, values in enumerate([[1, None, 10], [2, 5, 20], [6, 5, 90]]):
        run = write_run(tmp_path / f"acdc{seed}", [0, 0.5, 1], seed=seed)
        lines = zip(run.read_metrics(), values, strict=True)
        run.write_metrics([line | {OWN: value} | OTHERS for line, value in lines])
    write_run(tmp_path / "her", [0, 0, 1], replay="her")
    return tmp_path


def test_any_logged_metric_is_drawn_in_the_chosen_band_for_those_that_log_it(runs, acdc):
    asked = "--metric", OWN, "--metric", "success_rate", "--band", "quartiles"
    assert acdc("report", runs, *asked)[0] == 0
    points = rows(runs / "report/curves.csv")
    own = [[row[key] for key in ("low", "value", "high")] for row in points if row["metric"] == OWN]
    assert own == [["1.5", "2.0", "4.0"], ["", "", ""], ["15.0", "20.0", "55.0"]]
    assert len(points) == 3 * 3 and (runs / "report/metrics.pdf").exists()
    assert "Other metrics" in (runs / "report/index.html").read_text("utf-8")


def test_a_tiny_metric_keeps_its_digits(runs, acdc):
    assert acdc("report", runs, "--metric", "tiny")[0] == 0
    points = rows(runs / "report/curves.csv")
    assert {float(row["value"]) for row in points if row["metric"] == "tiny"} == {1.25e-9}


def test_values_between_gaps_are_seen(runs, acdc):
    """Under `deviation` one seed has no band, so any colour above the legend is a dot."""
    assert acdc("report", runs / "acdc0", "--metric", OWN, "--band", "deviation")[0] == 0
    picture = imread(runs / "acdc0/report/metrics.png")
    assert np.ptp(picture[: len(picture) // 2, :, :3], axis=-1).max() > 0.5


@pytest.mark.parametrize(
    ("name", "advice"), [("succes_rate", "Did you mean"), ("note", OWN), ("never", "no epoch")]
)
def test_a_metric_that_cannot_be_drawn_is_refused_with_those_that_can(name, advice, runs, acdc):
    code, _, error = acdc("report", runs, "--metric", name)
    assert code == 2 and advice in error and not (runs / "report").exists()


def test_runs_that_took_no_steps_are_drawn_against_their_updates(tmp_path, acdc):
    run = write_run(tmp_path / "run", [0, 1], epoch_steps=0)
    run.write_metrics([line | {"updates": 7 * line["epoch"]} for line in run.read_metrics()])
    assert acdc("report", tmp_path)[0] == 0
    points = rows(tmp_path / "report/curves.csv")
    assert [(row["axis"], row["x"]) for row in points] == [("updates", "7.0"), ("updates", "14.0")]
