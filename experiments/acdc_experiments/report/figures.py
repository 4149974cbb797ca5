"""The report's figures of learning curves and final scores."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from acdc_experiments.report import intervals
from acdc_experiments.report.curves import AXES, BANDS, Curve
from acdc_experiments.report.labels import seeded, task_title
from acdc_experiments.report.rankings import MOST_COMPARED
from acdc_experiments.report.records import OPTIONAL_SERIES, SUCCESS
from acdc_experiments.report.results import Condition
from acdc_experiments.report.style import LINE_INCHES, Layout, add_legend, wrapped
from acdc_experiments.rows import Row, grouped

_METRICS = {SUCCESS: "Success rate"} | OPTIONAL_SERIES


def learning_curves(curves: list[Curve], layout: Layout) -> Figure:
    """Return a figure of `curves`, with a panel for each task and metric, and one legend."""
    groups = grouped(curves, lambda curve: (curve.condition.task, curve.metric))
    figure, panels = layout.panels(len(groups), 1.9)
    lines = {}
    for panel, ((task, metric), group) in zip(panels, groups.items(), strict=True):
        for curve in group:
            style = layout.look(curve.condition.label) | _dots(curve.value)
            colour = style["color"]
            panel.fill_between(curve.x, curve.low, curve.high, color=colour, alpha=0.16, lw=0)
            (lines[curve.condition.label],) = panel.plot(curve.x, curve.value, **style)
        panel.set(xlabel=AXES[group[0].axis], ylabel=wrapped(_METRICS.get(metric, metric)))
        panel.set_title(wrapped(task_title(task)))
        panel.set_xlim(left=0)
        panel.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        if metric == SUCCESS:
            panel.set_ylim(-0.02, 1.02)
    drawn = grouped({curve.condition for curve in curves}, lambda one: one.label)
    legend = {_with_seeds(drawn[name]): lines[name] for name in layout.methods if name in lines}
    add_legend(figure, legend, BANDS[curves[0].band].caption)
    return figure


def interquartile_means(ranked: list[Row], layout: Layout) -> Figure:
    """Return a figure of the `ranked` interquartile means and their intervals, by task."""
    rankings = grouped(ranked, lambda row: row["task"])
    drawn = {task: rows[:MOST_COMPARED] for task, rows in rankings.items()}
    names = {task: _entrant_names(rows) for task, rows in drawn.items()}
    lines = max(len(own) * max(name.count("\n") + 1 for name in own) for own in names.values())
    figure, panels = layout.panels(len(drawn), 0.85 + LINE_INCHES * lines, most_across=2)
    for panel, (task, rows) in zip(panels, drawn.items(), strict=True):
        for place, row in enumerate(rows):
            colour = layout.look(row["method"])["color"]
            if None not in (row["low"], row["high"]):
                panel.hlines(place, row["low"], row["high"], colour, linewidth=5, alpha=0.35)
            if row["interquartile_mean"] is not None:
                panel.plot(row["interquartile_mean"], place, "o", color=colour, markersize=3)
        panel.set_yticks(range(len(rows)), names[task])
        panel.set(xlabel=f"Interquartile mean of {rows[0]['of']}", ylim=(len(rows) - 0.5, -0.5))
        if rows[0]["of"] == "success":
            panel.set_xlim(-0.03, 1.03)
        panel.set_title(wrapped(task_title(task)))
    figure.supxlabel(f"Bar: {intervals.NAME}, where the seeds give one.", fontsize=7)
    return figure


def _dots(values: np.ndarray) -> dict:
    """The style that marks each value without a neighbour, which no line would show."""
    known = np.pad(np.isfinite(values), 1)
    alone = known[1:-1] & ~known[:-2] & ~known[2:]
    return {"marker": "o", "markersize": 3, "markevery": alone} if alone.any() else {}


def _with_seeds(tasks: list[Condition]) -> str:
    """A method's label, with its seeds on each task and its failed seeds on all of them."""
    counts = sorted(len(condition.counted) for condition in tasks)
    seeds = " to ".join(map(str, dict.fromkeys([counts[0], counts[-1]])))
    return seeded(tasks[0].label, seeds, sum(len(condition.failed) for condition in tasks))


def _entrant_names(rows: list[Row]) -> list[str]:
    """Methods that trained for different numbers of steps say so."""
    are_equal = len({row["steps"] for row in rows}) == 1
    return [
        wrapped(seeded(row["method"], row["runs"], row["failed_seeds"]))
        + ("" if are_equal or not row["steps"] else f"\nafter {row['steps']:,} steps")
        for row in rows
    ]
