"""The lines that a report draws. The figures and curves.csv are both made from them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from acdc_envs.errors import UsageError, hint
from acdc_experiments.report import intervals
from acdc_experiments.report.rankings import MOST_COMPARED
from acdc_experiments.report.records import OPTIONAL_SERIES, SUCCESS
from acdc_experiments.report.results import Condition, by_task
from acdc_experiments.rows import Row

# What a curve may be drawn against, and the title of that axis.
AXES = {
    "steps": "Environment steps",
    "seconds": "Seconds",
    "epochs": "Epochs",
    "updates": "Updates",
}
# The metrics that each figure draws. The first one ranks the methods.
_FIGURES = {"curves": [SUCCESS], "returns": [*OPTIONAL_SERIES]}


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


def curves_by_figure(
    conditions: list[Condition], axis: str, band: str, asked: Sequence[str] = ()
) -> dict[str, list[Curve]]:
    """Return the curves of each task's best methods, against one of `AXES` in one of `BANDS`.

    The figure `metrics` has those of the metrics that were `asked` for.
    """

    def curve(one: Condition, key: str) -> Curve:
        return Curve(
            one, key, axis, band, _times(one, axis), *BANDS[band].summarise(one.series(key))
        )

    figures = {
        figure: [
            curve(one, key)
            for one in _best([one for one in conditions if one.logs(keys[0])], keys[0])
            for key in filter(one.logs, keys)
        ]
        for figure, keys in _FIGURES.items()
    }
    figures["metrics"] = []
    for key in dict.fromkeys(asked):
        _require_logged(key, conditions)
        logging = [one for one in conditions if one.logs(key)]
        curves = [curve(one, key) for one in _best(logging)]
        if not any(np.isfinite(one.value).any() for one in curves):
            raise UsageError(f"{key!r} has no epoch with a value in all the seeds of a method")
        figures["metrics"] += curves
    return figures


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
    if axis in ("steps", "epochs"):
        return condition.steps if axis == "steps" else np.arange(1, condition.epochs + 1)
    if not condition.logs(axis):
        raise UsageError(f"the runs of {condition.label} logged no {axis}")
    return condition.median(axis)


def _require_logged(name: str, conditions: list[Condition]) -> None:
    keys = {key for one in conditions for run in one.counted for key in run.series if one.logs(key)}
    if name not in keys:
        known = ", ".join(sorted(keys)) or "none yet"
        raise UsageError(
            f"no method logs {name!r} in all its seeds.{hint(name, keys)} Metrics: {known}"
        )


def _best(conditions: list[Condition], metric: str = "") -> list[Condition]:
    """Each task's `MOST_COMPARED` by their final `metric`, or else score, in the given order."""
    ranked = [
        sorted(rivals, key=lambda one: -one.scores(metric or one.metric).mean())
        for rivals in by_task(conditions).values()
    ]
    leaders = {one for rivals in ranked for one in rivals[:MOST_COMPARED]}
    return [condition for condition in conditions if condition in leaders]
