"""Messages for the user. They all go to standard error."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

import rich.console

_SECONDS_BETWEEN_COUNTS = 5


class Console(rich.console.Console):
    """A Rich console that writes to standard error, with no markup, highlighting or wrapping."""

    def __init__(self) -> None:
        plain: dict = {"markup": False, "highlight": False, "emoji": False, "soft_wrap": True}
        # In a notebook Rich would make each line an HTML output of its own.
        super().__init__(stderr=True, force_jupyter=False, **plain)

    def on_broken_pipe(self) -> None:
        """Go quiet, since Ctrl-C also ends a `tee` that reads us, and the run must yet be saved."""
        self.quiet = True


def say(message: str) -> None:
    """Print `message` for the user, on standard error."""
    Console().print(message)


def counted(episodes: Iterable[Any], total: int, work: str) -> Iterator[Any]:
    """Yield the `episodes`, and say every few seconds how many of them this `work` has done."""
    due = 0.0
    for done, episode in enumerate(episodes, start=1):
        yield episode
        if done == total or time.monotonic() > due:
            say(f"{work}: {done:,} of {total:,} episodes")
            due = time.monotonic() + _SECONDS_BETWEEN_COUNTS
