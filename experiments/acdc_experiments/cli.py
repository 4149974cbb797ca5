"""The `acdc` command. Only the chosen subcommand is imported, so `--help` is instant."""

import argparse
import contextlib
import importlib
import json
import sys
from typing import Any, NamedTuple, NoReturn

from acdc_envs.errors import SimulationError, UsageError, choose, nearest

COMMANDS = {
    "train": "train a policy, or resume a run",
    "sweep": "train a study's many runs, or resume them",
    "report": "write tables and figures from a folder of runs",
    "upload": "send a folder of runs to Weights & Biases",
    "dashboard": "save our workspace to a Weights & Biases project",
    "eval": "score a trained policy, or film it",
    "export": "write a run's policy and normaliser as plain arrays",
    "list": "list the tasks, agents, strategies, presets, backends and studies",
    "check": "check a task or a replay strategy, built in or your own",
    "fidelity": "compare the ports with stock Gymnasium-Robotics",
    "disagreement": "reproduce the CP-DRL poster's study of its ensembles",
    "bench": "time us beside the peers",
    "gpu-check": "test and time the GPU path",
}


class Report(NamedTuple):
    """What a subcommand found: `data` for `--json`, `text` otherwise."""

    data: Any
    text: str
    exit_code: int = 0


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def parse_strictly(self, argv: list[str]) -> argparse.Namespace:
        flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
        for word in argv:
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in flags:
                raise UsageError(f"unknown flag {flag}. Did you mean {nearest(flag, flags)}?")
        return self.parse_args(argv)


def at_least(lowest: int) -> Any:
    """An argparse type for whole numbers."""

    def whole_number(text: str) -> int:
        if not lowest <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {2**31 - 1}, not {text}")
        return int(text)

    return whole_number


def main(argv: list[str] | None = None) -> int:
    try:
        return _run(sys.argv[1:] if argv is None else argv)
    except UsageError as error:
        return _fail(f"error: {error}", 2)
    except (SimulationError, OSError) as error:
        return _fail(f"failed: {error}", 1)
    except KeyboardInterrupt as stop:
        return _fail(str(stop) or "interrupted", 128 + getattr(stop, "signal_number", 2))


def _run(argv: list[str]) -> int:
    if not argv or argv[0] in ("-h", "--help"):
        print("usage: acdc COMMAND [--help]\n\nGoal-conditioned RL in JAX.\n")
        print("\n".join(f"  {name:<14}{summary}" for name, summary in COMMANDS.items()))
        return 0 if argv else 2
    name = choose("command", argv[0], COMMANDS)
    parser = Parser(prog=f"acdc {name}", description=COMMANDS[name], allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print one JSON value and nothing else")
    with contextlib.redirect_stdout(sys.stderr):  # Libraries print, and standard output is ours.
        command = importlib.import_module(f"acdc_experiments.commands.{name.replace('-', '_')}")
        command.configure(parser, argv[1:])
    args = parser.parse_strictly(argv[1:])
    with contextlib.redirect_stdout(sys.stderr):
        report = command.run(args)
    print(json.dumps(report.data) if args.json else report.text)
    return report.exit_code


def _fail(message: str, code: int) -> int:
    print(f"acdc: {message}", file=sys.stderr)
    return code
