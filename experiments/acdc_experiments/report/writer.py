"""Putting a report together: its rows, tables and figures, and the files that hold them."""

import base64
import functools
from pathlib import Path
from typing import Any

import jinja2

from acdc_experiments.report import curricula, figures, folder, summaries
from acdc_experiments.report.curves import BANDS, Curve, curve_rows
from acdc_experiments.report.labels import physics_notes
from acdc_experiments.report.latex import latex_files
from acdc_experiments.report.rankings import MOST_COMPARED, ranking_rows
from acdc_experiments.report.records import RETURN
from acdc_experiments.report.results import Condition, Problem, Results
from acdc_experiments.report.savings import saving_rows
from acdc_experiments.report.searches import score_by_setting, search_table
from acdc_experiments.report.style import Layout, render
from acdc_experiments.report.tables import Table, main_table, tables_of
from acdc_experiments.rows import Row, csv_text

_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)
# The headers of empty files, where they are not the task and the method.
_KEYS = {
    "problems": Problem._fields,
    "search": ("search", "trial"),
    "importance": ("search", "setting"),
}


def rows_of(results: Results, threshold: float | None, baseline: str) -> dict[str, list[Row]]:
    """Return the rows of the CSV files about `results`, by the files' names.

    `threshold` is the success rate to time, or None for each task's own. `baseline` is the label of
    the method on which the others' savings are reckoned, if any.
    """
    conditions, begun = results.conditions, _begun(results.conditions)
    return {
        "final": [summaries.final_row(one) for one in conditions],
        "returns": [summaries.return_row(one) for one in begun if one.metric == RETURN],
        "efficiency": summaries.efficiency_rows(begun, threshold),
        **ranking_rows(conditions),
        "sampling": [row for one in begun for row in summaries.sampling_rows(one)],
        "problems": [problem._asdict() for problem in results.problems],
        "savings": saving_rows(conditions, threshold, baseline),
    }


def write_report(
    results: Results,
    rows: dict[str, list[Row]],
    curves: dict[str, list[Curve]],
    title: str,
    columns: int,
    out: Path,
) -> dict[str, Table]:
    """Write all of the report into `out` or none of it, and return its tables.

    `title` heads the page. Each figure spans so many `columns` of a page, or with 0 what suits it.
    """
    conditions = results.conditions
    # A metric that was asked for may be in another figure too.
    lines = list(
        {(one.condition, one.metric): one for own in curves.values() for one in own}.values()
    )
    tables = {"scores": main_table(_begun(conditions)), **tables_of(rows)}
    tables["search"], notes = search_table(rows["search"]), physics_notes(conditions)
    texts = latex_files(tables, notes)
    for name, own in (rows | {"curves": curve_rows(lines)}).items():
        texts[f"{name}.csv"] = csv_text(own, _KEYS.get(name, ("task", "method")))

    scored = [one for one in conditions if one.counted]
    # Those that are drawn come first, so that they get the most distinct styles.
    first = sorted((line.condition for line in lines), key=lambda one: one.place)
    layout = Layout(columns, tuple(dict.fromkeys(one.label for one in first + scored)))
    files: dict[str, bytes] = {}
    pictures, stale = {}, []
    for name, (plot, content) in _plots(scored, rows, curves).items():
        if content:
            files |= render(functools.partial(plot, content, layout), name)
            pictures[name] = base64.b64encode(files[f"{name}.png"]).decode()
        else:
            stale += [f"{name}.pdf", f"{name}.png"]

    texts[folder.PAGE] = _TEMPLATES.get_template("page.html").render(
        title=title,
        results=results,
        tables=tables,
        pictures=pictures,
        notes=notes,
        band=lines and BANDS[lines[0].band].caption,
        most=MOST_COMPARED,
    )
    folder.publish(out, files | {name: _utf8(text) for name, text in texts.items()}, stale)
    return tables


def _begun(conditions: list[Condition]) -> list[Condition]:
    """A method whose seeds all failed has no score, but must not vanish from a table."""
    return [one for one in conditions if one.counted or one.failed]


def _plots(scored: list[Condition], rows: Row, curves: Row) -> dict[str, tuple[Any, list]]:
    """Each figure's function, and what it has to show."""
    taught = [one for one in scored if all(run.contexts.size for run in one.counted)]
    return {
        "curves": (figures.learning_curves, curves["curves"]),
        "interquartile": (figures.interquartile_means, rows["interquartile"]),
        "returns": (figures.learning_curves, curves["returns"]),
        "metrics": (figures.learning_curves, curves["metrics"]),
        "contexts": (curricula.context_paths, taught),
        "mastered": (curricula.mastery_maps, list(filter(curricula.has_mastery_map, scored))),
        "search": (functools.partial(score_by_setting, rows["search"]), rows["importance"]),
    }


def _utf8(text: str) -> bytes:
    """A file's name may hold bytes that the locale could not decode."""
    return text.encode("utf-8", "surrogateescape").decode("utf-8", "replace").encode()
