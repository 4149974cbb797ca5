"""`acdc upload`."""

import argparse
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_experiments.cli.arguments import Parser, Report
from acdc_jax.host.console import say
from acdc_jax.runs.folder import find_runs
from acdc_jax.runs.wandb_logger import WandbRun


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc upload` to `parser`."""
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run, or a folder of runs")
    parser.add_argument("--wandb-project", metavar="NAME", help="[the one that each run names]")


def run(args: argparse.Namespace) -> Report:
    """Send the runs in `args.folder` to Weights & Biases, and return a report of how many went."""
    folders = find_runs(args.folder)
    if not folders:
        raise UsageError(f"{args.folder} holds no runs")
    runs = [(folder, folder.read_config(), folder.read_metrics()) for folder in folders]
    for done, (folder, config, lines) in enumerate(runs):
        say(f"{done + 1}/{len(runs)} {folder.path}")
        try:
            view = WandbRun(folder, args.wandb_project or config["wandb_project"], "on", quiet=True)
            view.log(lines)
            view.finish(bool(folder.read_failure()), len(lines) >= config["epochs"])
        except Exception as error:  # wandb's errors share no base class.
            raise ConnectionError(
                f"wandb took {done} of {len(runs)} runs, then: {error}"
            ) from error
    where = "written for wandb, which is offline" if view.is_offline else "uploaded"
    return Report({"runs": len(runs), "offline": view.is_offline}, f"{len(runs)} runs {where}")
