"""`acdc train`."""

import argparse
from pathlib import Path
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError, fold
from acdc_envs.machine.devices import Device
from acdc_envs.plugins.loading import is_plugin
from acdc_envs.plugins.locations import explain
from acdc_experiments.cli import settings_help, settings_input
from acdc_experiments.cli.arguments import Parser, Report, preview
from acdc_experiments.cli.settings_input import bare_value
from acdc_jax.config.config import GIVEN, Config
from acdc_jax.config.declared import built_in_settings
from acdc_jax.config.stored import settings_to_repeat
from acdc_jax.runs.display import describe, work_in_words
from acdc_jax.runs.folder import Damaged, RunFolder, read_config_file
from acdc_jax.runs.migrations import require_repeatable
from acdc_jax.runs.shapes import require_shapes
from acdc_jax.runs.trained import locate
from acdc_jax.runs.training import open_run, train


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc train` to `parser`, with those of any plugins in `argv`."""
    parser.usage = "acdc train TASK [--config FILE] [--dry-run] [--SETTING VALUE ...]"
    add_settings(parser, argv)
    parser.add_argument(
        "--dry-run", action="store_true", help="only print values and their sources"
    )
    parser.more_help = lambda: _settings_help(parser, argv)


def run(args: argparse.Namespace) -> Report:
    """Train the run that `args` describes and return its last metrics, or a dry run's settings."""
    if args.dry_run:
        return _dry_run(args)
    folder = train(read_config(args))
    last = RunFolder(folder).read_metrics()[-1]
    scores = f"success rate {last['success_rate']:.2f}"
    scores += f" and return {last['eval_return']:.2f}" if "eval_return" in last else ""
    summary = f"{folder}: {scores} after {work_in_words(last)}"
    return Report({"run": str(folder), **last}, summary)


def add_settings(parser: Parser, argv: list[str]) -> None:
    """Add to `parser` the task, `--config` and each setting's flag, for plugins in `argv` too."""
    named = _named_parts(argv)
    settings = built_in_settings() | settings_input.plugin_settings(lambda role: [named.get(role)])
    parser.set_defaults(_bare_values={name: bare_value(one) for name, one in settings.items()})
    parser.description = f"{parser.description}. TASK is {settings.pop('task').help}"
    parser.add_argument("task", nargs="?", default=argparse.SUPPRESS, help=argparse.SUPPRESS)
    parser.add_argument(
        "--config",
        metavar="FILE",
        help="a TOML file, or a run to repeat; flags override it",
    )
    settings_input.add_flags(parser, settings.values())


def read_config(args: argparse.Namespace, device: Device | None = None) -> Config:
    """Return the config, sized for `device`, from the `args` that `add_settings` declared."""
    try:
        settings = _asked_settings(args, device)
        if "task" not in settings:
            raise UsageError(f"name a task: {', '.join(registry.TASKS)}")
        return Config(**{"device": device, **settings})
    except UsageError as error:
        raise UsageError(f"with {args.config}: {error}") if args.config else error from None


def _dry_run(args: argparse.Namespace) -> Report:
    config = open_run(read_config(args)).config
    require_shapes(config.trainer())
    flags = _flags(args).keys() | ({"task"} if "task" not in _read_file(args.config) else set())
    sources = dict(config.sources)
    for key in (key for key in config if sources[key] == GIVEN):
        in_file = args.config and key not in flags
        sources[key] = f"the file {args.config}" if in_file else "the command line"
    data = {key: {"value": config[key], "source": sources[key]} for key in config.parts.usable}
    return Report(data, f"{describe(config)}\n{settings_help.sources_as_text(config, sources)}")


def _settings_help(parser: Parser, argv: list[str]) -> str:
    args = parser.parse_args([word for word in argv if word not in ("-h", "--help")])
    if "task" in _asked_settings(args):
        heading = "These settings apply to this call. Each stands with the value that it would get."
        return f"\n{heading}\n{settings_help.help_for(read_config(args))}\n"
    heading = (
        "Each setting stands with its own default, which presets change. Name a task, as in\n"
        "`acdc train fetch_push --help`, to see only those that apply, with the values they get."
    )
    return f"\n{heading}\n{settings_help.help_for_all()}\n"


def _flags(args: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(args).items() if name in args._bare_values}


def _asked_settings(args: argparse.Namespace, device: Device | None = None) -> dict[str, Any]:
    flags, bare_values, in_file = _flags(args), args._bare_values, _read_file(args.config)
    settings = in_file | flags
    if _is_run(args.config):
        require_repeatable(in_file, "that run")
        settings = settings_to_repeat(in_file, flags, device)
    for name, word in flags.items():
        # In `--wandb fetch_push`, the parser takes the task for the flag's optional value.
        if "task" not in settings and bare_values[name] and _is_task(str(word)):
            settings |= {"task": word, name: bare_values[name]}
    return settings


def _read_file(file: str | None) -> dict[str, Any]:
    if file is None:
        return {}
    if not _is_run(file):
        return settings_input.read_toml(file)
    path = locate(Path(file))
    try:
        return read_config_file(path / "config.json" if path.is_dir() else path)
    except Damaged as error:
        raise UsageError(
            f"cannot read {file} as a run's config.json: {explain(error.__cause__ or error)}. "
            "Settings of your own go in a TOML file"
        ) from error


def _is_run(file: str | None) -> bool:
    return bool(file) and (str(file).lower().endswith(".json") or locate(Path(str(file))).is_dir())


def _named_parts(argv: list[str]) -> dict[str, Any]:
    """The task and the parts that `argv` names. Their own flags are not yet known."""
    flags, tasks = preview(argv, switches=["--dry-run"])
    named = _read_file(flags.get("config") or None) | flags
    if not tasks and "task" not in named:  # It may follow a flag that needs no value.
        valued = ["config", *(k for k, one in built_in_settings().items() if not bare_value(one))]
        apart = [word for name, word in flags.items() if name not in valued and word in argv]
        tasks = [*filter(_is_task, apart)]
    return named | {"task": tasks[0]} if tasks else named


def _is_task(word: str) -> bool:
    return is_plugin(word) or fold(word) in map(fold, registry.SPELLINGS)
