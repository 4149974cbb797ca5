"""The report's intervals. None assumes a shape for the distribution of the seeds.

Seeds often fall into two groups, those that learnt and those that did not. A few seeds may all be
of one group, and then Student's interval and the bootstrap's are far too narrow.
"""

from collections.abc import Sequence
from typing import NamedTuple

import chex
import numpy as np
from scipy import stats

from acdc_experiments.report.statistics import DECIMALS

LEVEL = 0.9
NAME = f"{LEVEL:.0%} interval"
_TAIL = (1 - LEVEL) / 2
_DRAWS = 4000


class Estimate(NamedTuple):
    """A statistic and the ends of its interval. Whatever the seeds cannot tell is None."""

    value: float | None = None
    low: float | None = None
    high: float | None = None

    @classmethod
    def of(cls, *numbers: float) -> "Estimate":
        """Return the estimate that holds the finite ones of these three `numbers`."""
        return cls(*(float(number) if np.isfinite(number) else None for number in numbers))

    def columns(self, name: str) -> dict[str, float | None]:
        """Return this estimate as part of a row, with its value under `name`."""
        return {name: self.value, "low": self.low, "high": self.high}


def median(samples: np.ndarray) -> np.ndarray:
    """Return the median of `samples` over axis 0, stacked with the ends of its interval.

    Axis 0 holds the seeds. With fewer than five, the ends are infinite.
    """
    return np.array([np.median(samples, axis=0), *median_ends(samples, samples, len(samples))])


def median_ends(least: np.ndarray, most: np.ndarray, trials: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the sign test's interval for the median of values, which lie along axis 0.

    Each value is known to be between its `least` and its `most`. Together they are worth `trials`
    independent draws.
    """
    chex.assert_equal_shape([least, most])
    shares = np.arange(len(least)) / len(least)
    rank = int(np.sum(_highest_probability(shares, trials) < 0.5))
    if not rank:
        return np.full(least.shape[1:], -np.inf), np.full(least.shape[1:], np.inf)
    return np.sort(least, axis=0)[rank - 1], np.sort(most, axis=0)[-rank]


def probability_of_beating(ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray]) -> Estimate:
    """Estimate the probability that a seed of `ours` outscores one of `theirs` on a random task.

    Each holds an array of scores for each task. A tie counts half.
    """

    def wins(first: np.ndarray, second: np.ndarray) -> float:
        first, second = first.round(DECIMALS)[:, None], second.round(DECIMALS)
        return np.mean((first > second) + (first == second) / 2)

    share = float(np.mean([wins(*pair) for pair in zip(ours, theirs, strict=True)]))
    # Pairs share seeds, but their mean varies no more than that of so many disjoint pairs.
    trials = len(ours) * (fewest := min(map(len, [*ours, *theirs])))
    if fewest < 2:
        return Estimate(share)
    low, high = 1 - _highest_probability(1 - share, trials), _highest_probability(share, trials)
    return Estimate(share, float(low), float(high))


def interquartile_mean(tasks: Sequence[np.ndarray], limits: tuple[float, float]) -> Estimate:
    """Estimate the mean of the middle half of the scores of all `tasks` (Agarwal et al. 2021).

    `limits` are the lowest and the highest score that a run could have, and may be infinite.
    """
    if (fewest := min(map(len, tasks))) == 0:
        return Estimate()
    value = stats.trim_mean(np.concatenate(tasks), 0.25)
    if fewest < 2:
        return Estimate(float(value))
    low, high = (np.sort(_reweighted_middles(tasks, limit)) for limit in limits)
    rank = round(_TAIL * _DRAWS)
    return Estimate.of(value, low[rank - 1], high[-rank])


def _highest_probability(share: np.ndarray | float, trials: int) -> np.ndarray:
    """The upper end of Clopper and Pearson's interval, after this `share` of successes."""
    end = stats.beta.ppf(1 - _TAIL, share * trials + 1, (1 - share) * trials)
    return np.where(share < 1, end, 1)


def _reweighted_middles(tasks: Sequence[np.ndarray], unseen: float) -> np.ndarray:
    """Interquartile means under a Bayesian bootstrap that gives each task one `unseen` score."""
    rng = np.random.default_rng(0)
    scores = np.concatenate([np.append(task, unseen) for task in tasks])
    weights = np.hstack([len(t) * rng.dirichlet(np.ones(len(t) + 1), _DRAWS) for t in tasks])
    order = np.argsort(scores)
    quantiles = weights[:, order].cumsum(axis=1) / sum(map(len, tasks))
    shares = 2 * np.diff(quantiles.clip(0.25, 0.75), prepend=0.25)
    return np.sum(shares * np.where(shares > 0, scores[order], 0), axis=1)
