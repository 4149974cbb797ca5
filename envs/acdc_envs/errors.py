"""Errors that a user can act on, and the name matching behind their hints."""

import difflib
from collections.abc import Iterable


class UsageError(ValueError):
    """A wrong name, value or file. The message names the cause; the command line exits 2."""


class SimulationError(RuntimeError):
    """The physics produced results that cannot be trusted."""


def fold(name: str) -> str:
    """The spelling under which names are compared: lower case, with `_` for `-`."""
    return name.strip().lower().replace("-", "_")


def nearest(name: str, valid: Iterable[str]) -> str:
    by_spelling = {fold(choice): choice for choice in valid}
    return by_spelling[difflib.get_close_matches(fold(name), by_spelling, n=1, cutoff=0)[0]]


def choose(kind: str, name: str, valid: Iterable[str]) -> str:
    """The member of `valid` that `name` spells, or an error that names the nearest."""
    choices = list(valid)
    if name in choices:
        return choices[choices.index(name)]
    for choice in choices:
        if fold(choice) == fold(name):
            return choice
    listing = f" Choices: {', '.join(choices)}." if len(choices) <= 12 else ""
    raise UsageError(f"unknown {kind} {name!r}. Did you mean {nearest(name, choices)!r}?{listing}")
