"""The report's statistics. A curve has a value for each epoch, and a score one for each seed."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import chex
import numpy as np
from scipy import integrate, stats

_RESAMPLES = 2000
# Success rates are stored to float32's precision, and a median or a mean rounds again.
_DECIMALS = 6


class Estimate(NamedTuple):
    """A statistic and its 95% interval, whose ends are None if any sample has under two seeds."""

    value: float
    low: float | None
    high: float | None


def window_length(epochs: int, window: int) -> int:
    """Return how many of `epochs` a final score averages: `window`, or about a fifth if it is 0."""
    return min(epochs, window or max(1, round(epochs / 5)))


def final_scores(curves: np.ndarray, last_epochs: int) -> np.ndarray:
    """Return each seed's mean over the final `last_epochs` of `curves`, shaped [seeds, epochs]."""
    chex.assert_rank(curves, 2)
    return curves[:, -last_epochs:].mean(axis=1)


def deviation(scores: np.ndarray) -> float | None:
    """Return the sample standard deviation of `scores`, or None if there are fewer than two."""
    return float(scores.std(ddof=1)) if len(scores) > 1 else None


def mean_with_interval(samples: np.ndarray) -> np.ndarray:
    """Return the mean of `samples` over axis 0, stacked with the ends of Student's 95% interval.

    Axis 0 holds the seeds. With only one seed, the ends are NaN.
    """
    mean, count = samples.mean(axis=0), len(samples)
    half = stats.t.ppf(0.975, count - 1) * stats.sem(samples) if count > 1 else np.nan
    return np.array([mean, mean - half, mean + half])


def time_to_threshold(curve: np.ndarray, threshold: float) -> int | None:
    """Return the first epoch, from 1, when `curve` reaches `threshold`, or None (Appendix B.2)."""
    chex.assert_rank(curve, 1)
    reached = np.flatnonzero(curve.round(_DECIMALS) >= threshold)
    return int(reached[0]) + 1 if reached.size else None


def steps_to_reach(curve: np.ndarray, steps: np.ndarray, threshold: float) -> float:
    """Return the steps at which `curve` first crosses `threshold`, or infinity if it never does.

    The curve runs straight from 0 through each evaluation, so the result is finer than an epoch.
    """
    chex.assert_equal_shape([curve, steps])
    if (epoch := time_to_threshold(curve, threshold)) is None:
        return np.inf
    crossing = slice(epoch - 1, epoch + 1)
    return float(np.interp(threshold, np.append(0, curve)[crossing], np.append(0, steps)[crossing]))


def share_saved(ours: np.ndarray, theirs: np.ndarray) -> Estimate:
    """Estimate the share by which the geometric mean of `ours` is below that of `theirs`.

    The interval is Welch's, on the logarithms. Unlike a bootstrap's, it widens for few seeds.
    """
    logs = np.log(ours), np.log(theirs)
    value = float(1 - stats.gmean(ours) / stats.gmean(theirs))
    if min(map(len, logs)) < 2 or not any(map(np.ptp, logs)):
        return Estimate(value, None, None)
    with warnings.catch_warnings(action="ignore"):  # SciPy warns if one sample is constant.
        least, most = stats.ttest_ind(*logs, equal_var=False).confidence_interval()
    return Estimate(value, float(-np.expm1(most)), float(-np.expm1(least)))


def cumulative_regret(curve: np.ndarray) -> float:
    """Return the sum over epochs of one minus the success rate in `curve` (Eq. 19)."""
    chex.assert_rank(curve, 1)
    return float(np.sum(1 - curve))


def regret_in_steps(curve: np.ndarray, steps: np.ndarray, budget: int) -> float:
    """Return the area above `curve`, evaluated at `steps`, over the first `budget` steps.

    The curve runs straight from 0 through each evaluation. Eq. 19 credits a whole epoch with the
    success at its end, which would flatter long epochs.
    """
    chex.assert_equal_shape([curve, steps])
    times = np.concatenate([[0], steps[steps < budget], [budget]])
    success = np.interp(times, np.append(0, steps), np.append(0, curve))
    return float(integrate.trapezoid(1 - success, times))


def interquartile_mean(tasks: Sequence[np.ndarray]) -> Estimate:
    """Estimate the mean of the middle half of the scores of all `tasks` (Agarwal et al. 2021)."""

    def middle_mean(*scores: np.ndarray, axis: int) -> np.ndarray:
        return stats.trim_mean(np.concatenate(scores, axis), 0.25, axis)

    return _bootstrap(middle_mean, tasks)


def probability_of_beating(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """Estimate the probability that a seed of `ours` outscores one of `theirs` on a random task.

    Each holds an array of scores for each task. A tie counts half.
    """

    def wins(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        lead = np.round(first[..., :, None] - second[..., None, :], _DECIMALS)
        return (np.sign(lead).mean(axis=(-2, -1)) + 1) / 2

    def over_tasks(*scores: np.ndarray, axis: int) -> np.ndarray:
        return np.mean(list(map(wins, scores[: len(ours)], scores[len(ours) :])), axis=0)

    return _bootstrap(over_tasks, [*ours, *theirs])


def _bootstrap(statistic: Callable[..., np.ndarray], samples: Sequence[np.ndarray]) -> Estimate:
    """Seeds are redrawn within each sample, and the interval is the percentile one."""
    value = float(statistic(*samples, axis=-1))
    if min(map(len, samples)) < 2:
        return Estimate(value, None, None)
    low, high = stats.bootstrap(
        samples, statistic, n_resamples=_RESAMPLES, batch=200, method="percentile", rng=0
    ).confidence_interval
    return Estimate(value, float(low), float(high))
