"""The report's numbers, as rows. They are also its CSV files."""

import itertools
import json
from typing import Any, NamedTuple

import numpy as np

from acdc_experiments.report import intervals, statistics
from acdc_experiments.report.labels import grouped
from acdc_experiments.report.published import THRESHOLDS, published
from acdc_experiments.report.records import SAMPLING_SERIES
from acdc_experiments.report.results import Condition, share_epochs
from acdc_jax.config.naming import ROLES

Row = dict[str, Any]
ALL_TASKS = "all tasks"
# More methods than this make a figure unreadable, and their pairs countless.
MOST_COMPARED = 10
_OTHER_THRESHOLD = 0.9
_LIMITS = {"success": (0.0, 1.0), "return": (-np.inf, np.inf)}


class Entrant(NamedTuple):
    """A method's final scores, for each task of a contest."""

    label: str
    scores: list[np.ndarray]
    failed: list[int]  # The seeds that failed, and have no score.
    of: str
    # Each is None if the tasks differ in it.
    last_epochs: int | None
    steps: int | None

    @property
    def outcomes(self) -> list[np.ndarray]:
        """The scores on each task, with the failed seeds below any that finished."""
        pairs = zip(self.scores, self.failed, strict=True)
        return [np.append(scores, [-np.inf] * failed) for scores, failed in pairs]


def final_row(condition: Condition) -> Row:
    """Return the mean and deviation of `condition`'s final success rate, beside the paper's."""
    paper, counted = published(condition, "mean"), bool(condition.counted)
    return identity(condition) | {
        "last_epochs": condition.last_epochs,
        "mean": float(condition.scores.mean()) if counted else None,
        "deviation": statistics.deviation(condition.scores) if counted else None,
        **{f"paper_{key}": paper.get(key) for key in ("mean", "deviation", "source")},
    }


def return_row(condition: Condition) -> Row:
    """Return the mean of `condition`'s final returns, and their median with its interval."""
    mean = median = low = high = None
    if condition.counted:
        mean = float(condition.returns.mean())
        median, low, high = intervals.Estimate.of(*intervals.median(condition.returns))
    scores = {"median": median, "mean": mean, "low": low, "high": high}
    return identity(condition) | {"last_epochs": condition.last_epochs} | scores


def sampling_rows(condition: Condition) -> list[Row]:
    """Return a row for each epoch on how far `condition`'s replay is from uniform.

    Each figure is the mean over the seeds.
    """
    means = {key: condition.series(key).mean(0) for key in SAMPLING_SERIES if condition.logs(key)}
    return [
        identity(condition)
        | {"epoch": epoch + 1, "env_steps": int(condition.steps[epoch])}
        | {key: float(means[key][epoch]) if key in means else None for key in SAMPLING_SERIES}
        for epoch in range(condition.epochs if means else 0)
    ]


def efficiency_rows(conditions: list[Condition], threshold: float | None) -> list[Row]:
    """Return the sample efficiency of each of `conditions`, with a regret comparable in its task.

    That regret covers the steps that the task's methods share. `threshold` is the success rate to
    reach, or None for the task's usual one.
    """
    rows = []
    for rivals in grouped(conditions, lambda one: one.task).values():
        scored = [one for one in rivals if one.counted]
        budget = _shared_steps([one for one in rivals if one.is_finished] or scored)
        are_equal = share_epochs(rivals) and len({one.settings["epochs"] for one in scored}) <= 1
        for one in rivals:
            regret = None
            if one.counted and one.total_steps >= budget:
                regret = statistics.regret_in_steps(_median_curve(one), one.steps, budget)
            shared = {"regret_in_steps": regret, "shared_steps": budget, "equal_epochs": are_equal}
            rows.append(efficiency_row(one, threshold) | shared)
    return rows


def efficiency_row(condition: Condition, threshold: float | None) -> Row:
    """Return when `condition` reaches the success rate `threshold`, and its regret.

    Both are of the median curve, as in the paper. A `threshold` of None is the paper's for the
    task, or 0.9 if it has none.
    """
    usual = usual_threshold(condition.task)
    threshold = usual if threshold is None else threshold
    median = _median_curve(condition)
    epoch = statistics.time_to_threshold(median, threshold)
    curves = [*condition.curves, *(run.success for run in condition.failed)]
    reached = [statistics.time_to_threshold(curve, threshold) for curve in curves]
    paper = published(condition, "regret")
    paper_time = (paper["time_to_threshold"] or "never") if paper and threshold == usual else None
    return identity(condition) | {
        "threshold": threshold,
        "time_to_threshold": epoch,
        "steps_to_threshold": epoch and int(condition.steps[epoch - 1]),
        "seeds_reaching": sum(time is not None for time in reached),
        "regret": statistics.cumulative_regret(median) if condition.counted else None,
        "paper_time_to_threshold": paper_time,
        "paper_regret": paper.get("regret"),
    }


