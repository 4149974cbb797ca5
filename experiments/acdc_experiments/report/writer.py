"""Writing a report's files."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from acdc_experiments.report import curricula, figures, folder, summaries, tables
from acdc_experiments.report.labels import grouped, label_all
from acdc_experiments.report.results import Problem, Results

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
    "interquartile": tables.interquartile_table,
    "comparisons": tables.comparison_table,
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
_FIGURES: dict[str, Any] = {
    "curves": figures.learning_curves,
    "interquartile": figures.interquartile_means,
    "returns": curricula.return_curves,
    "contexts": curricula.context_paths,
    "mastered": curricula.mastery_maps,
}
_FILES = {
    folder.PAGE,
    folder.DOCUMENT,
    *(f"{name}.csv" for name in (*_TABLES, "sampling", "problems")),
    *(f"{name}.tex" for name in _TABLES),
    *(f"{name}.{kind}" for name in _FIGURES for kind in ("pdf", "png")),
}


def write_report(
    results: Results, title: str, out: Path, threshold: float | None
) -> dict[str, Any]:
    """Write all of the report on `results` into `out` or none of it, and return each table's rows.

    `title` heads the page. `threshold` is the success rate to time, or None for each task's own.
    """
    folder.require_replaceable(out, _FILES)
    label_all(results.conditions)
    rows = _rows(results, threshold)
    shown = {name: table(rows[name]) for name, table in _TABLES.items()}
    pictures = _pictures(results, rows["interquartile"])

    texts = {f"{name}.tex": tables.latex(table) for name, table in shown.items()}
    texts[folder.DOCUMENT] = _DOCUMENT % "\n".join(rf"\input{{{name}}}" for name in shown)
    for name in rows:
        keys = Problem._fields if name == "problems" else ("task", "method")
        texts[f"{name}.csv"] = tables.csv_text(rows[name], keys)
    addresses = {name: _address(pictures.get(f"{name}.png")) for name in _FIGURES}
    texts[folder.PAGE] = _TEMPLATES.get_template("page.html").render(
        title=title, results=results, tables=shown, pictures=addresses, most=summaries.MOST_COMPARED
    )
    folder.publish(out, pictures | {name: _utf8(text) for name, text in texts.items()}, _FILES)
    return rows


def _rows(results: Results, threshold: float | None) -> dict[str, list[summaries.Row]]:
    scored = [condition for condition in results.conditions if condition.counted]
    contests = summaries.contests(results.conditions)
    rankings = {task: summaries.interquartile_rows(task, contests[task]) for task in contests}
    return {
        "final": [summaries.final_row(condition) for condition in results.conditions],
        "returns": [summaries.return_row(one) for one in scored if one.logs("eval_return")],
        "efficiency": summaries.efficiency_rows(scored, threshold),
        "interquartile": [row for ranking in rankings.values() for row in ranking],
        "comparisons": [
            row
            for task in contests
            for row in summaries.comparison_rows(task, contests[task], rankings[task])
        ],
        "sampling": [row for condition in scored for row in summaries.sampling_rows(condition)],
        "problems": [problem._asdict() for problem in results.problems],
    }


def _pictures(results: Results, ranked: list[summaries.Row]) -> dict[str, bytes]:
    """The files of each figure that has something to show."""
    scored = [condition for condition in results.conditions if condition.counted]
    panels = {
        "curves": grouped(scored, lambda one: one.task),
        "interquartile": grouped(ranked, lambda row: row["task"]),
        "returns": grouped(
            [one for one in scored if one.logs("eval_return")], lambda one: one.task
        ),
        "contexts": [one for one in scored if all(run.contexts.size for run in one.counted)],
        "mastered": [one for one in scored if curricula.has_mastery_map(one)],
    }
    files: dict[str, bytes] = {}
    for name, plot in _FIGURES.items():
        files |= figures.render(plot, panels[name], name) if panels[name] else {}
    return files


def _address(png: bytes | None) -> str | None:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}" if png else None


def _utf8(text: str) -> bytes:
    """A file's name may hold bytes that the locale could not decode."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace").encode()
