"""What every subcommand takes and gives."""

import argparse
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from acdc_envs.errors import UsageError, hint


class Report(NamedTuple):
    """What a subcommand found: `data` for `--json`, `text` otherwise."""

    data: Any
    text: str
    exit_code: int = 0


class Parser(argparse.ArgumentParser):
    """A parser whose errors are `UsageError`s, with a suggestion for a misspelt flag."""

    # Gives text for the end of the help, which is worked out only if help is asked for.
    more_help: Callable[[], str] = staticmethod(str)

    def format_help(self) -> str:
        """Return argparse's help, followed by the text that `more_help` gives."""
        return super().format_help() + self.more_help()

    def error(self, message: str) -> NoReturn:
        """Raise a `UsageError` with `message`, where argparse would exit."""
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def parse_strictly(self, argv: list[str]) -> argparse.Namespace:
        """Return the arguments parsed from `argv`. An unknown flag is refused before all else."""
        flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
        for word in argv:
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in flags:
                advice = hint(flag, flags, str) or f" `{self.prog} --help` lists them all."
                raise UsageError(f"unknown flag {flag}.{advice}")
        return self.parse_args(argv)


def add_import_flag(parser: Parser) -> None:
    """Add `--import-code` to `parser`. Without it, no code that a run folder names is imported."""
    parser.add_argument(
        "--import-code",
        "--import-task",
        action="store_true",
        help="import the run's own module:Name task, agent and networks",
    )


def add_epoch_flag(parser: Parser) -> None:
    """Add `--epoch` to `parser`, which chooses among a run's policies."""
    parser.add_argument(
        "--epoch", metavar="N|best", help="the epoch whose policy to take [the latest]"
    )


def at_least(lowest: int) -> Any:
    """Return an argparse type that takes whole numbers from `lowest` up."""

    def whole_number(text: str) -> int:
        if not lowest <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {2**31 - 1}, not {text}")
        return int(text)

    return whole_number
