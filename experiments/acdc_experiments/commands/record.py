"""`acdc record`."""

import argparse
import math

from acdc_envs.errors import UsageError
from acdc_envs.parameters import parameters_of
from acdc_envs.sensing import unwrapped
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.commands.eval import (
    add_policy,
    add_task_flags,
    read_policy,
    read_task_flags,
    task_for,
)
from acdc_jax.host.console import say
from acdc_jax.policy.recording import Mixture, record


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc record` to `parser`."""
    add = parser.add_argument
    add_policy(parser)
    add("dataset", metavar="ID", help="the new Minari dataset, such as mine/push-v0")
    parser.add_count("--episodes", 100, "to record")
    add("--random-share", type=float, default=0.0, metavar="X", help="of random episodes [0]")
    add("--noise", type=float, default=0.0, metavar="X", help="deviation of action noise [0]")
    parser.add_count("--seed", 0, "chooses the starts, goals and noise", least=0)
    add("--backend", default="auto", help="auto, native, mjx or warp [auto]")
    parser.epilog = "A flag of the task, such as --object-mass 2, replaces the run's value."
    add_task_flags(parser, argv)


def run(args: argparse.Namespace) -> Report:
    """Record the policy in `args.run`, and return a report of the dataset."""
    if not 0 <= args.random_share <= 1:
        raise UsageError(f"--random-share must be from 0 to 1, not {args.random_share}")
    if not 0 <= args.noise < math.inf:
        raise UsageError(f"--noise must be a finite number of at least 0, not {args.noise}")
    policy, config = read_policy(args)
    if (grid := read_task_flags(config, args)).axes:
        raise UsageError("a dataset has one condition: give each setting a single value or range")
    task = task_for(policy, config | grid.conditions[0], args)
    for name in parameters_of(varied := unwrapped(task)):
        say(f"Recording with {name} {getattr(varied, name)}")
    mixture = Mixture(args.episodes, args.random_share, args.noise, args.seed)
    # A dataset is made to be shared, so it holds no path of this machine.
    origin = {"policy": args.run.resolve().name, "run_id": config.get("run_id")}
    origin |= {"epoch": config.get("epoch")}
    facts = record(args.dataset, config["task"], task, policy, mixture, origin)
    text = "{folder}: {episodes:,} episodes, {steps:,} steps, success rate {success_rate:.3f}"
    return Report(facts, text.format(**facts))
