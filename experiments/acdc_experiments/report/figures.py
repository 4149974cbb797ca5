"""The report's figures."""

import io
import math
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from acdc_experiments.report.results import Condition, share_epochs
from acdc_experiments.report.summaries import MOST_COMPARED, Row

# A dollar in a label is no formula, and publishers want TrueType fonts.
_STYLE: Any = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.dpi": 160,
}
_COLOURS = matplotlib.color_sequences["tab10"]
_LINE_INCHES = 0.19


def learning_curves(tasks: Mapping[str, list[Condition]]) -> Figure:
    """Return a figure of the success rate over training, with a panel for each of `tasks`.

    A line is a method's median over seeds, in a band between their quartiles.
    """
    drawn = {task: best(conditions, lambda one: one.scores) for task, conditions in tasks.items()}
    labels = list(dict.fromkeys(one.label for group in drawn.values() for one in group))
    legend_lines = max(sum(_lines(one.label) for one in group) for group in drawn.values())
    figure, panels = panel_grid(len(tasks), 3 + _LINE_INCHES * legend_lines)
    for panel, (task, conditions) in zip(panels, drawn.items(), strict=True):
        lines, names, by_epoch = [], [], share_epochs(conditions)
        for condition in conditions:
            times = np.arange(1, condition.epochs + 1) if by_epoch else condition.steps
            low, median, high = np.percentile(condition.curves, [25, 50, 75], axis=0)
            style = look(labels.index(condition.label), len(times))
            panel.fill_between(times, low, high, color=style["color"], alpha=0.18, linewidth=0)
            lines += panel.plot(times, median, **style)
            names.append(f"{wrapped(condition.label)} (n={len(condition.counted)})")
        panel.set(xlabel="Epoch" if by_epoch else "Steps", ylabel="Success rate")
        panel.set_ylim(-0.02, 1.02)
        panel.set_title(_title(task, len(tasks[task])))
        panel.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        panel.ticklabel_format(axis="x", scilimits=(-3, 4))
        panel.legend(lines, names, loc="upper left", bbox_to_anchor=(0, -0.18), frameon=False)
    return figure


def interquartile_means(rankings: Mapping[str, list[Row]]) -> Figure:
    """Return a figure of each method's interquartile mean on its interval, from `rankings`.

    Each task has a panel.
    """
    drawn = {task: rows[:MOST_COMPARED] for task, rows in rankings.items()}
    names = {task: _entrant_names(rows) for task, rows in drawn.items()}
    lines = max(len(own) * max(name.count("\n") + 1 for name in own) for own in names.values())
    figure, panels = panel_grid(len(drawn), 1 + 1.3 * _LINE_INCHES * lines)
    for panel, (task, rows) in zip(panels, drawn.items(), strict=True):
        for place, row in enumerate(rows):
            if row["low"] is not None:
                panel.hlines(place, row["low"], row["high"], _COLOURS[0], linewidth=6, alpha=0.35)
            panel.plot(row["interquartile_mean"], place, "o", color=_COLOURS[0], markersize=4)
        panel.set_yticks(range(len(rows)), names[task])
        panel.set(xlabel=f"Interquartile mean of {rows[0]['of']}", ylim=(len(rows) - 0.5, -0.5))
        if rows[0]["of"] == "success":
            panel.set_xlim(-0.03, 1.03)
        panel.set_title(_title(task, len(rankings[task])))
    return figure


def render(plot: Callable[[Any], Figure], panels: Any, stem: str) -> dict[str, bytes]:
    """Return the figure `plot(panels)` as a PDF and a PNG, by file names that begin with `stem`."""
    with matplotlib.rc_context(_STYLE):
        figure = plot(panels)
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        figure.savefig(png := io.BytesIO(), format="png")
    return {f"{stem}.pdf": pdf.getvalue(), f"{stem}.png": png.getvalue()}


def look(method: int, points: int) -> dict[str, Any]:
    """Return the line style that method number `method` keeps in every panel.

    A line has markers only if `points`, its number of points, is 1.
    """
    turn, index = divmod(method, len(_COLOURS))
    dashes = ("-", "--", ":", "-.")[turn % 4]
    return {"color": _COLOURS[index], "ls": dashes, "marker": "o" if points == 1 else ""}


def panel_grid(count: int, row_inches: float) -> tuple[Figure, Sequence[Axes]]:
    """Return a new figure and its `count` panels, in rows that are `row_inches` high."""
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    figure = Figure((max(6, 4.4 * columns), row_inches * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def best(conditions: list[Condition], scores: Callable[[Condition], np.ndarray]) -> list[Condition]:
    """Return the `MOST_COMPARED` of `conditions` with the highest mean `scores`, unsorted."""
    leaders = sorted(conditions, key=lambda one: -scores(one).mean())[:MOST_COMPARED]
    return [condition for condition in conditions if condition in leaders]


def _entrant_names(rows: list[Row]) -> list[str]:
    """Methods that trained for different numbers of steps say so."""
    are_equal = len({row["steps"] for row in rows}) == 1
    return [
        f"{wrapped(row['method'])} (n={row['runs']})"
        + ("" if are_equal or not row["steps"] else f"\nafter {row['steps']:,} steps")
        for row in rows
    ]


def _title(task: str, methods: int) -> str:
    return f"{task}: the best {MOST_COMPARED} of {methods}" if methods > MOST_COMPARED else task


def wrapped(label: str) -> str:
    """Return `label` broken into lines short enough for a legend or a title."""
    return textwrap.fill(label, 34)


def _lines(label: str) -> int:
    return wrapped(label).count("\n") + 1
