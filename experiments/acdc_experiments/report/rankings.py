"""Methods against each other: their interquartile means, and the chance that one beats another."""

import itertools
import json
from typing import NamedTuple

import numpy as np

from acdc_experiments.report import intervals
from acdc_experiments.report.records import RETURN, SUCCESS
from acdc_experiments.report.results import Condition, by_task, ended
from acdc_experiments.rows import Row, grouped

# More methods than this make a figure unreadable, and their pairs countless.
MOST_COMPARED = 10


class _Entrant(NamedTuple):
    row: Row
    outcomes: list[np.ndarray]  # Its scores on each task, with failed seeds below any others.


def ranking_rows(conditions: list[Condition]) -> dict[str, list[Row]]:
    """Return the rows of interquartile.csv, each task's best first, and of comparisons.csv."""
    rankings = [
        sorted((_entrant(task, method) for method in methods), key=_best_first)
        for task, methods in _contests(conditions).items()
    ]
    pairs = [pair for one in rankings for pair in itertools.combinations(one[:MOST_COMPARED], 2)]
    return {
        "interquartile": [entrant.row for ranking in rankings for entrant in ranking],
        "comparisons": [_comparison(*pair) for pair in pairs],
    }


def _contests(conditions: list[Condition]) -> dict[str, list[list[Condition]]]:
    """Each task's methods, and under "all tasks" those that were asked for alike on every task."""
    tasks, ready = by_task(conditions), ended(conditions)
    found = {task: [[one] for one in rivals] for task, rivals in by_task(ready).items()}
    alike = [group for group in grouped(ready, _request).values() if len(group) == len(tasks)]
    return found | {"all tasks": alike} if len(tasks) > 1 else found


def _request(condition: Condition) -> str:
    given = condition.records[0].config["given"]
    asked = {key: value for key, value in given.items() if key not in ("task", "seed")}
    return json.dumps([condition.label, asked], sort_keys=True)


def _entrant(contest: str, tasks: list[Condition]) -> _Entrant:
    by_return = all(one.metric == RETURN for one in tasks)
    scores = [one.scores(RETURN if by_return else SUCCESS) for one in tasks]
    failed = [np.full(len(one.failed), -np.inf) for one in tasks]
    limits = (-np.inf, np.inf) if by_return else (0, 1)
    row = {
        "task": contest,
        "method": tasks[0].label,
        "runs": sum(map(len, scores)),
        "failed_seeds": sum(map(len, failed)),
        "of": "return" if by_return else "success",
        **intervals.interquartile_mean(scores, limits).columns("interquartile_mean"),
        "last_epochs": _if_shared({one.last_epochs for one in tasks}),
        "steps": _if_shared({one.total_steps for one in tasks}),
    }
    return _Entrant(row, list(map(np.append, scores, failed)))


def _if_shared(values: set[int]) -> int | None:
    return values.pop() if len(values) == 1 else None


def _best_first(entrant: _Entrant) -> float:
    mean = entrant.row["interquartile_mean"]
    return np.inf if mean is None else -mean


def _comparison(ours: _Entrant, theirs: _Entrant) -> Row:
    row = {key: ours.row[key] for key in ("task", "method", "runs")}
    row |= {"rival": theirs.row["method"], "rival_runs": theirs.row["runs"]}
    row |= intervals.probability_of_beating(ours.outcomes, theirs.outcomes).columns("probability")
    for key in ("failed_seeds", "last_epochs", "steps"):
        row |= {key: ours.row[key], f"rival_{key}": theirs.row[key]}
    return row
