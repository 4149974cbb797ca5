"""Rows of figures, which most commands give: grouping them, and writing them as text."""

import collections
import csv
import io
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, TypeVar

Row = dict[str, Any]
Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return `items` in lists by their value of `key`, keeping their order."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def markdown_table(rows: Sequence[Row]) -> str:
    """Return `rows` as an aligned Markdown table, with a column for each key that any row has."""
    columns = list(dict.fromkeys(key for row in rows for key in row))
    lines = [columns, *([_cell(row.get(key)) for key in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)


def csv_text(rows: list[Row], key_columns: Sequence[str] = ()) -> str:
    """Return `rows` as CSV. Without rows, the header is `key_columns`, those that name a row."""
    lines = [rows[0] if rows else key_columns, *(map(_csv_cell, row.values()) for row in rows)]
    csv.writer(stream := io.StringIO()).writerows(lines)
    return stream.getvalue()


def _csv_cell(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # A spreadsheet would run such text as a formula.
    if isinstance(value, float):  # A loss or a step size may be far below a millionth.
        return round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")
    return value


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else str(value)
