"""Messages for the user. They all go to standard error."""

import rich.console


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
