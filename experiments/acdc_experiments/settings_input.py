"""Settings as users give them: flags on the command line, and tables in TOML files."""

import argparse
import collections
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from acdc_envs.errors import UsageError, fold
from acdc_envs.settings import Setting

_MOST_BYTES = 2**20


def add_flags(parser: argparse.ArgumentParser, settings: Iterable[Setting], shown: bool) -> None:
    """A flag for each setting. One that is not given stays out of the parsed arguments."""
    for setting in settings:
        options: dict[str, Any] = {"metavar": "|".join(setting.choices) or "VALUE"}
        if setting.type is bool:
            options = {"nargs": "?", "const": True, "metavar": "true|false"}
        elif "on" in setting.choices:
            options |= {"nargs": "?", "const": "on"}
        described = f"{setting.help} [{setting.default}]".removesuffix(" []").replace("%", "%%")
        parser.add_argument(
            "--" + setting.name.replace("_", "-"),
            default=argparse.SUPPRESS,
            help=described if shown else argparse.SUPPRESS,
            **options,
        )


def read_toml(file: Path | str) -> dict[str, Any]:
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
    if not isinstance(table, dict):
        raise UsageError(f"{place} must be a table of settings, not {table!r}")
    folded = {fold(key): value for key, value in table.items()}
    if len(folded) < len(table):
        counts = collections.Counter(map(fold, table))
        twice = [key for key in table if counts[fold(key)] > 1]
        raise UsageError(f"{place} gives one setting twice: {', '.join(twice)}")
    return folded
