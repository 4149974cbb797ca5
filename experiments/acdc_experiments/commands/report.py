"""`acdc report`."""

import argparse
import collections
from pathlib import Path

from acdc_envs.errors import UsageError, choose
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.report.curves import AXES, BANDS, curves_by_figure
from acdc_experiments.report.folder import PAGE, require_replaceable
from acdc_experiments.report.labels import label_all, physics_notes
from acdc_experiments.report.results import read_results
from acdc_experiments.report.searches import search_rows
from acdc_experiments.report.writer import rows_of, write_report
from acdc_experiments.rows import markdown_table
from acdc_experiments.sweeps.study import checked_label


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc report` to `parser`."""
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a sweep, or any folder of runs")
    add("--out", type=Path, metavar="DIR", help="where to write [DIR/report]")
    parser.add_count("--first-epochs", None, "count only so many epochs of each run [all]")
    parser.add_count("--last-epochs", None, "that a score averages [the study's, else a fifth]")
    add("--threshold", type=float, metavar="RATE", help="success to time [the paper's, else 0.9]")
    add("--baseline", default="", metavar="LABEL", help="show the steps saved on this method")
    add("--against", choices=AXES, help="the curves' axis [steps, or updates if a run took none]")
    add("--band", choices=BANDS, default="range", help="what a curve's band spans [range]")
    also = "also draw this logged metric; repeat it for more"
    add("--metric", action="append", default=[], metavar="NAME", help=also)
    add("--columns", type=int, choices=(1, 2), help="of a page, for each figure [by its panels]")
    add(
        "--rename",
        nargs=2,
        action="append",
        default=[],
        metavar=("OLD", "NEW"),
        help="give a method another label; repeat it for more",
    )


def run(args: argparse.Namespace) -> Report:
    """Write the tables and figures of the runs in `args.folder`, and return their final scores."""
    if args.threshold is not None and not 0 < args.threshold <= 1:
        raise UsageError(f"--threshold must be above 0 and at most 1, not {args.threshold}")
    folder = args.folder.expanduser()
    out = args.out.expanduser() if args.out else folder / "report"
    results = read_results(folder, args.last_epochs, args.first_epochs)
    require_replaceable(out)
    conditions = results.conditions
    label_all(conditions, {old: checked_label(new) or old for old, new in args.rename})
    labels = dict.fromkeys(one.label for one in conditions)
    baseline = args.baseline and choose("baseline", args.baseline, labels)
    rows = rows_of(results, args.threshold, baseline)
    rows |= search_rows(folder, conditions[0].window if conditions else 0)
    is_offline = any(one.counted and not one.total_steps for one in conditions)
    axis = args.against or ("updates" if is_offline else "steps")
    curves = curves_by_figure(conditions, axis, args.band, args.metric)
    tables = write_report(results, rows, curves, folder.resolve().name, args.columns or 0, out)

    lines = [
        markdown_table([{key: row[key] for key in table.columns} for row in table.rows]) + "\n"
        for name, table in tables.items()
        if table.rows and name in ("final", "returns", "savings", "search")
    ]
    lines += (notes := physics_notes(conditions))
    states = collections.Counter(problem.state for problem in results.problems)
    lines += [f"Runs {state}: {count}" for state, count in states.items()]
    lines += [f"  {run}: {why}" for run, state, why in results.problems if state == "unreadable"]
    data = {"report": str(out), **rows, "notes": notes}
    return Report(data, "\n".join([*lines, str(out / PAGE)]))
