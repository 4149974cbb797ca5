"""The report's rows as tables for people, and as CSV. Users' text stays text."""

import csv
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from acdc_experiments.report import intervals, statistics
from acdc_experiments.report.labels import grouped, task_title
from acdc_experiments.report.results import Condition
from acdc_experiments.report.summaries import Row

_INTERVAL = intervals.NAME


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


def main_table(conditions: list[Condition]) -> Table:
    """Return the compact table of final scores, with a row for each method and a column a task."""

    def cell(condition: Condition) -> str:
        scores = condition.returns if condition.is_scored_by_return else condition.scores
        if not condition.counted:
            return f"{len(condition.failed)} of {len(condition.records)} failed"
        spread = _spread(scores.mean(), statistics.deviation(scores))
        return with_failed(spread + "*" * _is_under_way(condition), len(condition.failed))

    blank = dict.fromkeys((task_title(one.task) for one in conditions), "")
    rows = [
        {"Method": label} | blank | {task_title(one.task): cell(one) for one in group}
        for label, group in grouped(conditions, lambda one: one.label).items()
    ]
    scored = [one for one in conditions if one.counted]
    kinds = dict.fromkeys(
        "return" if one.is_scored_by_return else "success rate" for one in scored or conditions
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


def final_table(rows: list[Row]) -> Table:
    """Return the table of final success rates, from `rows` that `final_row` made."""
    caption = (
        "Final success rate. Each seed is averaged over its last epochs; "
        "then the mean ± the standard deviation between seeds."
    )
    cells = [
        _names(row)
        | {
            "Success": _spread(row["mean"], row["deviation"]),
            "Averaged over": _window(row["last_epochs"]),
            "The paper's": _spread(row["paper_mean"], row["paper_deviation"]),
            "From": row["paper_source"] or "",
        }
        for row in rows
    ]
    return Table(caption, cells)


def return_table(rows: list[Row]) -> Table:
    """Return the table of final returns, from `rows` that `return_row` made."""
    caption = (
        "Final return in evaluation. Each seed is averaged over its last epochs; then the mean, "
        f"and the median with its {_INTERVAL}, which needs five seeds."
    )
    cells = [
        _names(row)
        | {"Mean": _number(row["mean"]), "Median": _number(row["median"])}
        | {_INTERVAL: _interval(row), "Averaged over": _window(row["last_epochs"])}
        for row in rows
    ]
    return Table(caption, cells)


def efficiency_table(rows: list[Row]) -> Table:
    """Return the table of sample efficiency, from `rows` that `efficiency_rows` made."""
    caption = (
        "Sample efficiency of the median curve: when it first reaches the threshold, and the "
        "regret, which sums one minus the success rate over the epochs."
    )
    if not all(row["equal_epochs"] for row in rows):
        caption += (
            " Where a task's methods differ in the length or the number of their epochs, the "
            "regret is the area above the curve, over the steps that all of them took."
        )
    return Table(caption, list(map(_efficiency_cells, rows)))


def saving_table(rows: list[Row]) -> Table:
    """Return the table of steps saved on a baseline, from `rows` that `saving_rows` made."""
    caption = (
        "The steps that a seed needs to reach the threshold, as a geometric mean, and the share of "
        "the baseline's steps that the method saves. A seed that falls short or fails is censored: "
        "it is only known to need more than its run's steps. If over a third are, the mean "
        f"is unknown. The {_INTERVAL} is that of the median saving over all pairs of seeds, and "
        "needs five seeds of each method."
    )
    cells = [
        {"Task": task_title(row["task"]), "Method": row["method"]}
        | {"Threshold": f"{row['threshold']:g}", "Seeds reaching": _reaching(row)}
        | {"Quickest seed": _count(row["quickest"])}
        | {"Slowest seed": _count(row["slowest"]) or "fell short"}
        | {"Steps to reach": _count(row["steps_to_reach"]) or "unknown"}
        | {"Saving": _saving(row), _INTERVAL: _interval(row, ".0%")}
        for row in rows
    ]
    return Table(caption, cells)


def interquartile_table(rows: list[Row]) -> Table:
    """Return the table of interquartile means, from `rows` that `interquartile_rows` made."""
    caption = (
        "Interquartile mean of the seeds' final success, or of their return on a task scored by "
        f"it, with its {_INTERVAL}. Failed seeds are not in it."
    )
    cells = [
        {"Task": task_title(row["task"]), "Method": row["method"], "Runs": _runs(row)}
        | {"Interquartile mean": _number(row["interquartile_mean"]), _INTERVAL: _interval(row)}
        | {"Averaged over": _window(row["last_epochs"]), "Steps": _count(row["steps"])}
        for row in rows
    ]
    return Table(caption, cells)


def comparison_table(rows: list[Row]) -> Table:
    """Return the table of methods compared in pairs, from `rows` that `comparison_rows` made."""
    caption = (
        "The probability that a run of the method ends above a run of its rival, with its "
        f"{_INTERVAL}. A tie counts half, and a failed run ends below any that finished."
    )
    cells = [
        {"Task": task_title(row["task"]), "Method": row["method"], "Rival": row["rival"]}
        | {"Runs": f"{_runs(row)}, {_runs(row, 'rival_')}"}
        | {"Probability": f"{row['probability']:.2f}", _INTERVAL: _interval(row)}
        | {
            "Averaged over": _pair(row, "last_epochs", _window),
            "Steps": _pair(row, "steps", _count),
        }
        for row in rows
    ]
    return Table(caption, cells, text_columns=3)


def csv_text(rows: list[Row], key_columns: Sequence[str]) -> str:
    """Return `rows` as CSV. Without rows, the header is `key_columns`, those that name a row."""
    lines = [rows[0] if rows else key_columns, *(map(_csv_cell, row.values()) for row in rows)]
    csv.writer(stream := io.StringIO()).writerows(lines)
    return stream.getvalue()


def with_failed(text: object, failed: int) -> str:
    """Return `text`, followed by the number of `failed` seeds that it leaves out, if any."""
    return f"{text} (+{failed} failed)" if failed else str(text)


def _is_under_way(condition: Condition) -> bool:
    return not all(record.is_finished or record.failure for record in condition.records)


def _runs(row: Row, whose: str = "") -> str:
    return with_failed(row[f"{whose}runs"], row[f"{whose}failed_seeds"])


def _reaching(row: Row) -> str:
    failed = f" ({row['failed_seeds']} failed)" if row["failed_seeds"] else ""
    return f"{row['seeds_reaching']} of {row['seeds'] + row['failed_seeds']}{failed}"


def _saving(row: Row) -> str:
    if row["method"] == row["baseline"]:
        return "baseline"
    return _number(row["saving"], ".0%") or "unknown"


def _names(row: Row) -> dict[str, str]:
    seeds = with_failed(row["seeds"], row["failed_seeds"])
    so_far = f" of {row['planned_epochs']}" if row["epochs"] < row["planned_epochs"] else ""
    names = {"Task": task_title(row["task"]), "Method": row["method"]}
    names |= {"Seeds": seeds, "Epochs": f"{row['epochs']}{so_far}"}
    return names | {"Steps": _count(row["steps"])}


def _efficiency_cells(row: Row) -> dict[str, str]:
    """Where epochs are unequal, a figure in epochs appears only beside the paper's own."""
    in_epochs = row["equal_epochs"] or row["paper_regret"] is not None
    in_steps = not row["equal_epochs"] and row["regret_in_steps"] is not None
    epoch, never = row["time_to_threshold"], "never" if row["seeds"] else ""
    return _names(row) | {
        "Threshold": f"{row['threshold']:g}",
        "Steps to reach": f"{row['steps_to_threshold']:,}" if epoch else never,
        "Epoch": str(epoch or never) if in_epochs else "",
        "The paper's epoch": str(row["paper_time_to_threshold"] or ""),
        "Seeds reaching": _reaching(row),
        "Regret": _number(row["regret"], ".1f") if in_epochs else "",
        "The paper's regret": str(row["paper_regret"] or ""),
        "Regret in steps": (
            f"{row['regret_in_steps']:,.0f} of {row['shared_steps']:,}" if in_steps else ""
        ),
    }


def _span(counts: list[int], noun: str) -> str:
    low, high = min(counts, default=0), max(counts, default=0)
    return f"{low} to {high} {noun}s" if low < high else f"{low} {noun}{'s' * (low != 1)}"


def _window(last_epochs: int | None) -> str:
    if last_epochs is None:
        return "each task's own"
    return {0: "", 1: "last epoch"}.get(last_epochs, f"last {last_epochs} epochs")


def _count(number: int | None) -> str:
    return f"{number:,}" if number else ""


def _pair(row: Row, key: str, show: Callable[[Any], str]) -> str:
    """The method's value, and the rival's if it differs."""
    return "; ".join(dict.fromkeys(show(row[name]) for name in (key, f"rival_{key}")))


def _spread(mean: float | None, deviation: float | None) -> str:
    return " ± ".join(f"{value:.2f}" for value in (mean, deviation) if value is not None)


def _number(value: float | None, form: str = ".2f") -> str:
    return "" if value is None else f"{value:z{form}}"


def _interval(row: Row, form: str = ".2f") -> str:
    low, high = _number(row["low"], form), _number(row["high"], form)
    if low and high:
        return f"{low} to {high}"
    return f"at least {low}" if low else high and f"at most {high}"


def _csv_cell(value: Any) -> Any:
    if isinstance(value, float):
        return round(value, 6)
    # A spreadsheet would run such text as a formula.
    is_formula = isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{value}" if is_formula else value
