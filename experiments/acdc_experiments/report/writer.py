"""Writing a report's files."""

import base64
import functools
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from acdc_envs.errors import choose
from acdc_experiments.report import curricula, curves, figures, folder, latex, summaries, tables
from acdc_experiments.report.labels import grouped, label_all, physics_notes
from acdc_experiments.report.results import Condition, Problem, Results
from acdc_experiments.report.savings import saving_rows
from acdc_experiments.report.searches import Searches, score_by_setting, search_table
from acdc_experiments.report.style import Layout, render

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
_TABLES = {
    "final": tables.final_table,
    "returns": tables.return_table,
    "efficiency": tables.efficiency_table,
    "savings": tables.saving_table,
    "interquartile": tables.interquartile_table,
    "comparisons": tables.comparison_table,
    "search": search_table,
}
# The headers of empty files, where they are not the task and the method.
_KEYS = {
    "problems": Problem._fields,
    "search": ("search", "trial"),
    "importance": ("search", "setting"),
}
_DOCUMENT = r"""\documentclass{article}
\usepackage[T1]{fontenc}
\usepackage[landscape,margin=1cm]{geometry}
\usepackage{booktabs,longtable}
\begin{document}
\small
Results of acdc-jax.
%s
\end{document}
"""
_FIGURES = ("curves", "interquartile", "returns", "contexts", "mastered", "search")
_FILES = {
    folder.PAGE,
    folder.DOCUMENT,
    *(f"{name}.csv" for name in (*_TABLES, "sampling", "problems", "curves", "importance")),
    *(f"{name}.tex" for name in (*_TABLES, "scores")),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("pdf", "png")),
}


class Choices(NamedTuple):
    """What a user may choose about a report."""

    threshold: float | None  # The success rate to time, or None for each task's own.
    axis: str  # One of `curves.AXES`.
    band: str  # One of `curves.BANDS`.
    columns: int  # Of a page, that a figure spans, or 0 to choose by its panels.
    renames: dict[str, str]
    baseline: str = ""  # The label of the method on which the others' savings are reckoned.


def write_report(
    results: Results, searches: Searches, title: str, out: Path, choices: Choices
) -> dict[str, Any]:
    """Write all of the report into `out` or none of it, and return its rows and notes.

    `title` heads the page.
    """
    folder.require_replaceable(out)
    label_all(results.conditions, choices.renames)
    scored = [condition for condition in results.conditions if condition.counted]
    drawn = {
        "curves": curves.success_curves(scored, choices.axis, choices.band),
        "returns": curves.return_curves(scored, choices.axis, choices.band),
    }
    rows = _rows(results, choices.threshold)
    labels = dict.fromkeys(condition.label for condition in results.conditions)
    baseline = choices.baseline and choose("baseline", choices.baseline, labels)
    rows["savings"] = saving_rows(results.conditions, choices.threshold, baseline)
    rows |= {"search": searches.trials, "importance": searches.importances}
    shown = {name: table(rows[name]) for name, table in _TABLES.items()}
    pictures = _pictures(scored, drawn, rows["interquartile"], searches, choices.columns)

    main, notes = tables.main_table(_begun(results)), physics_notes(results.conditions)
    texts = {"scores.tex": latex.floating_table(main.noting(notes), "tab:final-scores")}
    texts |= {f"{name}.tex": latex.long_table(one.noting(notes)) for name, one in shown.items()}
    inputs = (rf"\input{{{name}}}" for name in ("scores", *shown))
    texts[folder.DOCUMENT] = _DOCUMENT % "\n".join(inputs)
    points = curves.curve_rows(drawn["curves"] + drawn["returns"])
    for name, own in (rows | {"curves": points}).items():
        texts[f"{name}.csv"] = tables.csv_text(own, _KEYS.get(name, ("task", "method")))
    texts[folder.PAGE] = _TEMPLATES.get_template("page.html").render(
        title=title,
        results=results,
        tables=shown | {"main": main},
        pictures={name: _address(pictures.get(f"{name}.png")) for name in _FIGURES},
        notes=notes,
        band=curves.BANDS[choices.band].caption,
        most=summaries.MOST_COMPARED,
    )
    folder.publish(out, pictures | {name: _utf8(text) for name, text in texts.items()}, _FILES)
    return rows | {"notes": notes}


def _begun(results: Results) -> list[Condition]:
    """A method whose seeds all failed has no score, but must not vanish from a table."""
    return [one for one in results.conditions if one.counted or one.failed]


def _rows(results: Results, threshold: float | None) -> dict[str, list[summaries.Row]]:
    begun = _begun(results)
    contests = summaries.contests(results.conditions)
    rankings = {task: summaries.interquartile_rows(task, contests[task]) for task in contests}
    return {
        "final": [summaries.final_row(condition) for condition in results.conditions],
        "returns": [summaries.return_row(one) for one in begun if one.is_scored_by_return],
        "efficiency": summaries.efficiency_rows(begun, threshold),
        "interquartile": [row for ranking in rankings.values() for row in ranking],
        "comparisons": [
            row
            for task in contests
            for row in summaries.comparison_rows(task, contests[task], rankings[task])
        ],
        "sampling": [row for condition in begun for row in summaries.sampling_rows(condition)],
        "problems": [problem._asdict() for problem in results.problems],
    }


def _pictures(
    scored: list[Condition],
    drawn: dict[str, list[curves.Curve]],
    ranked: list[summaries.Row],
    searches: Searches,
    columns: int,
) -> dict[str, bytes]:
    """The files of each figure that has something to show."""
    # Those that are drawn come first, so that they get the most distinct styles.
    first = sorted((c.condition for own in drawn.values() for c in own), key=lambda one: one.place)
    layout = Layout(columns, tuple(dict.fromkeys(one.label for one in first + scored)))
    taught = [one for one in scored if all(run.contexts.size for run in one.counted)]
    plots: dict[str, tuple[Any, Any]] = {
        "curves": (figures.learning_curves, drawn["curves"]),
        "interquartile": (figures.interquartile_means, grouped(ranked, lambda row: row["task"])),
        "returns": (figures.learning_curves, drawn["returns"]),
        "contexts": (curricula.context_paths, taught),
        "mastered": (curricula.mastery_maps, [c for c in scored if curricula.has_mastery_map(c)]),
        "search": (score_by_setting, searches.importances and searches),
    }
    files: dict[str, bytes] = {}
    for name, (plot, content) in plots.items():
        files |= render(functools.partial(plot, content, layout), name) if content else {}
    return files


def _address(png: bytes | None) -> str | None:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}" if png else None


def _utf8(text: str) -> bytes:
    """A file's name may hold bytes that the locale could not decode."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace").encode()
