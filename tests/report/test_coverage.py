"""How often each interval holds the truth, in simulated experiments. `-s` prints the figures.

The truths come from very large samples, by their definitions. A missing end cannot be wrong, so
other tests require the ends to be there.
"""

import itertools

import numpy as np
import pytest
from scipy import stats

from acdc_experiments.report import intervals
from acdc_experiments.report.savings import Crossings, saving_interval

SHAPES = {
    "two groups": lambda rng, n: 0.05 * rng.normal(size=n) + 3 * (rng.random(n) < 0.3),
    "nearly constant": lambda rng, n: 0.01 * rng.normal(size=n),
    "normal": lambda rng, n: rng.normal(size=n),
    "skewed": lambda rng, n: rng.exponential(size=n),
    "heavy tails": lambda rng, n: rng.standard_t(2, n).clip(-50, 50),
    "rare outlier": lambda rng, n: 0.05 * rng.normal(size=n) - 4 * (rng.random(n) < 0.1),
    "ties": lambda rng, n: rng.integers(3, size=n) - 1.0,
}
MANY = 100_000


def pairs(shapes):
    """Each shape meets itself, and two unlike ones."""
    return dict.fromkeys((a, b) for a in shapes for b in (a, "nearly constant", "two groups"))


def success(shape, rng, n, lead=0):
    return (0.9 + lead - 0.25 * SHAPES[shape](rng, n)).clip(0, 1).round(2)


def medians(rng, seeds, repeats, shapes):
    """Of returns, and of the band `interval`."""
    for shape in shapes:
        ends = intervals.median(SHAPES[shape](rng, (seeds, repeats)))[1:]
        yield shape, np.median(SHAPES[shape](rng, MANY)), ends.T


def interquartile_means(rng, seeds, repeats, shapes):
    for shape, (leads, limits) in itertools.product(
        shapes, [([0], (0, 1)), ([0, -0.2, -0.5], (0, 1)), ([0], (-np.inf, np.inf))]
    ):
        truth = stats.trim_mean(np.ravel([success(shape, rng, MANY, x) for x in leads]), 0.25)
        samples = ([success(shape, rng, seeds, x) for x in leads] for _ in range(repeats))
        ends = [intervals.interquartile_mean(tasks, limits)[1:] for tasks in samples]
        yield (shape, leads, limits), truth, ends


def probabilities(rng, seeds, repeats, shapes):
    for pair, leads in itertools.product(pairs(shapes), [[0], [-0.3], [0, -0.1, -0.3]]):

        def draw(n, pair=pair, leads=leads):
            ours = [success(pair[0], rng, n, lead) for lead in leads]
            return ours, [success(pair[1], rng, n) for _ in leads]

        truth = (np.sign(np.subtract(*draw(MANY))).mean() + 1) / 2
        ends = [intervals.probability_of_beating(*draw(seeds))[1:] for _ in range(repeats)]
        yield (pair, leads), truth, ends


def savings(rng, seeds, repeats, shapes):
    """The share `short` of the baseline's seeds falls short, and `failing` of ours never learn."""
    trials = [
        (0.7, 0, 0, 1),
        (0.7, 0.5, 0, 1),
        (0.55, 0.8, 0, 1),
        (2, 0.1, 0, 1),
        (0.7, 0.2, 0.3, 2),
    ]
    for pair, (ratio, short, failing, more) in itertools.product(pairs(shapes), trials):

        def draw(n, pair=pair, ratio=ratio, failing=failing, more=more):
            ours = ratio * np.exp(0.3 * SHAPES[pair[0]](rng, n))
            theirs = np.exp(0.3 * SHAPES[pair[1]](rng, more * n))
            return np.where(rng.random(n) < failing, np.inf, ours), theirs

        ours, theirs = draw(MANY)
        budget = np.quantile(theirs, 1 - short) if short else 1e9
        ends = [
            saving_interval(
                *(Crossings(x.clip(max=budget), x <= budget, x < 0) for x in draw(seeds))
            )
            for _ in range(repeats)
        ]
        yield (pair, ratio, short, failing), 1 - np.median(ours / theirs[:MANY]), ends


def coverage(truth, ends):
    low, high = np.array(ends, float).T
    return 1 - np.mean((low > truth + 1e-9) | (high < truth - 1e-9))


@pytest.mark.parametrize("seeds", [2, 3, 5, 10])
@pytest.mark.parametrize("kind", [medians, interquartile_means, probabilities, savings])
@pytest.mark.parametrize(
    ("repeats", "shapes"),
    [(60, ["two groups"]), pytest.param(500, SHAPES, marks=pytest.mark.slow)],
    ids=["quick", "thorough"],
)
def test_every_interval_holds_the_truth_nine_times_in_ten(kind, seeds, repeats, shapes):
    repeats *= 20 if kind is medians else 1
    found = kind(np.random.default_rng(seeds), seeds, repeats, shapes)
    worst, case = min((coverage(truth, ends), str(case)) for case, truth, ends in found)
    print(f"\n{kind.__name__}, {seeds} seeds: at least {worst:.1%}, with {case}")
    assert worst >= 0.9, case


@pytest.mark.slow
def test_with_ten_seeds_that_is_true_of_the_printed_savings_alone():
    found = []
    for case, truth, ends in savings(np.random.default_rng(10), 10, 2000, SHAPES):
        printed = [both for both in ends if np.isfinite(both).any()]
        assert len(printed) >= 200, case
        found.append((coverage(truth, printed), str(case)))
    worst, case = min(found)
    print(f"\nprinted savings, 10 seeds: at least {worst:.1%}, with {case}")
    assert worst >= 0.9, case


def test_the_simulation_catches_student_s_interval():
    samples = SHAPES["two groups"](np.random.default_rng(0), (5, 2000))
    ends = stats.ttest_1samp(samples, 0).confidence_interval(0.95)
    assert coverage(0.9, np.transpose(ends)) < 0.85
