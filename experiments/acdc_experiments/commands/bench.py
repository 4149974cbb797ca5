"""`acdc bench`. This process only waits, so that it holds no device and takes no core."""

import argparse
import importlib.util
from pathlib import Path

from acdc_envs.errors import UsageError, choose
from acdc_experiments.benchmarks import (
    calls,
    commands,
    environments,
    learner,
    physics,
    training,
    walker,
)
from acdc_experiments.benchmarks.figures_file import FiguresFile, describe_machine
from acdc_experiments.benchmarks.measuring import Effort
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.processes import Worker

_PARTS = {
    "physics": physics.beside_peers,
    "vector": environments.vector_envs,
    "gym": environments.foreign_steps,
    "training": training.beside_peers,
    "methods": training.methods,
    "learner": learner.efficiency,
    "buffer": learner.buffer_growth,
    "replay": learner.strategies,
    "start": training.start_up,
    "solution": training.time_to_solution,
    "sbx": training.sbx_time_to_solution,
    "wave": commands.wave_beside_single_runs,
    "commands": commands.beside_limits,
    "policy": calls.policies,
    "checkpoint": calls.checkpoints,
    "mjx": physics.mjx_beside_native,
    "walker": walker.beside_box2d,
}
# SBX may train for half a million steps, and does not install beside every JAX that we support.
_USUAL_PARTS = [part for part in _PARTS if part != "sbx"]
_PEERS = {"physics": "envpool", "training": "stable_baselines3", "sbx": "sbx", "walker": "Box2D"}


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc bench` to `parser`."""
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"{', '.join(_PARTS)} [all but sbx]"
    )
    parser.add_argument("--out", type=Path, default=Path("bench.json"), help="[%(default)s]")
    parser.add_count("--repeats", 3, "of each measurement")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to try the command")


def run(args: argparse.Namespace) -> Report:
    """Run the benchmarks that `args` names, save their figures, and return them as a report."""
    parts = [choose("part", name, _PARTS) for name in args.parts or _USUAL_PARTS]
    for part in parts:
        if part in _PEERS and not importlib.util.find_spec(_PEERS[part]):
            raise UsageError(
                f"{part} needs {_PEERS[part]}: install the dev and peers extras, or `make bench`"
            )
    with Worker(describe_machine) as survey:
        figures = FiguresFile(args.out, survey.result() | {"toy": args.toy})
    for part in dict.fromkeys(parts):
        for row in _PARTS[part](Effort(args.repeats, args.toy)):
            figures.add(part, row)
    return Report(figures.content, figures.tables(parts))
