"""The disagreement study's figure."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from acdc_experiments.report import intervals
from acdc_experiments.report.style import Layout, add_legend
from acdc_jax.teachers.causal_models import TERMS


def disagreement_curves(variants: Mapping[str, np.ndarray]) -> Figure:
    """Return a figure with a panel for each disagreement term and a line for each of `variants`.

    A line is the median over seeds on tasks T1 to T4, with its interval.
    """
    layout = Layout(methods=tuple(variants))
    figure, panels = layout.panels(len(TERMS), 2.0)
    for index, (panel, term) in enumerate(zip(panels, TERMS, strict=True)):
        for place, (name, values) in enumerate(variants.items()):
            median, low, high = intervals.median(values[..., index])
            tasks, style = np.arange(1, len(median) + 1), layout.look(name)
            beside = tasks + 0.04 * (place - len(variants) // 2)  # Some lines coincide.
            panel.plot(beside, median, label=name, marker="o", ms=3, **style)
            panel.vlines(beside, low, high, style["color"])
        panel.set_xticks(tasks, [f"T{task}" for task in tasks])
        panel.set_ylabel(f"{term.capitalize()} disagreement")
    lines, names = panels[0].get_legend_handles_labels()
    caption = f"Line: median over the seeds. Bar: its {intervals.NAME}."
    add_legend(figure, dict(zip(names, lines, strict=True)), caption)
    return figure
