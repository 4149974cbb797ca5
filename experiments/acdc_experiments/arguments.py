"""What every subcommand takes and gives."""

import argparse
from typing import Any, NamedTuple, NoReturn

from acdc_envs.errors import UsageError, hint


class Report(NamedTuple):
    """What a subcommand found: `data` for `--json`, `text` otherwise."""

    data: Any
    text: str
    exit_code: int = 0


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")

    def parse_strictly(self, argv: list[str]) -> argparse.Namespace:
        flags = [flag for flag in self._option_string_actions if flag.startswith("--")]
        for word in argv:
            flag = word.partition("=")[0]
            if flag.startswith("--") and flag not in flags:
                advice = hint(flag, flags, str) or f" `{self.prog} --help` lists them all."
                raise UsageError(f"unknown flag {flag}.{advice}")
        return self.parse_args(argv)


def at_least(lowest: int) -> Any:
    """An argparse type for whole numbers."""

    def whole_number(text: str) -> int:
        if not lowest <= int(text) < 2**31:
            raise argparse.ArgumentTypeError(f"must be from {lowest} to {2**31 - 1}, not {text}")
        return int(text)

    return whole_number
