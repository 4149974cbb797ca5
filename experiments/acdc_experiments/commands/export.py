"""`acdc export`."""

import argparse
from pathlib import Path

from acdc_experiments.arguments import Parser, Report
from acdc_jax.export import export_policy, load_policy


def configure(parser: Parser, argv: list[str]) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder")
    parser.add_argument("file", type=Path, metavar="FILE", help="the NumPy .npz file to write")


def run(args: argparse.Namespace) -> Report:
    export_policy(load_policy(args.run), args.file)
    return Report({"file": str(args.file)}, f"wrote {args.file}")
