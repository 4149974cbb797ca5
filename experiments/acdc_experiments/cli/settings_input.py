"""Settings as users give them: flags on the command line, and tables in TOML files."""

import argparse
import collections
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError, fold
from acdc_envs.plugins.loading import is_plugin
from acdc_envs.settings import Setting, settings_of
from acdc_jax.config.methods import PLUGGABLE, part_class

_MOST_BYTES = 2**20
PLUGIN_ROLES = ("task", *PLUGGABLE)


def add_flags(parser: argparse.ArgumentParser, settings: Iterable[Setting]) -> None:
    """Add to `parser` a flag for each of `settings`, which `settings_help` describes.

    A flag that is not given stays out of the parsed arguments.
    """
    for setting in settings:
        options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": argparse.SUPPRESS}
        if bare := bare_value(setting):
            options |= {"nargs": "?", "const": bare}
        parser.add_argument(flag_of(setting.name), **options)


def bare_value(setting: Setting) -> bool | str | None:
    """Return what the setting's flag means without a value, or None if it needs one."""
    return True if setting.type is bool else "on" if "on" in setting.choices else None


def flag_of(name: str) -> str:
    """Return the flag of the setting `name`, such as `--batch-size` for `batch_size`."""
    return "--" + name.replace("_", "-")


def plugin_settings(names_in: Callable[[str], Iterable[Any]]) -> dict[str, Setting]:
    """Return the settings of users' own classes. `names_in` gives the names in each role."""
    settings: dict[str, Setting] = {}
    for role in PLUGIN_ROLES:
        for name in filter(is_plugin, map(str, names_in(role))):
            cls = registry.task_class(name) if role == "task" else part_class(role, name)
            settings |= settings_of(cls)
    return settings


def read_toml(file: Path | str) -> dict[str, Any]:
    """Return the table in the TOML `file` with its keys normalised, or raise `UsageError`."""
    try:
        with Path(file).open("rb") as stream:
            content = stream.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise ValueError("it is over the limit of 1 MB")
        table = tomllib.loads(content.decode("utf-8-sig"))
    except (OSError, ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {file} as UTF-8 TOML: {error}") from error
    return with_folded_keys(table, str(file))


def with_folded_keys(table: Any, place: str) -> dict[str, Any]:
    """Return `table` with the spelling of its keys normalised by `fold`.

    Raises a `UsageError` that names `place` if it is no table, or gives a setting twice.
    """
    if not isinstance(table, dict):
        raise UsageError(f"{place} must be a table of settings, not {table!r}")
    folded = {fold(key): value for key, value in table.items()}
    if len(folded) < len(table):
        counts = collections.Counter(map(fold, table))
        twice = [key for key in table if counts[fold(key)] > 1]
        raise UsageError(f"{place} gives one setting twice: {', '.join(twice)}")
    return folded
