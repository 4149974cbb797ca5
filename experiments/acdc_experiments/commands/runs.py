"""`acdc runs`."""

import argparse
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.report.records import RETURN, STEPS, SUCCESS, Record, read_record
from acdc_experiments.rows import Row, grouped, markdown_table
from acdc_jax.config.naming import ROLES
from acdc_jax.runs.folder import RunFolder, find_runs

# With what the user gave, these decide a run's other settings.
_CHOICES = (*ROLES, "preset", "sizes", "backend")
_NUMBERS = ("epochs", "planned_epochs", "steps", "score", "metric")


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc runs` to `parser`."""
    meaning = "a sweep, or any folder of runs [runs]"
    parser.add_argument("folder", type=Path, nargs="?", default="runs", metavar="DIR", help=meaning)


def run(args: argparse.Namespace) -> Report:
    """Return a report with a row for each run in `args.folder`."""
    if not (folders := find_runs(args.folder.expanduser())):
        raise UsageError(f"{args.folder} holds no runs")
    records, rows = [], []
    for folder in folders:
        try:
            records.append(read_record(folder, None, None))
        except UsageError as error:
            unknown = dict.fromkeys(_NUMBERS) | {"settings": {}, "problem": str(error)}
            rows.append({"folder": str(folder.path), "state": "unreadable"} | unknown)
    rows = [*map(_row, records, _differences(records)), *rows]
    problems = [f"{row['folder']}: {row['problem']}" for row in rows if row["problem"]]
    return Report(rows, "\n".join([markdown_table([*map(_shown, rows)]), *problems]))


def _row(record: Record, settings: Row) -> Row:
    state = "finished" if record.is_finished else "stopped"
    state = "running" if RunFolder(record.path).is_training else state
    metric = RETURN if RETURN in record.series else SUCCESS
    return {
        "folder": str(record.path),
        "state": "failed" if record.failure else state,  # It stays locked until its wave ends.
        "epochs": record.epochs,
        "planned_epochs": record.config["epochs"],
        "steps": int(record.series[STEPS].max(initial=0)),
        "score": float(record.series[metric][-1]) if record.epochs else None,
        "metric": metric if record.epochs else None,
        "settings": settings,
        "problem": record.failure,
    }


def _differences(records: list[Record]) -> list[Row]:
    """Each run's choices that not all share. What follows from them goes unsaid.

    Anything else, such as a version, is named if it parts runs of the same choices.
    """
    runs = [one.config | one.settings for one in records]
    given = {key for one in records for key in one.config["given"]}
    code = {f"{role} code" for one in records for role in one.config.get("code", {})}
    chosen = [*_CHOICES, *sorted((given | code) - {*_CHOICES, "seed", "epochs"})]
    others = sorted({key for one in records for key in one.settings} - {*chosen, "epochs"})
    shown = [key for key in (*chosen, "seed") if _varies(key, runs)]
    found: dict[int, Row] = {}
    for group in grouped(range(len(runs)), lambda n: repr([*map(runs[n].get, chosen)])).values():
        keys = shown + [key for key in others if _varies(key, [runs[n] for n in group])]
        found |= {n: {key: runs[n][key] for key in keys if key in runs[n]} for n in group}
    return [found[n] for n in range(len(runs))]


def _varies(key: str, runs: list[Row]) -> bool:
    return len({repr(one.get(key)) for one in runs}) > 1


def _shown(row: Row) -> Row:
    shown = {"Folder": row["folder"], "State": row["state"]}
    if row["state"] == "unreadable":
        return shown
    return shown | {
        "Epochs": f"{row['epochs']}/{row['planned_epochs']}",
        "Steps": f"{row['steps']:,}",
        "Score": row["score"],
        "Settings": ", ".join(f"{key}={value}" for key, value in row["settings"].items()),
    }
