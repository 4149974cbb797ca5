"""How every figure looks: its size on a page, its type, and each method's colour and dashes."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# A dollar in a label is no formula, and publishers want TrueType fonts.
_STYLE: Any = {
    "text.parse_math": False,
    "pdf.fonttype": 42,
    "font.size": 8,
    "axes.titlesize": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "lines.linewidth": 1.3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "savefig.dpi": 250,
}
# Okabe and Ito's colours, which stay apart under colour blindness, without their pale yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES = ("-", "--", "-.", ":")
# The widths of one column and of two, on the page of most conferences.
_WIDTH_INCHES = {1: 3.25, 2: 6.75}
LINE_INCHES, _LETTER_INCHES = 0.16, 0.064


class Layout(NamedTuple):
    """The page columns that a figure spans, or 0 to choose, and the methods in order of style."""

    columns: int = 0
    methods: tuple[str, ...] = ()

    def panels(
        self, count: int, row_inches: float, most_across: int = 3
    ) -> tuple[Figure, Sequence[Axes]]:
        """Return a new figure and its `count` panels, in rows that are `row_inches` high."""
        columns = self.columns or min(count, 2)
        across = 1 if columns == 1 else 2 if count == 4 else min(count, most_across)
        rows = math.ceil(count / across)
        figure = Figure((_WIDTH_INCHES[columns], row_inches * rows), layout="constrained")
        return figure, [figure.add_subplot(rows, across, place + 1) for place in range(count)]

    def look(self, method: str) -> dict[str, Any]:
        """Return the style that `method` has in every panel."""
        methods = self.methods if method in self.methods else (*self.methods, method)
        number = methods.index(method)
        colour, dashes = _COLOURS[number % len(_COLOURS)], _DASHES[number % len(_DASHES)]
        return {"color": colour, "ls": dashes}


def add_legend(figure: Figure, lines: dict[str, Any], caption: str) -> None:
    """Put a `caption` and one legend of `lines` under `figure`, which grows to hold them."""
    width, handle = figure.get_figwidth(), 0.5
    names = [wrapped(name, int((width - handle) / _LETTER_INCHES)) for name in lines]
    longest = max(len(line) for name in names for line in name.splitlines() or [""])
    across = max(1, min(len(names), int(width / (handle + _LETTER_INCHES * longest))))
    rows = math.ceil(sum(name.count("\n") + 1 for name in names) / across)
    figure.set_figheight(figure.get_figheight() + LINE_INCHES * (rows + 1) + 0.1)
    options: dict = {"ncols": across, "frameon": False, "columnspacing": 1.2, "handlelength": 2.4}
    options |= {"title": caption, "title_fontsize": 7}
    figure.legend(lines.values(), names, loc="outside lower center", **options)


def render(plot: Callable[[], Figure], stem: str) -> dict[str, bytes]:
    """Return the figure that `plot` makes as a PDF and a PNG, by names that begin with `stem`."""
    with matplotlib.rc_context(_STYLE):
        figure = plot()
        figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
        figure.savefig(png := io.BytesIO(), format="png")
    return {f"{stem}.pdf": pdf.getvalue(), f"{stem}.png": png.getvalue()}


def wrapped(label: str, letters: int = 26) -> str:
    """Return `label` broken into lines of at most this many `letters`."""
    return textwrap.fill(label, letters)
