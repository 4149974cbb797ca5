"""The report's numbers, as rows. They are also its CSV files."""

import itertools
import json
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from acdc_experiments.report import statistics
from acdc_experiments.report.labels import grouped
from acdc_experiments.report.published import THRESHOLDS, published
from acdc_experiments.report.records import SAMPLING_SERIES
from acdc_experiments.report.results import Condition, share_epochs
from acdc_jax.settings.naming import ROLES

Row = dict[str, Any]
ALL_TASKS = "all tasks"
# More methods than this make a figure unreadable, and their pairs countless.
MOST_COMPARED = 10
_OTHER_THRESHOLD = 0.9


class Entrant(NamedTuple):
    """A method's final scores, for each task of a contest."""

    label: str
    scores: list[np.ndarray]
    of: str
    # Each is None if the tasks differ in it.
    last_epochs: int | None
    steps: int | None


def final_row(condition: Condition) -> Row:
    """Return the mean and deviation of `condition`'s final success rate, beside the paper's."""
    paper, counted = published(condition, "mean"), bool(condition.counted)
    return _identity(condition) | {
        "last_epochs": condition.last_epochs,
        "mean": float(condition.scores.mean()) if counted else None,
        "deviation": statistics.deviation(condition.scores) if counted else None,
        **{f"paper_{key}": paper.get(key) for key in ("mean", "deviation", "source")},
    }


def return_row(condition: Condition) -> Row:
    """Return the median of `condition`'s final returns, and their mean with its 95% interval."""
    mean, *ends = statistics.mean_with_interval(condition.returns)
    low, high = (float(end) if np.isfinite(end) else None for end in ends)
    scores = {"median": float(np.median(condition.returns)), "mean": float(mean)}
    window = {"last_epochs": condition.last_epochs}
    return _identity(condition) | window | scores | {"low": low, "high": high}


