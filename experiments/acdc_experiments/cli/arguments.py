"""What every subcommand takes and gives."""

import argparse
import re
from collections.abc import Callable, Iterable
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
    # Every flag, hidden or not, but for those of argument groups.
    flags: tuple[str, ...] = ()

    def add_argument(self, *names: str, **options: Any) -> argparse.Action:
        """Add an argument as argparse does, and note its flags."""
        self.flags += tuple(name for name in names if name.startswith("--"))
        return super().add_argument(*names, **options)

    def add_count(self, flag: str, default: int | None, meaning: str, least: int = 1) -> None:
        """Add a `flag` for a whole number from `least` up. Its help shows any `default`."""
        shown = meaning if default is None else f"{meaning} [{default}]"
        self.add_argument(flag, type=at_least(least), default=default, metavar="N", help=shown)

    def format_help(self) -> str:
        """Return argparse's help, followed by the text that `more_help` gives."""
        return super().format_help() + self.more_help()

    def error(self, message: str) -> NoReturn:
        """Raise a `UsageError` with `message`, where argparse would exit."""
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def parse_strictly(self, argv: list[str]) -> argparse.Namespace:
        """Return the arguments parsed from `argv`, or refuse it with the nearest known flags."""
        args, unknown = self.parse_known_args(argv)
        for flag in (word.partition("=")[0] for word in unknown if word.startswith("--")):
            known = [*self.flags, *re.findall(r"--[\w-]+", self.format_usage())]
            advice = hint(flag, known, str) or f" `{self.prog} --help` lists them all."
            raise UsageError(f"unknown flag {flag}.{advice}")
        return self.parse_args(argv) if unknown else args


def preview(argv: list[str], switches: Iterable[str] = ()) -> tuple[dict[str, str], list[str]]:
    """Return the flags' values and the other words of `argv`, before all flags are known.

    A user's class brings flags of its own, so each flag but `switches` takes the word after it.
    """
    argv = [word for word in argv if word not in (*switches, "--json", "--help")]
    parser = Parser(prog="acdc", add_help=False, allow_abbrev=False)
    for flag in dict.fromkeys(word.partition("=")[0] for word in argv if re.match(r"--\w", word)):
        parser.add_argument(flag, nargs="?", const="")
    flags, words = parser.parse_known_args(argv)
    return vars(flags), [word for word in words if not word.startswith("-")]


def add_policy_flags(parser: Parser) -> None:
    """Add the flags that choose among a run's policies, and allow the code that it names."""
    add = parser.add_argument
    add("--epoch", metavar="N|best", help="the epoch whose policy to take [the latest]")
    add("--import-code", action="store_true", help="import the run's own module:Name classes")


def at_least(lowest: int) -> Any:
    """Return an argparse type that takes whole numbers from `lowest` up."""

    def whole_number(text: str) -> int:
        if not lowest <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {2**31 - 1}, not {text}")
        return int(text)

    return whole_number
