"""The `acdc` command. Only the chosen subcommand is imported, so `--help` is instant."""

import contextlib
import gc
import importlib
import io
import os
import sys
from typing import TextIO

import acdc_jax
from acdc_experiments.cli.output import json_text, take_standard_output

COMMANDS = {
    "train": "train a policy, or resume a run",
    "sweep": "train a study's many runs, or resume them",
    "runs": "list a folder's runs, with their states, scores and the settings that differ",
    "report": "write tables and figures from a folder of runs",
    "upload": "send a folder of runs to Weights & Biases",
    "dashboard": "save our workspace to a Weights & Biases project",
    "eval": "score a trained policy, or film it",
    "record": "write a policy's episodes as a Minari dataset",
    "export": "write a run's policy as plain arrays, or as ONNX",
    "list": "list the tasks, agents, networks, strategies, teachers, presets, backends and studies",
    "check": "check a task, agent, network, replay strategy or teacher, built in or your own",
    "fidelity": "compare the ports with stock Gymnasium-Robotics",
    "disagreement": "reproduce the CP-DRL poster's study of its ensembles",
    "bench": "time us beside the peers",
    "gpu-check": "test and time the GPU path",
    "gpu-compile": "compile a run for a named GPU without one, and count its memory and launches",
}


def main(argv: list[str] | None = None) -> int:
    """Run one command, from `argv` or else from the command line, and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal has ± or γ.
    if argv is not None:
        return _main(argv, sys.stdout)
    gc.set_threshold(100_000)  # Imports and tracing make millions of objects that stay.
    with contextlib.suppress(BrokenPipeError), take_standard_output() as out:
        return _main(sys.argv[1:], out)
    return 1  # Whatever read the output has gone.


def _main(argv: list[str], out: TextIO) -> int:
    # Runs and checkpoints hold 32-bit arrays. JAX reads this on import, in child processes too.
    os.environ["JAX_ENABLE_X64"] = "0"
    if not argv or argv[0] in ("-h", "--help"):
        usage = "usage: acdc COMMAND [--help] | acdc --version\n\nGoal-conditioned RL in JAX.\n"
        lines = (f"  {name:<14}{summary}" for name, summary in COMMANDS.items())
        print(usage, *lines, sep="\n", file=out)
        return 0 if argv else 2
    if argv[0] == "--version":
        print(f"acdc-jax {acdc_jax.__version__}", file=out)
        return 0
    from acdc_envs.errors import SimulationError, UsageError  # That package loads Gymnasium.

    def fail(cause: object, code: int, prefix: str = "") -> int:
        print(f"acdc: {prefix}{cause}", file=sys.stderr)
        if "--json" in argv:
            print(json_text({"error": str(cause), "exit_code": code}), file=out)
        return code

    try:
        with contextlib.redirect_stdout(sys.stderr):
            return _run(argv, out)
    except UsageError as error:
        return fail(error, 2, "error: ")
    except (SimulationError, OSError) as error:
        return fail(error, 1, "failed: ")
    except KeyboardInterrupt as stop:
        cause = str(stop) or "Interrupted. Repeat the command to go on."
        return fail(cause, 128 + getattr(stop, "signal_number", 2))
    except Exception as error:  # A bug, or the user's own code, so its traceback follows.
        fail(repr(error), 1, "failed: ")
        raise


def _run(argv: list[str], out: TextIO) -> int:
    from acdc_envs.errors import choose
    from acdc_experiments.cli.arguments import Parser

    name = choose("command", argv[0], COMMANDS)
    parser = Parser(prog=f"acdc {name}", description=COMMANDS[name], allow_abbrev=False)
    parser.add_argument("--json", action="store_true", help="print one JSON value and nothing else")
    command = importlib.import_module(f"acdc_experiments.commands.{name.replace('-', '_')}")
    command.configure(parser, argv[1:])
    with contextlib.redirect_stdout(out):  # For --help.
        args = parser.parse_strictly(argv[1:])
    report = command.run(args)
    print(json_text(report.data) if args.json else report.text, file=out)
    return report.exit_code
