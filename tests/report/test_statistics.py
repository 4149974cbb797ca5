"""The statistics, against examples worked by hand and against SciPy."""

import itertools

import numpy as np
import pytest
from scipy import stats

from acdc_experiments.report import statistics


def test_final_scores_and_their_deviation():
    curves = np.array([[0, 0.2, 0.4], [1, 0.4, 0.6], [0, 0.6, 0.8]])
    scores = statistics.final_scores(curves, 2)
    assert scores == pytest.approx([0.3, 0.5, 0.7])
    assert statistics.deviation(scores) == pytest.approx(0.2)
    assert statistics.deviation(scores[:1]) is None


def test_time_to_threshold_and_regret():
    curve = np.array([0, 0.5, 0.95, 0.9, 1])
    times = [statistics.time_to_threshold(curve[:4], level) for level in (0.5, 0.95, 0.96)]
    assert times == [2, 3, None]
    assert statistics.cumulative_regret(curve) == pytest.approx(1 + 0.5 + 0.05 + 0.1)


def test_a_median_that_is_the_threshold_reaches_it_despite_rounding():
    median = np.median([[0.85], [0.95]], axis=0)
    assert median < 0.9 and statistics.time_to_threshold(median, 0.9) == 1


@pytest.mark.parametrize(
    ("threshold", "expected"), [(0.1, 5), (0.2, 10), (0.5, 15), (0.9, 37.5), (1, 40), (1.1, np.inf)]
)
def test_the_first_crossing_is_interpolated(threshold, expected):
    curve, steps = np.array([0.2, 0.8, 0.6, 1]), np.array([10, 20, 30, 40])
    assert statistics.steps_to_reach(curve, steps, threshold) == pytest.approx(expected)


@pytest.mark.parametrize("seeds", [3, 10])
def test_a_saving_s_interval_holds_the_truth_nineteen_times_in_twenty(seeds):
    rng = np.random.default_rng(0)
    draws = rng.lognormal([[np.log(70)], [np.log(100)]], [[0.1], [0.2]], (400, 2, seeds))
    values, lows, highs = np.array([statistics.share_saved(*pair) for pair in draws]).T
    assert np.median(values) == pytest.approx(0.3, abs=0.02)
    assert 0.92 < np.mean((lows < 0.3) & (highs > 0.3)) < 0.985


def test_seeds_that_all_agree_give_a_saving_and_no_interval():
    assert statistics.share_saved(np.full(3, 50), np.full(3, 100)) == (
        pytest.approx(0.5),
        None,
        None,
    )


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    tasks = [np.array([0, 0.1, 0.2, 0.3]), np.array([0.4, 0.9, 1, 1])]
    assert statistics.interquartile_mean(tasks).value == pytest.approx((0.2 + 0.3 + 0.4 + 0.9) / 4)


def test_the_interval_is_that_of_every_possible_resample():
    scores = np.array([0.1, 0.3, 0.35, 0.6, 0.9])
    middles = np.sort(list(itertools.product(scores, repeat=5)), axis=1)[:, 1:4].mean(axis=1)
    _, low, high = statistics.interquartile_mean([scores])
    assert np.percentile(middles, 1.5) <= low <= np.percentile(middles, 3.5)
    assert np.percentile(middles, 96.5) <= high <= np.percentile(middles, 98.5)


def test_seeds_are_resampled_within_their_task():
    assert statistics.interquartile_mean([np.zeros(4), np.ones(4)]) == (0.5, 0.5, 0.5)


def test_one_seed_has_no_interval():
    assert statistics.interquartile_mean([np.array([0.4])]) == (0.4, None, None)


def test_the_probability_of_beating_counts_ties_half_and_averages_tasks():
    ours, theirs = [np.array([0.2, 0.5]), np.ones(3)], [np.array([0.2, 0.4]), np.zeros(2)]
    value, low, high = statistics.probability_of_beating(ours, theirs)
    assert value == pytest.approx((2.5 / 4 + 1) / 2) and (low, high) == (0.5, 1)


@pytest.mark.parametrize("seed", range(5))
def test_the_probability_of_beating_is_mann_whitney_s(seed):
    ours, theirs = np.split(np.random.default_rng(seed).integers(0, 6, 12) / 5, [5])
    expected = stats.mannwhitneyu(ours, theirs).statistic / 35
    assert statistics.probability_of_beating([ours], [theirs]).value == pytest.approx(expected)
