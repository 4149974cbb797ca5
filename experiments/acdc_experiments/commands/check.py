"""`acdc check`."""

import argparse

from acdc_envs import registry
from acdc_envs.errors import choose
from acdc_envs.plugins import is_plugin, load_class
from acdc_envs.task import Task
from acdc_experiments.checks import run_checks
from acdc_experiments.checks.strategy import StrategyChecks
from acdc_experiments.checks.task import TaskChecks
from acdc_experiments.cli import Parser, Report
from acdc_jax.replay import STRATEGIES, Strategy


def configure(parser: Parser, argv: list[str]) -> None:
    parser.add_argument("target", metavar="TARGET", help="a task, a strategy or module:Name")
    parser.add_argument(
        "--task", default="fetch_push", help="the task to check a strategy on [fetch_push]"
    )


def run(args: argparse.Namespace) -> Report:
    target = args.target
    if is_plugin(target):
        is_task = issubclass(load_class(target, (Task, Strategy)), Task)
    else:
        target = choose("task or strategy", target, [*registry.SPELLINGS, *STRATEGIES])
        is_task = target not in STRATEGIES
    findings = run_checks(
        (TaskChecks(target) if is_task else StrategyChecks(target, args.task)).all()
    )
    passed = not any(problem for _, problem in findings)
    lines = [
        f"FAILED  {name}: {problem}" if problem else f"ok      {name}" for name, problem in findings
    ]
    data = {"target": target, "passed": passed, "problems": {k: v for k, v in findings if v}}
    return Report(data, "\n".join(lines), exit_code=0 if passed else 1)
