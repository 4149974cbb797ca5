"""`acdc report`."""

import argparse
import collections
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_experiments.cli.arguments import Parser, Report, at_least
from acdc_experiments.report.curves import AXES, BANDS
from acdc_experiments.report.results import read_results
from acdc_experiments.report.searches import Searches, search_table
from acdc_experiments.report.tables import final_table, return_table, saving_table
from acdc_experiments.report.writer import Choices, write_report
from acdc_experiments.sweeps.study import checked_label
from acdc_experiments.tables import markdown_table


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc report` to `parser`."""
    add = parser.add_argument
    add("folder", type=Path, metavar="DIR", help="a sweep, or any folder of runs")
    add("--out", type=Path, metavar="DIR", help="where to write [DIR/report]")
    add(
        "--first-epochs",
        type=at_least(1),
        metavar="N",
        help="count only so many epochs of each run [all]",
    )
    add(
        "--last-epochs",
        type=at_least(1),
        metavar="N",
        help="final epochs that a run's score averages [the study's, else the last fifth]",
    )
    add("--threshold", type=float, metavar="RATE", help="success to time [the paper's, else 0.9]")
    add("--baseline", default="", metavar="LABEL", help="show the steps saved on this method")
    add("--against", choices=AXES, default="steps", help="the curves' horizontal axis [steps]")
    add("--band", choices=BANDS, default="range", help="what a curve's band spans [range]")
    add(
        "--columns",
        type=int,
        choices=(1, 2),
        help="columns of a page that each figure spans [1 for one panel, else 2]",
    )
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
    searches = Searches.under(folder, results.conditions[0].window if results.conditions else 0)
    renames = {old: checked_label(new) or old for old, new in args.rename}
    choices = Choices(
        args.threshold, args.against, args.band, args.columns or 0, renames, args.baseline
    )
    rows = write_report(results, searches, folder.resolve().name, out, choices)

    lines = [
        markdown_table([{key: row[key] for key in table.columns} for row in table.rows]) + "\n"
        for table in (
            final_table(rows["final"]),
            return_table(rows["returns"]),
            saving_table(rows["savings"]),
            search_table(rows["search"]),
        )
        if table.rows
    ]
    lines += rows["notes"]
    states = collections.Counter(problem.state for problem in results.problems)
    lines += [f"Runs {state}: {count}" for state, count in states.items()]
    lines += [f"  {run}: {why}" for run, state, why in results.problems if state == "unreadable"]
    return Report({"report": str(out), **rows}, "\n".join([*lines, str(out / "index.html")]))
