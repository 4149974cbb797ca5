"""Stopping between epochs, so that a signal loses no work, and saying so at once."""

import contextlib
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from acdc_jax.host.console import Console, say

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_NO_SIGNAL = b"\0"
_patient = threading.Event()


class Interrupted(KeyboardInterrupt):
    """The exception raised when a signal has stopped training, after the run was saved."""

    def __init__(self, signal_number: int, folder: Path) -> None:
        super().__init__(f"Stopped and saved in {folder}. Repeat the command to resume.")
        self.signal_number = signal_number


class Deferred:
    """The signals that have asked training to stop."""

    def __init__(self) -> None:
        self.received: list[int] = []
        shortcut = "" if _patient.is_set() else " A second signal stops at once."
        self._unsaid = [f"Stopping after this epoch, to save it.{shortcut}"]

    def answering(self) -> contextlib.AbstractContextManager[None]:
        """Return a context that answers signals at once, while a call holds up their handler."""
        return _answering(STOP_SIGNALS, self.announce)

    def announce(self) -> None:
        """Tell the user, the first time only, that training will stop after this epoch."""
        with contextlib.suppress(IndexError):
            say(self._unsaid.pop())


@contextlib.contextmanager
def deferred_signals() -> Iterator[Deferred]:
    """Collect Ctrl-C and SIGTERM instead of dying. A second one ends the process at once."""
    deferred = Deferred()

    def defer(number: int, _: Any) -> None:
        deferred.received.append(number)
        for either in () if _patient.is_set() else numbers:
            signal.signal(either, signal.SIG_DFL)
        deferred.announce()

    numbers = STOP_SIGNALS if _in_main_thread() else ()
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield deferred
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def patiently() -> Iterator[None]:
    """Let no second signal cut a save short, since a scheduler sends several for one stop."""
    _patient.set()
    try:
        yield
    finally:
        _patient.clear()


def answering_while_compiling() -> contextlib.AbstractContextManager[None]:
    """Return a context that answers Ctrl-C at once, though the interrupt awaits the compiler."""
    message = "Stopping as soon as the compiler returns. A second Ctrl-C stops at once."
    return _answering([signal.SIGINT], lambda: say(message))


@contextlib.contextmanager
def _answering(numbers: Sequence[int], announce: Callable[[], None]) -> Iterator[None]:
    """Announce the first signal and exit on the second, from a thread.

    Python runs a handler only in the main thread, between calls. But it writes the signal's number
    to the wake-up file as soon as it arrives.
    """
    if not _in_main_thread():
        yield
        return
    reader, writer = os.pipe()
    os.set_blocking(writer, False)

    def watch() -> None:
        arrivals = (byte[0] for byte in iter(lambda: os.read(reader, 1), _NO_SIGNAL))
        for count, number in enumerate(number for number in arrivals if number in numbers):
            if count and not _patient.is_set():
                Console().show_cursor()  # The progress bar hides it.
                os._exit(128 + number)
            announce()

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    previous = signal.set_wakeup_fd(writer)
    try:
        yield
    finally:
        signal.set_wakeup_fd(previous)
        os.write(writer, _NO_SIGNAL)
        watcher.join()
        os.close(reader)
        os.close(writer)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
