"""The report's numbers, as rows. They are also its CSV files."""

import itertools
import json
from typing import Any, NamedTuple

import numpy as np

from acdc_experiments.report import statistics
from acdc_experiments.report.labels import grouped
from acdc_experiments.report.published import THRESHOLDS, published
from acdc_experiments.report.results import SAMPLING_SERIES, Condition
from acdc_jax.naming import ROLES

Row = dict[str, Any]
ALL_TASKS = "all tasks"
# More methods than this make a figure unreadable, and their pairs countless.
MOST_COMPARED = 10
_OTHER_THRESHOLD = 0.9


class Entrant(NamedTuple):
    """A method's final scores, for each task of a contest."""

    label: str
    scores: list[np.ndarray]
    of: str = "success"


def final_row(condition: Condition) -> Row:
    paper, counted = published(condition, "mean"), bool(condition.counted)
    return _identity(condition) | {
        "last_epochs": condition.last_epochs,
        "mean": float(condition.scores.mean()) if counted else None,
        "deviation": statistics.deviation(condition.scores) if counted else None,
        **{f"paper_{key}": paper.get(key) for key in ("mean", "deviation", "source")},
    }


def return_row(condition: Condition) -> Row:
    mean, *ends = statistics.mean_with_interval(condition.returns)
    low, high = (float(end) if np.isfinite(end) else None for end in ends)
    scores = {"median": float(np.median(condition.returns)), "mean": float(mean)}
    window = {"last_epochs": condition.last_epochs}
    return _identity(condition) | window | scores | {"low": low, "high": high}


def sampling_rows(condition: Condition) -> list[Row]:
    """How far from uniform replay is at each epoch, as means over the seeds."""
    means = {key: condition.series(key).mean(0) for key in SAMPLING_SERIES if condition.logs(key)}
    return [
        _identity(condition)
        | {"epoch": epoch + 1}
        | {key: float(means[key][epoch]) if key in means else None for key in SAMPLING_SERIES}
        for epoch in range(condition.epochs if means else 0)
    ]


def efficiency_row(condition: Condition, threshold: float | None) -> Row:
    """Of the median curve, as in the paper. Without `threshold`, it is the paper's for the task."""
    usual = THRESHOLDS.get(condition.task, _OTHER_THRESHOLD)
    threshold = usual if threshold is None else threshold
    median = np.median(condition.curves, axis=0)
    epoch = statistics.time_to_threshold(median, threshold)
    reached = [statistics.time_to_threshold(curve, threshold) for curve in condition.curves]
    paper = published(condition, "regret")
    paper_time = (paper["time_to_threshold"] or "never") if paper and threshold == usual else None
    return _identity(condition) | {
        "threshold": threshold,
        "time_to_threshold": epoch,
        "steps_to_threshold": epoch and int(condition.counted[0].env_steps[epoch - 1]),
        "seeds_reaching": sum(time is not None for time in reached),
        "regret": statistics.cumulative_regret(median),
        "paper_time_to_threshold": paper_time,
        "paper_regret": paper.get("regret"),
    }


def contests(conditions: list[Condition]) -> dict[str, list[Entrant]]:
    """The finished methods of each task. Then those that were asked for alike on every task."""
    finished = [condition for condition in conditions if condition.is_finished]
    found = {
        task: [_entrant([one]) for one in group]
        for task, group in grouped(finished, lambda one: one.task).items()
    }
    tasks = {condition.task for condition in conditions}
    alike = [group for group in grouped(finished, _request).values() if len(group) == len(tasks)]
    if len(tasks) > 1 and alike:
        found[ALL_TASKS] = list(map(_entrant, alike))
    return found


def interquartile_rows(task: str, entrants: list[Entrant]) -> list[Row]:
    """The best first."""
    rows: list[Row] = []
    for label, scores, of in entrants:
        value, low, high = statistics.interquartile_mean(scores)
        names = {"task": task, "method": label, "runs": sum(map(len, scores)), "of": of}
        rows.append(names | {"interquartile_mean": value, "low": low, "high": high})
    return sorted(rows, key=lambda row: -row["interquartile_mean"])


def comparison_rows(task: str, entrants: list[Entrant], ranking: list[Row]) -> list[Row]:
    scores, rows = {one.label: one.scores for one in entrants}, []
    for ours, theirs in itertools.combinations(ranking[:MOST_COMPARED], 2):
        samples = scores[ours["method"]], scores[theirs["method"]]
        value, low, high = statistics.probability_of_beating(*samples)
        names = {"task": task, "method": ours["method"], "runs": ours["runs"]}
        names |= {"rival": theirs["method"], "rival_runs": theirs["runs"]}
        rows.append(names | {"probability": value, "low": low, "high": high})
    return rows


def _entrant(tasks: list[Condition]) -> Entrant:
    if all(condition.logs("eval_return") for condition in tasks):
        return Entrant(tasks[0].label, [condition.returns for condition in tasks], "return")
    return Entrant(tasks[0].label, [condition.scores for condition in tasks])


def _identity(condition: Condition) -> Row:
    settings = condition.settings
    return {
        **{key: settings[key] for key in ROLES},
        "method": condition.label,
        "seeds": len(condition.counted),
        "failed_seeds": sum(bool(record.failure) for record in condition.records),
        "epochs": condition.epochs,
        "planned_epochs": settings["epochs"],
    }


def _request(condition: Condition) -> str:
    given = condition.records[0].config.get("given", {})
    asked = {key: value for key, value in given.items() if key not in ("task", "seed")}
    return json.dumps([condition.label, asked], sort_keys=True)
