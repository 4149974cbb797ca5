"""`acdc train`."""

import argparse
import itertools
from typing import Any

from acdc_envs import registry
from acdc_envs.devices import Device
from acdc_envs.errors import UsageError, fold
from acdc_envs.plugins import is_plugin
from acdc_experiments import settings_input
from acdc_experiments.arguments import Parser, Report
from acdc_experiments.settings_input import bare_value, flag_of
from acdc_jax.config import Config
from acdc_jax.methods import PLUGGABLE
from acdc_jax.run_folder import RunFolder
from acdc_jax.run_settings import built_in_settings
from acdc_jax.training import train


def configure(parser: Parser, argv: list[str]) -> None:
    parser.usage = "acdc train TASK [--config FILE.toml] [--SETTING VALUE ...]"
    parser.epilog = "Values in brackets are the paper's, for DDPG. Presets change some of them."
    add_settings(parser, argv, shown=True)


def run(args: argparse.Namespace) -> Report:
    folder = train(read_config(args))
    last = RunFolder(folder).read_metrics()[-1]
    scores = f"success rate {last['success_rate']:.2f}"
    scores += f" and return {last['eval_return']:.2f}" if "eval_return" in last else ""
    summary = f"{folder}: {scores} after {last['env_steps']:,} steps"
    return Report({"run": str(folder), **last}, summary)


def add_settings(parser: Parser, argv: list[str], shown: bool) -> None:
    """Add the task, `--config`, and a flag for each setting, those of plugins in `argv` too."""
    named = _named_parts(argv)
    settings = built_in_settings() | settings_input.plugin_settings(lambda role: [named.get(role)])
    parser.set_defaults(_bare_values={name: bare_value(one) for name, one in settings.items()})
    parser.add_argument(
        "task", nargs="?", default=argparse.SUPPRESS, help=settings.pop("task").help
    )
    parser.add_argument(
        "--config", metavar="FILE.toml", help="settings by name; flags override them"
    )
    settings_input.add_flags(parser, settings.values(), shown)


def read_config(args: argparse.Namespace, device: Device | None = None) -> Config:
    """Return the run that the arguments of `add_settings` describe, sized for `device`."""
    bare_values = args._bare_values
    flags = {name: value for name, value in vars(args).items() if name in bare_values}
    settings = _read_settings(args.config) | flags
    for name, word in flags.items():
        # In `--wandb fetch_push`, the parser takes the task for the flag's optional value.
        if "task" not in settings and bare_values[name] and _is_task(str(word)):
            settings |= {"task": word, name: bare_values[name]}
    if "task" not in settings:
        raise UsageError(f"name a task: {', '.join(registry.TASKS)}")
    try:
        return Config(**{"device": device, **settings})
    except UsageError as error:
        raise UsageError(f"with {args.config}: {error}") if args.config else error from None


def _read_settings(file: str | None) -> dict[str, Any]:
    return {} if file is None else settings_input.read_toml(file)


def _named_parts(argv: list[str]) -> dict[str, Any]:
    """The task, strategy and teacher that `argv` names. Their own flags are not yet known."""
    flags = settings_input.values_of_flags(argv, ["config", *PLUGGABLE])
    named = _read_settings(flags.get("config")) | flags
    tasks = settings_input.loose_words(argv, switches=())
    if not tasks and "task" not in named:  # It may follow a flag that needs no value.
        valued = {flag_of(name) for name, one in built_in_settings().items() if not bare_value(one)}
        pairs = itertools.pairwise(argv)
        tasks = [word for flag, word in pairs if flag not in valued and word[:1] != "-"]
        tasks = [word for word in tasks if _is_task(word) and word != flags.get("config")]
    return named | {"task": tasks[0]} if tasks else named


def _is_task(word: str) -> bool:
    return is_plugin(word) or fold(word) in map(fold, registry.SPELLINGS)
