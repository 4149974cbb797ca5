"""`acdc fidelity`."""

import argparse

from acdc_envs import registry
from acdc_envs.errors import UsageError
from acdc_envs.robot import MujocoTask
from acdc_experiments.cli.arguments import Parser, Report, at_least
from acdc_experiments.fidelity import agreement, robots
from acdc_experiments.rows import markdown_table
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.console import say


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc fidelity` to `parser`."""
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="[every built-in task]")
    parser.add_argument("--backend", default="auto", help="auto, native, mjx or warp [auto]")
    parser.add_argument(
        "--episodes",
        type=at_least(2),
        default=128,
        metavar="N",
        help="of each kind of action [128]",
    )
    parser.add_argument(
        "--resets",
        type=at_least(2),
        default=512,
        metavar="N",
        help="starts and goals to compare [512]",
    )


def run(args: argparse.Namespace) -> Report:
    """Compare the ports in `args.tasks` with stock, and return a report with a row for each."""
    use_compile_cache()
    rows = []
    for name in [registry.task_name(name) for name in args.tasks or registry.PORTS]:
        task = registry.make(name, args.backend)
        is_port = task.stock_id and task.family in robots.COMPARISONS
        if not (isinstance(task, MujocoTask) and is_port):
            raise UsageError(f"{name} has no stock counterpart to compare with")
        row = {
            "task": name,
            "backend": task.backend,
            **robots.measure(task, args.episodes, args.resets),
        }
        if task.backend != "native":
            errors = agreement.one_step_errors(name, task.backend)
            passed = row.pop("passed") and agreement.agrees(errors)
            row |= agreement.summarize(errors) | {"passed": passed}
        say(f"measured {row}")
        rows.append(row)
    passed = all(row["passed"] for row in rows)
    return Report(rows, markdown_table(rows), exit_code=0 if passed else 1)