def sampling_rows(condition: Condition) -> list[Row]:
    """Return a row for each epoch on how far `condition`'s replay is from uniform.

    Each figure is the mean over the seeds.
    """
    means = {key: condition.series(key).mean(0) for key in SAMPLING_SERIES if condition.logs(key)}
    return [
        _identity(condition)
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
        # A method that has only begun must not cut short the comparison of the finished ones.
        finished = [one for one in rivals if one.is_finished]
        budget = min(one.total_steps for one in finished or rivals)
        are_equal = share_epochs(rivals) and len({one.settings["epochs"] for one in rivals}) == 1
        for one in rivals:
            regret = statistics.regret_in_steps(np.median(one.curves, axis=0), one.steps, budget)
            shared = {
                "regret_in_steps": regret if one.total_steps >= budget else None,
                "shared_steps": budget,
                "equal_epochs": are_equal,
            }
            rows.append(efficiency_row(one, threshold) | shared)
    return rows


def efficiency_row(condition: Condition, threshold: float | None) -> Row:
    """Return when `condition` reaches the success rate `threshold`, and its regret.

    Both are of the median curve, as in the paper. A `threshold` of None is the paper's for the
    task, or 0.9 if it has none.
    """
    usual = _usual_threshold(condition.task)
    threshold = usual if threshold is None else threshold
    median = np.median(condition.curves, axis=0)
    epoch = statistics.time_to_threshold(median, threshold)
    reached = [statistics.time_to_threshold(curve, threshold) for curve in condition.curves]
    paper = published(condition, "regret")
    paper_time = (paper["time_to_threshold"] or "never") if paper and threshold == usual else None
    return _identity(condition) | {
        "threshold": threshold,
        "time_to_threshold": epoch,
        "steps_to_threshold": epoch and int(condition.steps[epoch - 1]),
        "seeds_reaching": sum(time is not None for time in reached),
        "regret": statistics.cumulative_regret(median),
        "paper_time_to_threshold": paper_time,
        "paper_regret": paper.get("regret"),
    }


def saving_rows(conditions: list[Condition], threshold: float | None, baseline: str) -> list[Row]:
    """Return the steps that each method needs to reach `threshold`, and its saving on `baseline`.

    `baseline` is a method's label, and only the tasks on which it has finished get rows. A seed
    that falls short is counted at the steps that all of the task's methods took.
    """
    rows = []
    finished = [condition for condition in conditions if condition.is_finished]
    for task, rivals in grouped(finished, lambda one: one.task).items():
        level, budget = threshold or _usual_threshold(task), min(c.total_steps for c in rivals)
        needed = {
            one.label: np.array(
                [statistics.steps_to_reach(c, one.steps, level) for c in one.curves]
            )
            for one in rivals
        }
        for one in rivals if baseline in needed else ():
            ours, theirs = (needed[label].clip(max=budget) for label in (one.label, baseline))
            saved = (None,) * 3 if one.label == baseline else statistics.share_saved(ours, theirs)
            rows.append(
                _identity(one)
                | {"baseline": baseline, "threshold": level, "shared_steps": budget}
                | {"seeds_reaching": int(np.sum(needed[one.label] <= budget))}
                | {"steps_to_reach": round(stats.gmean(ours))}
                | dict(zip(("saving", "low", "high"), saved, strict=True))
            )
    return rows


def contests(conditions: list[Condition]) -> dict[str, list[Entrant]]:
    """Return the finished methods among `conditions` that are ranked together, by task.

    With several tasks, `ALL_TASKS` holds the methods that were asked for alike on every task.
    """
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
    """Return a row with the interquartile mean of each of `entrants` on `task`, the best first."""
    rows: list[Row] = []
    for label, scores, of, last_epochs, steps in entrants:
        value, low, high = statistics.interquartile_mean(scores)
        names = {"task": task, "method": label, "runs": sum(map(len, scores)), "of": of}
        estimate = {"interquartile_mean": value, "low": low, "high": high}
        rows.append(names | estimate | {"last_epochs": last_epochs, "steps": steps})
    return sorted(rows, key=lambda row: -row["interquartile_mean"])


def comparison_rows(task: str, entrants: list[Entrant], ranking: list[Row]) -> list[Row]:
    """Return, for each pair of `entrants` on `task`, the probability that one beats the other.

    Only the first `MOST_COMPARED` methods in `ranking` are paired.
    """
    scores, rows = {one.label: one.scores for one in entrants}, []
    for ours, theirs in itertools.combinations(ranking[:MOST_COMPARED], 2):
        samples = scores[ours["method"]], scores[theirs["method"]]
        value, low, high = statistics.probability_of_beating(*samples)
        names = {"task": task, "method": ours["method"], "runs": ours["runs"]}
        names |= {"rival": theirs["method"], "rival_runs": theirs["runs"]}
        row = names | {"probability": value, "low": low, "high": high}
        for key in ("last_epochs", "steps"):
            row |= {key: ours[key], f"rival_{key}": theirs[key]}
        rows.append(row)
    return rows


def _usual_threshold(task: str) -> float:
    return THRESHOLDS.get(task, _OTHER_THRESHOLD)


def _entrant(tasks: list[Condition]) -> Entrant:
    by_return = all(condition.logs("eval_return") for condition in tasks)
    return Entrant(
        tasks[0].label,
        [condition.returns if by_return else condition.scores for condition in tasks],
        "return" if by_return else "success",
        _if_shared({condition.last_epochs for condition in tasks}),
        _if_shared({condition.total_steps for condition in tasks}),
    )


def _if_shared(values: set[int]) -> int | None:
    return values.pop() if len(values) == 1 else None


def _identity(condition: Condition) -> Row:
    settings = condition.settings
    return {
        **{key: settings[key] for key in ROLES},
        "method": condition.label,
        "seeds": len(condition.counted),
        "failed_seeds": sum(bool(record.failure) for record in condition.records),
        "epochs": condition.epochs,
        "planned_epochs": settings["epochs"],
        "steps": condition.total_steps,
    }


def _request(condition: Condition) -> str:
    given = condition.records[0].config["given"]
    asked = {key: value for key, value in given.items() if key not in ("task", "seed")}
    return json.dumps([condition.label, asked], sort_keys=True)
