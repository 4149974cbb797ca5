"""Stopping between epochs, so that a signal loses no work."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acdc_jax.console import say


class Interrupted(KeyboardInterrupt):
    """A signal stopped training, after it was saved."""

    def __init__(self, signal_number: int, folder: Path) -> None:
        super().__init__(f"Stopped and saved in {folder}. Repeat the command to resume.")
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM instead of dying. A second one ends the process at once."""
    received: list[int] = []

    def defer(number: int, _: Any) -> None:
        received.append(number)
        for either in numbers:
            signal.signal(either, signal.SIG_DFL)
        say("Stopping after this epoch, to save it. A second signal stops at once.")

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
