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
from multiprocessing.process import BaseProcess
from typing import Literal, NamedTuple

from acdc_envs.errors import SimulationError, UsageError
from acdc_experiments.benchmarks.measuring import OutOfTime, Row, Rows
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.runs import memory

_EXIT_SECONDS = 30
_LONGEST_REASON = 500


class Ending(NamedTuple):
    """How a measurement ended, and the most memory that its process had reported by then."""

    status: Literal["finished", "failed", "out of time", "hung"]
    reason: str = ""
    peak_gb: float | None = None

    @property
    def verdict(self) -> str:
        """The status as the user reads it: "passed", "failed" or "unfinished"."""
        return {"finished": "passed", "failed": "failed"}.get(self.status, "unfinished")


def run_apart(
    measure: Callable[[], Rows], on_row: Callable[[Row], None], patience: float
) -> Ending:
    """Run `measure` in a new process, pass each row to `on_row`, and return how it ended.

    The process is killed if it gives no row for `patience` seconds.
    """
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    # The scratch folder is ours, because a process that is killed leaves its temporary runs behind.
    with ours, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        process = context.Process(target=_serve, args=(pickle.dumps(measure), theirs, scratch))
        with theirs:
            process.start()
        try:
            return _listen(process, ours, on_row, patience)
        finally:
            process.kill()
            process.join(_EXIT_SECONDS)


def rows_apart(measure: Callable[[], Rows], patience: float) -> tuple[list[Row], Ending]:
    """Run `measure` in a new process, and return all of its rows and how it ended.

    The process is killed if it gives no row for `patience` seconds.
    """
    rows: list[Row] = []
    return rows, run_apart(measure, rows.append, patience)


def run_here(measure: Callable[[], Rows], on_row: Callable[[Row], None]) -> Ending:
    """Run `measure` in this process, pass each row to `on_row`, and return how it ended.

    An error is returned as an `Ending`, and not raised.
    """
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


def _listen(
    process: BaseProcess, pipe: Connection, on_row: Callable[[Row], None], patience: float
) -> Ending:
    peak_gb = None
    while _has_news(pipe, patience):
        try:
            message, reported = pipe.recv()
        except (EOFError, OSError):
            process.join(_EXIT_SECONDS)
            return Ending("failed", _death(process.exitcode), peak_gb)
        peak_gb = reported or peak_gb
        if isinstance(message, Ending):
            process.join(_EXIT_SECONDS)
            return message._replace(peak_gb=peak_gb)
        on_row(message)
    return Ending("hung", f"it gave no figure for {patience:g} seconds, and was ended", peak_gb)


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
    use_compile_cache()

    def send(message: Row | Ending) -> None:
        peak_gb = None
        with contextlib.suppress(Exception):  # After a fault, a device may answer nothing.
            peak_gb = memory.peak_bytes() / 1e9
        pipe.send((message, peak_gb))

    send(run_here(lambda: pickle.loads(pickled)(), send))


def _end_with_parent() -> None:
    """An orphan would keep the card's memory."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
