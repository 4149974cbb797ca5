"""Scoring one policy under a grid of task settings: the grid, its table and its heat map."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from acdc_envs.errors import UsageError
from acdc_envs.settings import Need, idle_without, settings_of
from acdc_envs.task import Task
from acdc_experiments.report.style import LINE_INCHES, render, wrapped
from acdc_experiments.rows import Row, csv_text
from acdc_jax.host.files import replace_file, require_replaceable

TABLE, HEAT_MAP, _PDF = "conditions.csv", "conditions.png", "conditions.pdf"
_LAST_COLUMNS = b",episodes,dropped_episodes"


class Grid(NamedTuple):
    """The values that each of some settings is to take, by its name."""

    values: dict[str, list[Any]]

    @classmethod
    def of(cls, task: type[Task], flags: Mapping[str, Any]) -> "Grid":
        """Read `flags`, each a value or several between commas, as settings of `task`."""
        known, values = settings_of(task), {}
        for name, given in flags.items():
            if name in idle_without((Need.TRAINING, Need.REPLAY), known):
                raise UsageError(f"{name} only changes how a policy is trained; leave it out")
            if name not in known.keys() - task.ignores:
                raise UsageError(f"{name} has no effect on {task.__name__}; leave it out")
            is_text = known[name].type is str and not known[name].scales
            words = [given] if is_text else [word.strip() for word in str(given).split(",")]
            values[name] = [*dict.fromkeys(map(known[name].parse, words))]
        return cls(values)

    @property
    def axes(self) -> list[str]:
        """The settings that take several values."""
        return [name for name, values in self.values.items() if len(values) > 1]

    @property
    def conditions(self) -> list[Row]:
        """Every combination of the values. The last setting's changes most often."""
        combinations = itertools.product(*self.values.values())
        return [dict(zip(self.values, one, strict=True)) for one in combinations]

    def write(self, rows: list[Row], score: str, title: str, out: Path) -> None:
        """Write `rows`, one for each condition, to `out`, with a heat map of their `score`."""
        figures = render(lambda: self.heat_map(rows, score, title), Path(HEAT_MAP).stem)
        for name, content in ({TABLE: csv_text(rows).encode()} | figures).items():
            replace_file(out / name, content)

    def heat_map(self, rows: list[Row], score: str, title: str) -> Figure:
        """Return a heat map with the last of `axes` across, and the others' combinations down."""
        *down, across = self.axes
        columns = self.values[across]
        scores = np.array([row[score] for row in rows], float).reshape(-1, len(columns))
        lines = [", ".join(str(row[name]) for name in down) for row in rows[:: len(columns)]]
        size = max(3.25, 1.4 + 0.45 * len(columns)), 1.1 + 2 * LINE_INCHES * len(lines)
        axes = (figure := Figure(size, layout="constrained")).add_subplot()
        limits: dict = {"vmin": 0, "vmax": 1} if score == "success_rate" else {}
        image = axes.imshow(scores, origin="lower", aspect="auto", **limits)
        for (line, column), value in np.ndenumerate(scores):
            is_dark = np.less(image.norm(value), 0.6)
            text = f"{value:.2f}" if limits else f"{value:.3g}"
            axes.text(column, line, text, ha="center", va="center", c="w" if is_dark else "k")
        axes.set_xticks(range(len(columns)), map(str, columns))
        axes.set_yticks(range(len(lines)), lines)
        labels = {"xlabel": across, "ylabel": ", ".join(down)}
        axes.set(
            title=wrapped(title, 40),
            **{axis: text.replace("_", " ") for axis, text in labels.items()},
        )
        figure.colorbar(image, label=score.replace("_", " "))
        return figure


def prepare_folder(out: Path) -> None:
    """Make the folder `out`, or refuse it if another's file has the name of one of ours."""

    def holds_our_table(_: Path) -> bool:
        table = out / TABLE
        return table.is_file() and _LAST_COLUMNS in table.read_bytes().partition(b"\n")[0]

    for name in (TABLE, HEAT_MAP, _PDF):
        require_replaceable(out / name, "from acdc eval", holds_our_table)
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"cannot make the folder {out}: {error.strerror}") from error
