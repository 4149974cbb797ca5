"""A measurement in a process of its own, so that no error, crash or hang reaches the caller."""

import contextlib
import multiprocessing
import os
import pickle
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Literal, NamedTuple, Self

from acdc_envs.errors import SimulationError, UsageError
from acdc_experiments.benchmarks.measuring import OutOfTime, Row, Rows
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.runs import memory

_EXIT_SECONDS = 30
_LONGEST_REASON = 500


class Ending(NamedTuple):
    """How a measurement ended or paused, and the most memory that its process had reported."""

    status: Literal["finished", "failed", "out of time", "hung", "waiting"]
    reason: str = ""
    peak_gb: float | None = None

    @property
    def verdict(self) -> str:
        """The status as the user reads it: "passed", "failed" or "unfinished"."""
        return {"finished": "passed", "failed": "failed"}.get(self.status, "unfinished")


class Worker:
    """A new process that runs `measure`, and is killed at the end of the `with` block.

    After an empty row it waits, until `listen` is called again.
    """

    def __init__(self, measure: Callable[[], Rows]) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        # The scratch folder is ours, because a killed process leaves its temporary runs behind.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        arguments = pickle.dumps(measure), theirs, self._scratch.name
        self._process = context.Process(target=_serve, args=arguments)
        self._latest = Ending("finished")
        with theirs:
            self._process.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pipe, self._scratch:
            self._kill()

    def listen(self, on_row: Callable[[Row], None], patience: float) -> Ending:
        """Pass each row to `on_row` until the process waits or ends, and return which it did.

        The process is killed if it gives no row for `patience` seconds.
        """
        if self._latest.status == "waiting":
            with contextlib.suppress(OSError):  # If it has died, reading will tell.
                self._pipe.send("go on")
        while _has_news(self._pipe, patience):
            try:
                message, peak_gb = self._pipe.recv()
            except (EOFError, OSError):
                self._process.join(_EXIT_SECONDS)
                return self._note(Ending("failed", _death(self._process.exitcode)))
            self._latest = self._latest._replace(peak_gb=peak_gb or self._latest.peak_gb)
            if isinstance(message, Ending):
                self._process.join(_EXIT_SECONDS)
                self._kill()
                return self._note(message)
            if not message:
                return self._note(Ending("waiting"))
            on_row(message)
        self._kill()
        return self._note(
            Ending("hung", f"it gave no figure for {patience:g} seconds, and was ended")
        )

    def _note(self, ending: Ending) -> Ending:
        self._latest = ending._replace(peak_gb=self._latest.peak_gb)
        return self._latest

    def _kill(self) -> None:
        self._process.kill()
        self._process.join(_EXIT_SECONDS)


def _run(measure: Callable[[], Rows], on_row: Callable[[Row], None]) -> Ending:
    try:
        for row in measure():
            on_row(row)
    except OutOfTime as error:
        return Ending("out of time", str(error))
    except (UsageError, SimulationError) as error:
        return Ending("failed", " ".join(str(error).split()))
    except Exception as error:
        traceback.print_exc()
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        return Ending("failed", reason[:_LONGEST_REASON])
    return Ending("finished")


def _has_news(pipe: Connection, patience: float) -> bool:
    """In short waits, because `poll` overflows on a long one."""
    deadline = time.monotonic() + patience
    while not pipe.poll(1):
        if time.monotonic() > deadline:
            return False
    return True


def _death(exit_code: int | None) -> str:
    if exit_code is None or exit_code >= 0:
        return f"its process stopped early, with exit code {exit_code}"
    hint = ", as when main memory runs out" if -exit_code == signal.SIGKILL else ""
    return f"its process was ended by signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"


def _serve(pickled: bytes, pipe: Connection, scratch: str) -> None:
    os.dup2(2, 1)  # Libraries print as they are unpickled, and standard output is the command's.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent answers Ctrl-C.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    tempfile.tempdir = scratch
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Parts share the card.
    use_compile_cache()

    def send(message: Row | Ending) -> None:
        peak_gb = None
        with contextlib.suppress(Exception):  # After a fault, a device may answer nothing.
            peak_gb = memory.peak_bytes() / 1e9
        pipe.send((message, peak_gb))
        if not message:
            pipe.recv()

    send(_run(lambda: pickle.loads(pickled)(), send))


def _end_with_parent() -> None:
    """An orphan would keep the card's memory."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
