"""The report's rows as tables for people."""

from collections.abc import Callable
from typing import NamedTuple

from acdc_experiments.report import intervals, statistics
from acdc_experiments.report.labels import task_title
from acdc_experiments.report.records import RETURN
from acdc_experiments.report.results import Condition
from acdc_experiments.rows import Row, grouped

_INTERVAL = intervals.NAME
_CAPTIONS = {
    "final": "Final success rate. Each seed is averaged over its last epochs; "
    "then the mean ± the standard deviation between seeds.",
    "returns": "Final return in evaluation. Each seed is averaged over its last epochs; then the "
    f"mean, and the median with its {_INTERVAL}, which needs five seeds.",
    "efficiency": "Sample efficiency of the median curve: when it first reaches the threshold, and "
    "the regret, which sums one minus the success rate over the epochs.",
    "savings": "The steps that a seed needs to reach the threshold, as a geometric mean, and the "
    "share of the baseline's steps that the method saves. A seed that falls short or fails is "
    "censored: it is only known to need more than its run's steps. If over a third are, the mean "
    f"is unknown. The {_INTERVAL} is that of the median saving over all pairs of seeds, and "
    "needs five seeds of each method.",
    "interquartile": "Interquartile mean of the seeds' final success, or of their return on a task "
    f"scored by it, with its {_INTERVAL}. Failed seeds are not in it.",
    "comparisons": "The probability that a run of the method ends above a run of its rival, with "
    f"its {_INTERVAL}. A tie counts half, and a failed run ends below any that finished.",
}
_UNEQUAL_EPOCHS = (
    "Where a task's methods differ in the length or the number of their epochs, the "
    "regret is the area above the curve, over the steps that all of them took."
)


class Table(NamedTuple):
    """A captioned table whose first `text_columns` columns hold names, and the others numbers."""

    caption: str
    rows: list[dict[str, str]]
    text_columns: int = 2

    @property
    def columns(self) -> list[str]:
        """The headings of the columns that are not empty."""
        keys = self.rows[0] if self.rows else {}
        return [key for key in keys if any(row[key] for row in self.rows)]

    def noting(self, notes: list[str]) -> "Table":
        """Return this table with the sentences `notes` added to its caption."""
        return self._replace(caption=" ".join([self.caption, *notes]))


def tables_of(rows: dict[str, list[Row]]) -> dict[str, Table]:
    """Return a table for each of the CSV files' `rows` that people read, by the file's name."""

    def table(name: str, cells: Callable[[Row], dict[str, str]], text_columns: int = 2) -> Table:
        return Table(
            _CAPTIONS[name], [_names(row) | cells(row) for row in rows[name]], text_columns
        )

    notes = [] if all(row["equal_epochs"] for row in rows["efficiency"]) else [_UNEQUAL_EPOCHS]
    return {
        "final": table("final", _final),
        "returns": table("returns", _returns),
        "efficiency": table("efficiency", _efficiency).noting(notes),
        "savings": table("savings", _savings),
        "interquartile": table("interquartile", _interquartile),
        "comparisons": table("comparisons", _comparisons, text_columns=3),
    }


def main_table(conditions: list[Condition]) -> Table:
    """Return the compact table of final scores, with a row for each method and a column a task."""

    def cell(condition: Condition) -> str:
        scores = condition.scores(condition.metric)
        if not condition.counted:
            return f"{len(condition.failed)} of {len(condition.records)} failed"
        spread = _spread(scores.mean(), statistics.deviation(scores))
        return _with_failed(spread + "*" * _is_under_way(condition), len(condition.failed))

    blank = dict.fromkeys((task_title(one.task) for one in conditions), "")
    rows = [
        {"Method": label} | blank | {task_title(one.task): cell(one) for one in group}
        for label, group in grouped(conditions, lambda one: one.label).items()
    ]
    scored = [one for one in conditions if one.counted]
    kinds = dict.fromkeys(
        "return" if one.metric == RETURN else "success rate" for one in scored or conditions
    )
    caption = (
        f"Final {' or '.join(kinds)}: the mean ± the standard deviation over "
        f"{_span([len(one.counted) for one in scored], 'seed')}, each averaged over its last "
        f"{_span([one.last_epochs for one in scored], 'epoch')}."
    )
    if any(one.failed for one in conditions):
        caption += " Failed seeds are counted in brackets, and are not in the mean."
    if any(map(_is_under_way, conditions)):
        caption += " A * marks a method with unfinished runs."
    return Table(caption, rows, text_columns=1)


def _names(row: Row) -> dict[str, str]:
    return {"Task": task_title(row["task"]), "Method": row["method"]}


def _effort(row: Row) -> dict[str, str]:
    seeds = _with_failed(row["seeds"], row["failed_seeds"])
    so_far = f" of {row['planned_epochs']}" if row["epochs"] < row["planned_epochs"] else ""
    return {"Seeds": seeds, "Epochs": f"{row['epochs']}{so_far}", "Steps": _count(row["steps"])}


