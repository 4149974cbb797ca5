"""Each method's own numbers, as the rows of the report's CSV files."""

import numpy as np

from acdc_experiments.report import intervals, statistics
from acdc_experiments.report.published import published, usual_threshold
from acdc_experiments.report.records import RETURN, SAMPLING_SERIES, SUCCESS
from acdc_experiments.report.results import Condition, by_task, share_epochs
from acdc_experiments.rows import Row
from acdc_jax.config.naming import ROLES


def final_row(condition: Condition) -> Row:
    """Return the mean and deviation of `condition`'s final success rate, beside the paper's."""
    paper, scores = published(condition, "mean"), condition.scores()
    return identity(condition) | {
        "last_epochs": condition.last_epochs,
        "mean": float(scores.mean()) if scores.size else None,
        "deviation": statistics.deviation(scores),
        **{f"paper_{key}": paper.get(key) for key in ("mean", "deviation", "source")},
    }


def return_row(condition: Condition) -> Row:
    """Return the mean of `condition`'s final returns, and their median with its interval."""
    returns = condition.scores(RETURN) if condition.counted else np.full(1, np.nan)
    median, low, high = intervals.Estimate.of(*intervals.median(returns))
    mean = float(returns.mean()) if condition.counted else None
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
    for rivals in by_task(conditions).values():
        scored = [one for one in rivals if one.counted]
        budget = _shared_steps([one for one in rivals if one.is_finished] or scored)
        are_equal = share_epochs(rivals) and len({one.settings["epochs"] for one in scored}) <= 1
        for one in rivals:
            regret = None
            if one.counted and one.total_steps >= budget:
                regret = statistics.regret_in_steps(one.median(SUCCESS), one.steps, budget)
            shared = {"regret_in_steps": regret, "shared_steps": budget, "equal_epochs": are_equal}
            rows.append(efficiency_row(one, threshold) | shared)
    return rows


def efficiency_row(condition: Condition, threshold: float | None) -> Row:
    """Return when `condition` reaches the success rate `threshold`, and its regret.

    Both are of the median curve, as in the paper. A `threshold` of None is the paper's for the
    task, or 0.9 if it has none.
    """
    usual = usual_threshold(condition.task)
    threshold, median = threshold or usual, condition.median(SUCCESS)
    epoch = statistics.time_to_threshold(median, threshold)
    curves = [*condition.series(SUCCESS), *(run.series[SUCCESS] for run in condition.failed)]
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
