"""The statistics, against examples worked by hand and against SciPy."""

import functools

import numpy as np
import pytest
from scipy import stats

from acdc_experiments.report import intervals, statistics


def test_the_deviation_is_that_of_a_sample():
    scores = np.array([0.3, 0.5, 0.7])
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


@pytest.mark.parametrize("seeds", [2, 4, 5, 8, 10, 31])
def test_the_median_s_interval_is_the_sign_test_s(seeds):
    samples = np.random.default_rng(seeds).normal(size=seeds)
    ends = stats.quantile_test(samples).confidence_interval(0.9)
    assert np.isnan(ends).all() == (seeds < 5)
    found = intervals.Estimate.of(*intervals.median(samples))
    assert found == intervals.Estimate.of(np.median(samples), *ends)


def test_the_interquartile_mean_drops_a_quarter_from_each_end():
    tasks = [np.array([0, 0.1, 0.2, 0.3]), np.array([0.4, 0.9, 1, 1])]
    value, low, high = intervals.interquartile_mean(tasks, (0, 1))
    assert low < value == pytest.approx((0.2 + 0.3 + 0.4 + 0.9) / 4) and value < high


def test_seeds_that_all_succeed_leave_room_for_as_many_failures_as_a_binomial_would():
    failing = 1 - stats.binomtest(5, 5).proportion_ci(0.9).low
    expected = (1, (0.75 - failing) / 0.5, 1)
    assert intervals.interquartile_mean([np.ones(5)], (0, 1)) == pytest.approx(expected, abs=0.03)


def test_with_many_seeds_the_interquartile_mean_s_interval_is_the_bootstrap_s():
    scores = np.random.default_rng(0).normal(size=300)
    middle = functools.partial(stats.trim_mean, proportiontocut=0.25)
    expected = stats.bootstrap([scores], middle, n_resamples=2000, confidence_level=0.9, rng=0)
    found = intervals.interquartile_mean([scores], (-np.inf, np.inf))
    assert found[1:] == pytest.approx(expected.confidence_interval, abs=0.02)


@pytest.mark.parametrize(("seeds", "limits"), [(1, (0, 1)), (10, (-np.inf, np.inf))])
def test_too_few_seeds_give_the_interquartile_mean_no_interval(seeds, limits):
    assert intervals.interquartile_mean([np.full(seeds, 0.5)], limits) == (0.5, None, None)


def test_the_probability_of_beating_counts_ties_half_and_averages_tasks():
    ours, theirs = [np.array([0.2, 0.5]), np.ones(3)], [np.array([0.2, 0.4]), np.zeros(2)]
    assert intervals.probability_of_beating(ours, theirs).value == pytest.approx((2.5 / 4 + 1) / 2)


@pytest.mark.parametrize("wins", [0, 2, 5])
def test_against_a_constant_rival_the_probability_s_interval_is_the_binomial_s(wins):
    found = intervals.probability_of_beating([1.0 * (np.arange(5) < wins)], [np.full(9, 0.5)])
    assert found == pytest.approx((wins / 5, *stats.binomtest(wins, 5).proportion_ci(0.9)))


@pytest.mark.parametrize("seed", range(5))
def test_the_probability_of_beating_is_mann_whitney_s(seed):
    ours, theirs = np.split(np.random.default_rng(seed).integers(0, 6, 12) / 5, [5])
    expected = stats.mannwhitneyu(ours, theirs).statistic / 35
    assert intervals.probability_of_beating([ours], [theirs]).value == pytest.approx(expected)
