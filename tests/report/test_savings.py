"""Steps saved, on runs whose true saving is known."""

import collections

import numpy as np
import pytest
from scipy import optimize, stats

from acdc_experiments.report.savings import Crossings, saving_rows
from acdc_experiments.report.tables import tables_of
from made_up_runs import conditions, write_run

STEPS = 100 * np.arange(1, 11)
SLOW = np.array([600, 640, 700, 760, 800])


def write_method(folder, replay, needs, epochs=10):
    """Each seed's success rises evenly, and is 0.5 after the steps that it `needs`."""
    curves = [(0.5 * STEPS[:epochs] / need).clip(max=1) for need in needs]
    given = {"replay": replay, "epoch_steps": 100}
    return [write_run(folder / f"{replay}{n}", c, seed=n, **given) for n, c in enumerate(curves)]


def saved(folder):
    """ACDC's row, and its cells in the table."""
    found = conditions(folder)
    baseline = next(one.label for one in found if "HER" in one.label)
    rows = saving_rows(found, 0.5, baseline)
    return rows[0], tables_of(collections.defaultdict(list, savings=rows))["savings"].rows[0]


def test_a_short_run_of_another_method_changes_nothing(tmp_path):
    write_method(tmp_path, "her", SLOW)
    write_method(tmp_path, "acdc", 0.6 * SLOW)
    alone, _ = saved(tmp_path)
    assert 0.2 <= alone["low"] < alone["saving"] == pytest.approx(0.4) and alone["high"] <= 0.55
    write_method(tmp_path, "ebp", [5000], epochs=2)
    labels = {"method": "DDPG+ACDC, epochs=10", "baseline": "DDPG+HER, epochs=10"}
    assert saved(tmp_path)[0] == alone | labels


def test_a_method_that_stopped_once_it_had_learnt_does_not_cut_the_baseline_short(tmp_path):
    write_method(tmp_path, "her", SLOW)
    write_method(tmp_path, "acdc", SLOW / 4, epochs=2)
    assert saved(tmp_path)[0]["saving"] == pytest.approx(0.75)


def test_each_seed_is_timed_by_its_own_steps(tmp_path):
    for replay, lengths in [("her", [100, 400, 1600]), ("acdc", [10, 20, 320])]:
        for seed, steps in enumerate(lengths):
            write_run(
                tmp_path / f"{replay}{seed}",
                [0, 1],
                (),
                "fetch_push",
                steps,
                replay=replay,
                seed=seed,
            )
    row, _ = saved(tmp_path)
    assert (row["quickest"], row["steps_to_reach"], row["slowest"]) == (15, 60, 480)
    assert row["saving"] == pytest.approx(0.9) and row["low"] is row["high"] is None


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ([0, 0, 0], [99, 99, 99], ("0", "0", "100%")),
        ([0, 99, 99], [99, 99, 99], ("unknown", "148", "unknown")),
        ([0, 0, 0], [0, 0, 0], ("0", "0", "unknown")),
    ],
)
def test_seeds_that_reach_offline_need_no_steps(ours, theirs, expected, tmp_path):
    for replay, lengths in [("acdc", ours), ("her", theirs)]:
        for seed, steps in enumerate(lengths):
            given = {"epoch_steps": steps, "replay": replay, "seed": seed}
            write_run(tmp_path / f"{replay}{seed}", [0, 1], **given)
    _, cells = saved(tmp_path)
    assert (cells["Steps to reach"], cells["Slowest seed"], cells["Saving"]) == expected


def test_seeds_that_diverge_fall_short_unless_they_had_already_reached(tmp_path):
    write_method(tmp_path, "her", SLOW)
    for run, epochs in zip(write_method(tmp_path, "acdc", SLOW / 2), [0, 1, 2, 5], strict=False):
        run.write_metrics(run.read_metrics()[:epochs])
        run.write_failure("diverged")
    row, cells = saved(tmp_path)
    assert (cells["Seeds reaching"], cells["Saving"]) == ("2 of 5 (4 failed)", "unknown")
    assert row["low"] is None and cells["90% interval"] == "at most 50%"


def test_a_baseline_that_falls_short_gives_a_bound_and_no_estimate(tmp_path):
    write_method(tmp_path, "her", 2 * SLOW)
    write_method(tmp_path, "acdc", SLOW)
    row, cells = saved(tmp_path)
    assert row["saving"] is row["high"] is None and cells["90% interval"] == "at least 20%"


def test_seeds_that_pass_their_first_evaluation_bound_nothing(tmp_path):
    write_method(tmp_path, "her", SLOW / 10)
    write_method(tmp_path, "acdc", SLOW / 20)
    assert saved(tmp_path)[1]["90% interval"] == ""


def test_the_geometric_mean_maximises_the_censored_likelihood():
    steps, reached = np.array([300, 500, 600, 900, 1000, 1000.0]), np.arange(6) < 4

    def surprise(guess):
        model = stats.lognorm(np.exp(guess[1]), scale=np.exp(guess[0]))
        return -model.logpdf(steps[reached]).sum() - model.logsf(steps[~reached]).sum()

    expected = np.exp(optimize.minimize(surprise, [6, 0]).x[0])
    assert Crossings(steps, reached, steps < 0).geometric_mean() == pytest.approx(expected, 1e-3)
    assert np.isnan(Crossings(steps[1:], reached[1:], steps[1:] < 0).geometric_mean())


def test_the_interval_holds_the_estimate_despite_an_outlier(tmp_path):
    write_method(tmp_path, "her", [900] * 10)
    write_method(tmp_path, "acdc", [900] * 9 + [150])
    row, _ = saved(tmp_path)
    assert (row["low"], row["high"]) == pytest.approx((0, 1 - 6**-0.1))
