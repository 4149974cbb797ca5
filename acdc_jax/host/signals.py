"""Stopping between epochs, so that a signal loses no work, and saying so at once."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from acdc_jax.host.console import Console, say

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_NO_SIGNAL = b"\0"
_patient = threading.Event()


class Interrupted(KeyboardInterrupt):
    """The exception raised when a signal has stopped training, after the run was saved."""

    def __init__(self, signal_number: int, folder: Path) -> None:
        super().__init__(f"Stopped and saved in {folder}. Repeat the command to resume.")
        self.signal_number = signal_number


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list instead of dying. A second one ends the process."""
    received: list[int] = []
    shortcut = "" if _patient.is_set() else " A second signal stops at once."
    with contextlib.ExitStack() as cleanup:
        for number in STOP_SIGNALS if _in_main_thread() else ():
            previous = signal.signal(number, lambda number, _: received.append(number))
            cleanup.callback(signal.signal, number, previous)
        with _answering(STOP_SIGNALS, f"Stopping after this epoch, to save it.{shortcut}"):
            yield received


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
    return _answering([signal.SIGINT], message)


@contextlib.contextmanager
def _answering(numbers: Sequence[int], message: str) -> Iterator[None]:
    """Say `message` on the first signal and exit on the second, from a thread.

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
            if not count:
                say(message)
            elif not _patient.is_set():
                Console().show_cursor()  # The progress bar hides it.
                os._exit(128 + number)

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
