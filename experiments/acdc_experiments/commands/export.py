"""`acdc export`."""

import argparse
from pathlib import Path

from acdc_experiments.cli.arguments import Parser, Report, add_policy_flags
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.policy.export import export_policy


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc export` to `parser`."""
    parser.add_argument("run", type=Path, metavar="RUN", help="a run folder, or trained:TASK")
    parser.add_argument("file", type=Path, metavar="FILE", help="the .npz or .onnx file to write")
    add_policy_flags(parser)


def run(args: argparse.Namespace) -> Report:
    """Write the policy in `args.run` to `args.file`, and return a report that names the file."""
    use_compile_cache()
    export_policy(args.run, args.file, args.import_code, args.epoch)
    return Report({"file": str(args.file)}, f"wrote {args.file}")