def contests(conditions: list[Condition]) -> dict[str, list[Entrant]]:
    """Return the methods among `conditions` that have ended and are ranked together, by task.

    With several tasks, `ALL_TASKS` holds the methods that were asked for alike on every task.
    """
    ended = [condition for condition in conditions if condition.has_ended]
    found = {
        task: [_entrant([one]) for one in group]
        for task, group in grouped(ended, lambda one: one.task).items()
    }
    tasks = {condition.task for condition in conditions}
    alike = [group for group in grouped(ended, _request).values() if len(group) == len(tasks)]
    if len(tasks) > 1 and alike:
        found[ALL_TASKS] = list(map(_entrant, alike))
    return found


def interquartile_rows(task: str, entrants: list[Entrant]) -> list[Row]:
    """Return a row with the interquartile mean of each of `entrants` on `task`, the best first."""
    rows: list[Row] = []
    for label, scores, failed, of, last_epochs, steps in entrants:
        value, low, high = intervals.interquartile_mean(scores, _LIMITS[of])
        rows.append(
            {"task": task, "method": label, "runs": sum(map(len, scores))}
            | {"failed_seeds": sum(failed), "of": of}
            | {"interquartile_mean": value, "low": low, "high": high}
            | {"last_epochs": last_epochs, "steps": steps}
        )
    scored = [row for row in rows if row["interquartile_mean"] is not None]
    rest = [row for row in rows if row["interquartile_mean"] is None]
    return sorted(scored, key=lambda row: -row["interquartile_mean"]) + rest


def comparison_rows(task: str, entrants: list[Entrant], ranking: list[Row]) -> list[Row]:
    """Return, for each pair of `entrants` on `task`, the probability that one beats the other.

    Only the first `MOST_COMPARED` methods in `ranking` are paired.
    """
    scores, rows = {one.label: one.outcomes for one in entrants}, []
    for ours, theirs in itertools.combinations(ranking[:MOST_COMPARED], 2):
        samples = scores[ours["method"]], scores[theirs["method"]]
        value, low, high = intervals.probability_of_beating(*samples)
        names = {"task": task, "method": ours["method"], "runs": ours["runs"]}
        names |= {"rival": theirs["method"], "rival_runs": theirs["runs"]}
        row = names | {"probability": value, "low": low, "high": high}
        for key in ("failed_seeds", "last_epochs", "steps"):
            row |= {key: ours[key], f"rival_{key}": theirs[key]}
        rows.append(row)
    return rows


def identity(condition: Condition) -> Row:
    """Return the columns that say which runs a row of `condition` is about."""
    settings = condition.settings
    return {
        **{key: settings[key] for key in ROLES},
        "method": condition.label,
        "seeds": len(condition.counted),
        "failed_seeds": len(condition.failed),
        "epochs": condition.epochs,
        "planned_epochs": settings["epochs"],
        "steps": condition.total_steps,
    }


def usual_threshold(task: str) -> float:
    """Return the success rate that is timed on `task` unless another is asked for."""
    return THRESHOLDS.get(task, _OTHER_THRESHOLD)


def _shared_steps(rivals: list[Condition]) -> int:
    """A brief trial must not cut short the comparison of the others.

    Few steps alone do not make one, since episodes that end on success take fewer.
    """
    if not (runs := [(one.total_steps, one.epochs) for one in rivals for _ in one.counted]):
        return 0
    usual_steps, usual_epochs = np.percentile(runs, 50, axis=0, method="lower")
    return min(
        steps for steps, epochs in runs if 2 * steps > usual_steps or 2 * epochs > usual_epochs
    )


def _median_curve(condition: Condition) -> np.ndarray:
    return np.median(condition.curves, axis=0) if condition.counted else np.zeros(0)


def _entrant(tasks: list[Condition]) -> Entrant:
    by_return = all(condition.is_scored_by_return for condition in tasks)
    return Entrant(
        tasks[0].label,
        [condition.returns if by_return else condition.scores for condition in tasks],
        [len(condition.failed) for condition in tasks],
        "return" if by_return else "success",
        _if_shared({condition.last_epochs for condition in tasks}),
        _if_shared({condition.total_steps for condition in tasks}),
    )


def _if_shared(values: set[int]) -> int | None:
    return values.pop() if len(values) == 1 else None


def _request(condition: Condition) -> str:
    given = condition.records[0].config["given"]
    asked = {key: value for key, value in given.items() if key not in ("task", "seed")}
    return json.dumps([condition.label, asked], sort_keys=True)
