"""Errors that a user can act on, and the name matching behind their hints."""

from collections.abc import Callable, Iterable

from acdc_envs.suggestions import suggest


class UsageError(ValueError):
    """An error in a name, value or file that the user gave.

    The message names the cause, and the command line exits with status 2.
    """


class SimulationError(RuntimeError):
    """An error raised when the physics has produced results that cannot be trusted."""


def fold(name: str) -> str:
    """Return `name` as it is spelled for comparison: stripped, in lower case, with `_` for `-`."""
    return name.strip().lower().replace("-", "_")


def hint(name: str, valid: Iterable[str], show: Callable[[str], str] = repr) -> str:
    """Return " Did you mean ...?" with the members of `valid` near `name`, or else nothing."""
    by_spelling = {fold(choice).lstrip("_"): choice for choice in valid}
    near = [show(by_spelling[key]) for key in suggest(fold(name).lstrip("_"), by_spelling)]
    return f" Did you mean {' or '.join(near)}?" if near else ""


def choose(kind: str, name: str, valid: Iterable[str]) -> str:
    """Return the member of `valid` that `name` spells, ignoring case and `-` versus `_`.

    If there is none, raise a `UsageError` that calls `name` an unknown `kind`, such as "task", and
    suggests any members near it.
    """
    choices = list(valid)
    if name in choices:
        return choices[choices.index(name)]
    for choice in choices:
        if fold(choice) == fold(name):
            return choice
    listing = f" Choices: {', '.join(choices)}." if len(choices) <= 12 else ""
    raise UsageError(f"unknown {kind} {name!r}.{hint(name, choices)}{listing}")
