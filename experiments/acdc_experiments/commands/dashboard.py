"""`acdc dashboard`."""

import argparse

from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.dashboard import workspace


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc dashboard` to `parser`."""
    parser.add_argument("entity", metavar="ENTITY", help="your wandb user or team")
    parser.add_argument("--wandb-project", default="acdc-jax", metavar="NAME", help="[acdc-jax]")


def run(args: argparse.Namespace) -> Report:
    """Save our workspace to the wandb project that `args` names, and return a report of its URL."""
    view = workspace(args.entity, args.wandb_project)
    try:
        url = view.save().url
    except Exception as error:  # wandb's errors share no base class.
        raise ConnectionError(f"wandb did not save the workspace: {error}") from error
    return Report({"url": url}, url)
