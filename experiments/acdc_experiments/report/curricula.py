"""Figures of the contexts that teachers chose, and of the walker's tracks that were mastered."""

import numpy as np
from matplotlib.figure import Figure

from acdc_envs.registry import TASKS
from acdc_envs.tasks.walker.tasks import MASTERED_RETURN
from acdc_experiments.report.labels import seeded, task_title
from acdc_experiments.report.rankings import MOST_COMPARED
from acdc_experiments.report.results import Condition, share_epochs
from acdc_experiments.report.style import Layout, wrapped

_POOLED_SEEDS = 3


def context_paths(conditions: list[Condition], layout: Layout) -> Figure:
    """Return a figure of the contexts that the teacher chose, a panel for each of `conditions`.

    A panel shows the two coordinates that varied most, coloured by time.
    """
    drawn = conditions[: 2 * MOST_COMPARED]
    time = "Epoch" if share_epochs(drawn) else "Steps"
    figure, panels = layout.panels(len(drawn), 2.3, most_across=2)
    for panel, condition in zip(panels, drawn, strict=True):
        rows = np.concatenate([run.contexts for run in condition.counted[:_POOLED_SEEDS]])
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        rows = rows[rows[:, 0] <= condition.epochs]
        if time == "Steps":
            rows[:, 0] = np.interp(rows[:, 0], 1 + np.arange(condition.epochs), condition.steps)
        # A context of one number is drawn against time.
        x, y = sorted(1 + np.argsort(-rows[:, 1:].std(axis=0))[:2]) if rows.shape[1] > 2 else (0, 1)
        dots = panel.scatter(rows[:, x], rows[:, y], s=4, c=rows[:, 0], lw=0, rasterized=True)
        panel.set(xlabel=f"Context[{x - 1}]" if x else time, ylabel=f"Context[{y - 1}]")
        panel.set_title(f"{task_title(condition.task)}\n{wrapped(condition.label)}")
        figure.colorbar(dots, label=time)
    return figure


def has_mastery_map(condition: Condition) -> bool:
    """Return whether `condition` is on a built-in walker task and has test returns to map.

    A user's task may have test contexts too, but they do not describe stumps.
    """
    family = TASKS[condition.task].family if condition.task in TASKS else None
    return family == "walker" and all(record.tests.size for record in condition.counted)


def mastery_maps(conditions: list[Condition], layout: Layout) -> Figure:
    """Return a figure that maps the share of seeds that master each of the walker's tracks.

    Each of `conditions` has a panel.
    """
    drawn = conditions[: 2 * MOST_COMPARED]
    figure, panels = layout.panels(len(drawn), 2.3, most_across=2)
    for panel, condition in zip(panels, drawn, strict=True):
        rows = np.concatenate([run.tests for run in condition.counted])
        heights, gaps = np.unique(rows[:, 0]), np.unique(rows[:, 1])
        cells = panel.pcolormesh(gaps, heights, _mastered(rows, heights, gaps), vmin=0, vmax=1)
        panel.set(xlabel="Gap between stumps, m", ylabel="Stump height, in stump widths")
        heading = f"{task_title(condition.task)}, {condition.total_steps:,} steps"
        method = seeded(condition.label, len(condition.counted), len(condition.failed))
        panel.set_title(f"{heading}\n{wrapped(method)}")
        figure.colorbar(cells, label="Share of seeds")
    return figure


def _mastered(rows: np.ndarray, heights: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    tried = (rows[:, 0] == heights[:, None, None]) & (rows[:, 1] == gaps[:, None])
    return np.ma.divide((tried & (rows[:, 2] > MASTERED_RETURN)).sum(-1), tried.sum(-1))
