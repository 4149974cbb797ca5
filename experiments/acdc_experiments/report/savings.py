"""The steps that methods need to reach a success rate, when some of their seeds never do."""

from typing import NamedTuple

import numpy as np
from scipy import stats

from acdc_experiments.report import intervals, statistics
from acdc_experiments.report.intervals import Estimate
from acdc_experiments.report.published import usual_threshold
from acdc_experiments.report.records import STEPS, SUCCESS
from acdc_experiments.report.results import Condition, by_task, ended
from acdc_experiments.report.summaries import identity
from acdc_experiments.rows import Row

# With a smaller share of its seeds reaching, a mean would rest on the fit more than on the runs.
_LEAST_REACHING = 2 / 3


class Crossings(NamedTuple):
    """The steps that each seed of a method needs to reach a success rate."""

    steps: np.ndarray  # For a seed that fell short, the steps that it had.
    reached: np.ndarray
    at_once: np.ndarray  # Whether its first evaluation passed, so that it may have needed fewer.

    @classmethod
    def of(cls, condition: Condition, threshold: float) -> "Crossings":
        """Return the crossings of the finished and the failed seeds of `condition`.

        Each seed is timed by its own steps. One that failed first fell short in a whole run.
        """
        seeds, epochs = [], condition.settings["epochs"]
        for run in condition.counted + condition.failed:
            curve, steps = run.series[SUCCESS][:epochs], run.series[STEPS][:epochs]
            needed = statistics.steps_to_reach(curve, steps, threshold)
            had = max(steps.max(initial=0), condition.total_steps if run.failure else 0)
            at_once = statistics.time_to_threshold(curve, threshold) == 1
            seeds.append((min(needed, had), needed < np.inf, at_once))
        return cls(*map(np.array, zip(*seeds, strict=True)))

    @property
    def fewest(self) -> np.ndarray:
        """The steps that each seed is known to need at least."""
        return np.where(self.at_once, 0, self.steps)

    @property
    def most(self) -> np.ndarray:
        """The steps that each seed is known to need at most."""
        return np.where(self.reached, self.steps, np.inf)

    def geometric_mean(self) -> float:
        """Return the geometric mean of the steps needed, or NaN if too few seeds reached.

        Seeds that fell short are censored, in a log-normal fit by maximum likelihood.
        """
        if not self.steps.all():  # One offline seed would make the mean zero, whatever the rest do.
            return 0.0 if not self.most.any() else np.nan
        if self.reached.all():
            return float(stats.gmean(self.steps))
        if self.reached.mean() < _LEAST_REACHING:
            return np.nan
        logs = stats.CensoredData.right_censored(np.log(self.steps), ~self.reached)
        return float(np.exp(stats.norm.fit(logs)[0]))


def saving_interval(ours: Crossings, theirs: Crossings) -> tuple[float, float]:
    """Return the interval of the median saving of a seed of `ours` on a seed of `theirs`.

    An end is infinite if there are too few seeds, or if too many of them fell short.
    """
    with np.errstate(divide="ignore"):
        least = np.log(np.divide.outer(ours.fewest, theirs.most.clip(1))).ravel()
        most = np.log(np.divide.outer(ours.most.clip(1), theirs.fewest)).ravel()
    low, high = intervals.median_ends(least, most, min(len(ours.steps), len(theirs.steps)))
    return 1 - np.exp(high), 1 - np.exp(low) if low > -np.inf else np.inf


def saving_rows(conditions: list[Condition], threshold: float | None, baseline: str) -> list[Row]:
    """Return the steps that each method needs to reach `threshold`, and its saving on `baseline`.

    `baseline` is a method's label, and only the tasks on which it has ended get rows.
    """
    rows = []
    for task, rivals in by_task(ended(conditions)).items():
        level = threshold or usual_threshold(task)
        crossings = {one.label: Crossings.of(one, level) for one in rivals}
        for one in rivals if baseline in crossings else ():
            ours, theirs = crossings[one.label], crossings[baseline]
            saved = Estimate() if one.label == baseline else _saving(ours, theirs)
            rows.append(
                identity(one)
                | {"baseline": baseline, "threshold": level}
                | {"seeds_reaching": int(ours.reached.sum())}
                | {"steps_to_reach": _whole(ours.geometric_mean())}
                | {"quickest": _whole(ours.most.min()), "slowest": _whole(ours.most.max())}
                | saved.columns("saving")
            )
    return rows


def _saving(ours: Crossings, theirs: Crossings) -> Estimate:
    """An outlier can move a mean out of the median's interval, which then stretches to hold it."""
    value = 1 - ours.geometric_mean() / (theirs.geometric_mean() or np.nan)
    low, high = saving_interval(ours, theirs)
    return Estimate.of(value, np.fmin(low, value), np.fmax(high, value))


def _whole(steps: float) -> int | None:
    return round(steps) if np.isfinite(steps) else None