def _final(row: Row) -> dict[str, str]:
    return _effort(row) | {
        "Success": _spread(row["mean"], row["deviation"]),
        "Averaged over": _window(row["last_epochs"]),
        "The paper's": _spread(row["paper_mean"], row["paper_deviation"]),
        "From": row["paper_source"] or "",
    }


def _returns(row: Row) -> dict[str, str]:
    scores = {"Mean": _number(row["mean"]), "Median": _number(row["median"])}
    return _effort(row) | scores | _interval(row) | {"Averaged over": _window(row["last_epochs"])}


def _efficiency(row: Row) -> dict[str, str]:
    """Where epochs are unequal, a figure in epochs appears only beside the paper's own."""
    in_epochs = row["equal_epochs"] or row["paper_regret"] is not None
    area = "" if row["equal_epochs"] else _number(row["regret_in_steps"], ",.0f")
    epoch, never = row["time_to_threshold"], "never" if row["seeds"] else ""
    return _effort(row) | {
        "Threshold": f"{row['threshold']:g}",
        "Median curve's steps": f"{row['steps_to_threshold']:,}" if epoch else never,
        "Epoch": str(epoch or never) if in_epochs else "",
        "The paper's epoch": str(row["paper_time_to_threshold"] or ""),
        "Seeds reaching": _reaching(row),
        "Regret": _number(row["regret"], ".1f") if in_epochs else "",
        "The paper's regret": str(row["paper_regret"] or ""),
        "Regret in steps": area and f"{area} of {row['shared_steps']:,}",
    }


def _savings(row: Row) -> dict[str, str]:
    is_baseline = row["method"] == row["baseline"]
    return {
        "Threshold": f"{row['threshold']:g}",
        "Seeds reaching": _reaching(row),
        "Quickest seed": _number(row["quickest"], ",.0f"),
        "Slowest seed": _number(row["slowest"], ",.0f") or "fell short",
        "Steps to reach": _number(row["steps_to_reach"], ",.0f") or "unknown",
        "Saving": "baseline" if is_baseline else _number(row["saving"], ".0%") or "unknown",
    } | _interval(row, ".0%")


def _interquartile(row: Row) -> dict[str, str]:
    mean = {"Runs": _runs(row), "Interquartile mean": _number(row["interquartile_mean"])}
    return mean | _interval(row) | _lengths(row, "")


def _comparisons(row: Row) -> dict[str, str]:
    rival = {"Rival": row["rival"], "Runs": f"{_runs(row)}, {_runs(row, 'rival_')}"}
    chance = {"Probability": _number(row["probability"])}
    return rival | chance | _interval(row) | _lengths(row, "", "rival_")


def _lengths(row: Row, *whose: str) -> dict[str, str]:
    """The method's window and steps, and the rival's where they differ."""
    windows = dict.fromkeys(_window(row[f"{one}last_epochs"]) for one in whose)
    steps = dict.fromkeys(_count(row[f"{one}steps"]) for one in whose)
    return {"Averaged over": "; ".join(windows), "Steps": "; ".join(steps)}


def _with_failed(text: object, failed: int) -> str:
    return f"{text} (+{failed} failed)" if failed else str(text)


def _is_under_way(condition: Condition) -> bool:
    return not all(record.is_finished or record.failure for record in condition.records)


def _runs(row: Row, whose: str = "") -> str:
    return _with_failed(row[f"{whose}runs"], row[f"{whose}failed_seeds"])


def _reaching(row: Row) -> str:
    failed = f" ({row['failed_seeds']} failed)" if row["failed_seeds"] else ""
    return f"{row['seeds_reaching']} of {row['seeds'] + row['failed_seeds']}{failed}"


def _span(counts: list[int], noun: str) -> str:
    low, high = min(counts, default=0), max(counts, default=0)
    return f"{low} to {high} {noun}s" if low < high else f"{low} {noun}{'s' * (low != 1)}"


def _window(last_epochs: int | None) -> str:
    if last_epochs is None:
        return "each task's own"
    return {0: "", 1: "last epoch"}.get(last_epochs, f"last {last_epochs} epochs")


def _count(number: int | None) -> str:
    return f"{number:,}" if number else ""


def _spread(mean: float | None, deviation: float | None) -> str:
    return " ± ".join(f"{value:.2f}" for value in (mean, deviation) if value is not None)


def _number(value: float | None, form: str = ".2f") -> str:
    return "" if value is None else f"{value:z{form}}"


def _interval(row: Row, form: str = ".2f") -> dict[str, str]:
    low, high = _number(row["low"], form), _number(row["high"], form)
    bound = f"at least {low}" if low else high and f"at most {high}"
    return {_INTERVAL: f"{low} to {high}" if low and high else bound}
