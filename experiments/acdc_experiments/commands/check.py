"""`acdc check`."""

import argparse
import functools
from typing import Any

from acdc_envs import registry
from acdc_envs.plugins.loading import GYM, is_plugin
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_experiments.checks import Finding, run_checks
from acdc_experiments.checks.agent import agent_checks
from acdc_experiments.checks.strategy import strategy_checks
from acdc_experiments.checks.task import task_checks
from acdc_experiments.checks.teacher import teacher_checks
from acdc_experiments.cli import settings_input
from acdc_experiments.cli.arguments import Parser, Report, preview
from acdc_jax.agents import AGENTS, Agent
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.networks import CRITICS, Actor, Critic
from acdc_jax.replay import STRATEGIES, Strategy
from acdc_jax.teachers import TEACHERS, Teacher

_CHECKS: dict[type, Any] = {
    Task: task_checks,
    Strategy: strategy_checks,
    Teacher: teacher_checks,
    Agent: functools.partial(agent_checks, "agent"),
    Actor: functools.partial(agent_checks, "actor"),
    Critic: functools.partial(agent_checks, "critic"),
}
# Where an actor and a critic share a name, it stands for the critic.
_BUILT_IN = dict.fromkeys(registry.SPELLINGS, Task) | STRATEGIES | TEACHERS | AGENTS | CRITICS


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc check` to `parser`."""
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="a task, an agent, a critic, a strategy, a teacher, or your own as module:Name",
    )
    parser.add_argument(
        "--task",
        help="the task to check any other part on [point_mass for a teacher, else fetch_push]",
    )
    parser.add_argument(
        "--backend",
        choices=("mjx", "native"),
        default="mjx",
        help="native leaves out the checks that a task suits mjx too [mjx]",
    )
    parser.epilog = "The task's own flags, such as --max-episode-steps, are as for `acdc train`."
    flags, words = preview(argv)
    tasks = [*registry.TASKS.values(), *map(_class_of, filter(is_plugin, words[:1]))]
    tasks += [registry.task_class(flags["task"])] if flags.get("task") else []
    settings = {k: v for cls in tasks if issubclass(cls, Task) for k, v in settings_of(cls).items()}
    settings_input.add_flags(parser, settings.values())
    parser.set_defaults(_task_settings=settings.keys())


def run(args: argparse.Namespace) -> Report:
    """Check the task or part `args.target`, and return a report with each check's result."""
    use_compile_cache()
    target = args.target
    if not is_plugin(target):
        target = registry.choose_or_suggest_gym("task or part", target, _BUILT_IN)
    (kind,) = (base for base in _CHECKS if issubclass(_class_of(target), base))
    where = args.backend if kind is Task else args.task
    settings = {key: value for key, value in vars(args).items() if key in args._task_settings}
    findings = run_checks(_CHECKS[kind](target, *filter(None, [where]), **settings))
    problems = {finding.check: finding.problem for finding in findings if finding.problem}
    skipped = [finding.check for finding in findings if finding.skipped]
    data = {"target": target, "passed": not problems, "problems": problems, "skipped": skipped}
    return Report(data, "\n".join(map(_line, findings)), exit_code=1 if problems else 0)


def _class_of(target: str) -> type:
    if target.startswith(GYM):
        return registry.task_class(target)
    return registry.load_plugin(target, tuple(_CHECKS)) if is_plugin(target) else _BUILT_IN[target]


def _line(finding: Finding) -> str:
    if finding.problem:
        return f"FAILED  {finding.check}: {finding.problem}"
    return f"{'skipped' if finding.skipped else 'ok':<8}{finding.check}"
