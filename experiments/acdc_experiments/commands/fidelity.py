"""`acdc fidelity`."""

import argparse

from acdc_envs import registry
from acdc_envs.errors import UsageError
from acdc_envs.robot import MujocoTask
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.fidelity import agreement, robots
from acdc_experiments.rows import Row, markdown_table
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.console import say


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc fidelity` to `parser`."""
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="[every built-in task]")
    parser.add_argument("--backend", default="auto", help="auto, native, mjx or warp [auto]")
    parser.add_count("--episodes", 128, "of each kind of action", least=2)
    parser.add_count("--resets", 512, "starts and goals to compare", least=2)


def run(args: argparse.Namespace) -> Report:
    """Compare the ports in `args.tasks` with stock, and return a report with a row for each."""
    use_compile_cache()
    rows = []
    for name in [registry.task_name(name) for name in args.tasks or registry.PORTS]:
        task = registry.make(name, args.backend)
        is_port = task.stock_id and task.family in robots.COMPARISONS
        if not (isinstance(task, MujocoTask) and is_port):
            raise UsageError(f"{name} has no stock counterpart to compare with")
        row: Row = {"task": name, "backend": task.backend}
        row |= robots.measure(task, args.episodes, args.resets)
        if task.backend != "native":
            passed = row.pop("passed")
            row |= agreement.summarize(agreement.one_step_errors(name, task.backend))
            row["passed"] &= passed
        say(f"measured {row}")
        rows.append(row)
    passed = all(row["passed"] for row in rows)
    return Report(rows, markdown_table(rows), exit_code=0 if passed else 1)
