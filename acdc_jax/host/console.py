"""Messages for the user. They all go to standard error."""

import rich.console


class Console(rich.console.Console):
    def __init__(self) -> None:
        super().__init__(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def on_broken_pipe(self) -> None:
        """Ctrl-C also ends a `tee` that reads us, and the run must live on to be saved."""
        self.quiet = True


def say(message: str) -> None:
    Console().print(message)
