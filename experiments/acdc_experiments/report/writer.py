"""Writing a report's files."""

import base64
from collections.abc import Sized
from pathlib import Path
from typing import Any

import jinja2

from acdc_envs.errors import UsageError
from acdc_experiments.report import curricula, figures, summaries, tables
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
_GENERATOR = b'<meta name="generator" content="acdc-jax">'


def write_report(
    results: Results, title: str, out: Path, threshold: float | None
) -> dict[str, Any]:
    """Write everything into `out`, and give the rows of each table."""
    label_all(results.conditions)
    scored = [condition for condition in results.conditions if condition.counted]
    by_return = [condition for condition in scored if condition.logs("eval_return")]
    taught = [one for one in scored if all(record.contexts.size for record in one.counted)]
    tested = [one for one in scored if curricula.has_mastery_map(one)]
    contests = summaries.contests(results.conditions)
    rankings = {task: summaries.interquartile_rows(task, contests[task]) for task in contests}
    rows = {
        "final": [summaries.final_row(condition) for condition in results.conditions],
        "returns": [summaries.return_row(condition) for condition in by_return],
        "efficiency": [summaries.efficiency_row(condition, threshold) for condition in scored],
        "interquartile": [row for ranking in rankings.values() for row in ranking],
        "comparisons": [
            row
            for task in contests
            for row in summaries.comparison_rows(task, contests[task], rankings[task])
        ],
        "sampling": [row for condition in scored for row in summaries.sampling_rows(condition)],
        "problems": [problem._asdict() for problem in results.problems],
    }

    _claim(out)
    shown = {name: table(rows[name]) for name, table in _TABLES.items()}
    for name in rows:
        keys = Problem._fields if name == "problems" else ("task", "method")
        tables.write_csv(out / f"{name}.csv", rows[name], keys)
    for name, table in shown.items():
        (out / f"{name}.tex").write_text(tables.latex(table), "utf-8")
    inputs = "\n".join(rf"\input{{{name}}}" for name in shown)
    (out / "tables.tex").write_text(_DOCUMENT % inputs, "utf-8")

    by_task = grouped(scored, lambda condition: condition.task)
    pictures = {
        "curves": _draw(figures.learning_curves, by_task, out / "curves"),
        "interquartile": _draw(figures.interquartile_means, rankings, out / "interquartile"),
        "returns": _draw(
            curricula.return_curves, grouped(by_return, lambda one: one.task), out / "returns"
        ),
        "contexts": _draw(curricula.context_paths, taught, out / "contexts"),
        "mastered": _draw(curricula.mastery_maps, tested, out / "mastered"),
    }
    page = _TEMPLATES.get_template("page.html").render(
        title=title, results=results, tables=shown, pictures=pictures, most=summaries.MOST_COMPARED
    )
    (out / "index.html").write_text(page, "utf-8")
    return rows


def _claim(out: Path) -> None:
    """Make the folder ours. An earlier report is replaced, and anything else is left alone."""
    page = out / "index.html"
    is_ours = page.is_file() and _GENERATOR in page.read_bytes()
    if not is_ours and out.exists() and (out.is_file() or any(out.iterdir())):
        raise UsageError(f"{out} is neither a report nor an empty folder. Choose another --out.")
    out.mkdir(parents=True, exist_ok=True)
    page.write_bytes(_GENERATOR)


def _draw(plot: Any, panels: Sized, stem: Path) -> str | None:
    """Save a PDF and a PNG, and give the PNG as an address for the page."""
    for suffix in (".pdf", ".png"):
        stem.with_suffix(suffix).unlink(missing_ok=True)
    if not panels:
        return None
    figures.save(plot, panels, stem)
    return (
        "data:image/png;base64," + base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
    )
