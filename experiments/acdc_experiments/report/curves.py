"""The lines that a report draws. The figures and curves.csv are both made from them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_experiments.report import intervals
from acdc_experiments.report.labels import grouped
from acdc_experiments.report.records import OPTIONAL_SERIES
from acdc_experiments.report.results import Condition
from acdc_experiments.report.summaries import MOST_COMPARED, Row

# What a curve may be drawn against, and the title of that axis.
AXES = {"steps": "Environment steps", "seconds": "Seconds", "epochs": "Epochs"}
SUCCESS = "success_rate"


class Band(NamedTuple):
    """A way to draw a method's seeds as a line in a band, and the caption that says so."""

    caption: str
    summarise: Callable[[np.ndarray], np.ndarray]  # From [seeds, epochs] to line, low and high.


def _percentiles(low: float, high: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda seeds: np.percentile(seeds, [50, low, high], axis=0)


def _mean_and_deviation(seeds: np.ndarray) -> np.ndarray:
    mean, deviation = seeds.mean(axis=0), seeds.std(axis=0, ddof=1) if len(seeds) > 1 else np.nan
    return np.array([mean, mean - deviation, mean + deviation])


BANDS = {
    "range": Band("Line: median. Band: lowest to highest seed.", _percentiles(0, 100)),
    "quartiles": Band("Line: median. Band: quartiles of the seeds.", _percentiles(25, 75)),
    "deviation": Band("Line: mean. Band: ± one standard deviation.", _mean_and_deviation),
    "interval": Band(f"Line: median. Band: its {intervals.NAME} (5+ seeds).", intervals.median),
}


class Curve(NamedTuple):
    """One method's `metric` over training on one task: a line in a band from `low` to `high`."""

    condition: Condition
    metric: str
    axis: str
    band: str
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def success_curves(conditions: list[Condition], axis: str, band: str = "range") -> list[Curve]:
    """Return the success rate of each task's best methods, in a band that is one of `BANDS`."""
    return [
        Curve(one, SUCCESS, axis, band, _times(one, axis), *BANDS[band].summarise(one.curves))
        for one in _best(conditions, lambda one: one.scores)
    ]


def return_curves(conditions: list[Condition], axis: str, band: str) -> list[Curve]:
    """Return each optional series on tasks scored by return, in a band that is one of `BANDS`."""
    by_return = [condition for condition in conditions if condition.logs("eval_return")]
    return [
        Curve(one, key, axis, band, _times(one, axis), *BANDS[band].summarise(one.series(key)))
        for one in _best(by_return, lambda one: one.returns)
        for key in OPTIONAL_SERIES
        if one.logs(key)
    ]


def curve_rows(curves: list[Curve]) -> list[Row]:
    """Return a row for each point of `curves`."""
    return [
        {"task": condition.task, "method": condition.label, "seeds": len(condition.counted)}
        | {"failed_seeds": len(condition.failed), "metric": metric, "axis": axis, "band": band}
        | {
            key: float(value) if np.isfinite(value) else None
            for key, value in zip(Curve._fields[4:], point, strict=True)
        }
        for condition, metric, axis, band, *columns in curves
        for point in zip(*columns, strict=True)
    ]


def _times(condition: Condition, axis: str) -> np.ndarray:
    if axis != "seconds":
        return condition.steps if axis == "steps" else np.arange(1, condition.epochs + 1)
    if not condition.logs("seconds"):
        raise UsageError(f"the runs of {condition.label} logged no seconds")
    return np.median(condition.series("seconds"), axis=0)


def _best(
    conditions: list[Condition], scores: Callable[[Condition], np.ndarray]
) -> list[Condition]:
    """Each task's `MOST_COMPARED` with the highest mean `scores`, in their given order."""
    tasks = grouped(conditions, lambda condition: condition.task).values()
    ranked = [sorted(rivals, key=lambda one: -scores(one).mean()) for rivals in tasks]
    leaders = {one for rivals in ranked for one in rivals[:MOST_COMPARED]}
    return [condition for condition in conditions if condition in leaders]
