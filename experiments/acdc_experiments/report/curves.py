"""The lines that a report draws. The figures and curves.csv are both made from them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_experiments.report import statistics
from acdc_experiments.report.labels import grouped
from acdc_experiments.report.records import OPTIONAL_SERIES
from acdc_experiments.report.results import Condition
from acdc_experiments.report.summaries import MOST_COMPARED, Row

# What a curve may be drawn against, and the title of that axis.
AXES = {"steps": "Environment steps", "seconds": "Seconds", "epochs": "Epochs"}
SUCCESS = "success_rate"


class Curve(NamedTuple):
    """One method's `metric` over training on one task: a line in a band from `low` to `high`."""

    condition: Condition
    metric: str
    axis: str
    x: np.ndarray
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


def success_curves(conditions: list[Condition], axis: str) -> list[Curve]:
    """Return the median success rate between its quartiles, for each task's best methods."""
    return [
        Curve(
            one, SUCCESS, axis, _times(one, axis), *np.percentile(one.curves, [50, 25, 75], axis=0)
        )
        for one in _best(conditions, lambda one: one.scores)
    ]


def return_curves(conditions: list[Condition], axis: str) -> list[Curve]:
    """Return the mean of each optional series in its 95% interval, on tasks scored by return."""
    by_return = [condition for condition in conditions if condition.logs("eval_return")]
    return [
        Curve(one, key, axis, _times(one, axis), *statistics.mean_with_interval(one.series(key)))
        for one in _best(by_return, lambda one: one.returns)
        for key in OPTIONAL_SERIES
        if one.logs(key)
    ]


def curve_rows(curves: list[Curve]) -> list[Row]:
    """Return a row for each point of `curves`."""
    return [
        {"task": condition.task, "method": condition.label, "seeds": len(condition.counted)}
        | {"metric": metric, "axis": axis}
        | {
            key: float(value) if np.isfinite(value) else None
            for key, value in zip(Curve._fields[3:], point, strict=True)
        }
        for condition, metric, axis, *columns in curves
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
