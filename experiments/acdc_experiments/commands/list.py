"""`acdc list`."""

import argparse

from acdc_envs.physics import BACKEND_NAMES
from acdc_envs.registry import TASKS
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.sweeps.study import SHIPPED
from acdc_jax.agents import AGENTS
from acdc_jax.networks import ACTORS, CRITICS
from acdc_jax.presets import PRESETS
from acdc_jax.replay import STRATEGIES
from acdc_jax.runs.trained import trained_tasks
from acdc_jax.teachers import TEACHERS


def configure(parser: Parser, argv: list[str]) -> None:
    """Add nothing to `parser`, since `acdc list` has no options of its own."""


def run(args: argparse.Namespace) -> Report:
    """Return a report that names the built-in tasks, parts, presets, studies and policies."""
    names = {
        "tasks": [*TASKS],
        "agents": [*AGENTS],
        "actors": [*ACTORS],
        "critics": [*CRITICS],
        "replays": [*STRATEGIES],
        "teachers": [*TEACHERS],
        "presets": [*PRESETS],
        "backends": [*BACKEND_NAMES],
        "studies": [*SHIPPED],
        "trained": trained_tasks(),
    }
    return Report(names, "\n".join(f"{kind:<10}{' '.join(items)}" for kind, items in names.items()))
