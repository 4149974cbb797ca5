"""`acdc train`."""

import argparse
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError
from acdc_envs.plugins import is_plugin
from acdc_envs.settings import Setting, settings_of
from acdc_experiments.arguments import Parser, Report
from acdc_experiments.settings_input import add_flags, read_toml
from acdc_jax.config import Config, built_in_settings
from acdc_jax.methods import PLUGGABLE, part_class
from acdc_jax.run_folder import RunFolder
from acdc_jax.training import train


def configure(parser: Parser, argv: list[str]) -> None:
    settings = built_in_settings() | _plugin_settings(argv)
    parser.usage = "acdc train TASK [--config FILE.toml] [--SETTING VALUE ...]"
    parser.epilog = "Values in brackets are the paper's, for DDPG. Presets change some of them."
    parser.add_argument(
        "task", nargs="?", default=argparse.SUPPRESS, help=settings.pop("task").help
    )
    parser.add_argument(
        "--config", metavar="FILE.toml", help="settings by name; flags override them"
    )
    add_flags(parser, settings.values(), shown=True)


def run(args: argparse.Namespace) -> Report:
    flags = {key: value for key, value in vars(args).items() if key not in ("config", "json")}
    settings = _read_settings(args.config) | flags
    if "task" not in settings:
        raise UsageError(f"name a task: {', '.join(registry.TASKS)}")
    try:
        config = Config(**settings)
    except UsageError as error:
        raise UsageError(f"with {args.config}: {error}") if args.config else error from None
    folder = train(config)
    last = RunFolder(folder).read_metrics()[-1]
    scores = f"success rate {last['success_rate']:.2f}"
    scores += f" and return {last['eval_return']:.2f}" if "eval_return" in last else ""
    summary = f"{folder}: {scores} after {last['env_steps']:,} steps"
    return Report({"run": str(folder), **last}, summary)


def _read_settings(file: str | None) -> dict[str, Any]:
    return {} if file is None else read_toml(file)


def _plugin_settings(argv: list[str]) -> dict[str, Setting]:
    """The settings of a user's own task, strategy and teacher, which become flags too."""
    early = Parser(prog="acdc train", add_help=False, allow_abbrev=False)
    early.add_argument("--config")
    for role in PLUGGABLE:
        early.add_argument(f"--{role}")
    named, _ = early.parse_known_args(argv)
    from_file = _read_settings(named.config)
    task = str(argv[0] if argv and not argv[0].startswith("-") else from_file.get("task", ""))
    settings = settings_of(registry.task_class(task)) if is_plugin(task) else {}
    for role in PLUGGABLE:
        name = str(getattr(named, role) or from_file.get(role, ""))
        settings |= settings_of(part_class(role, name)) if is_plugin(name) else {}
    return settings
