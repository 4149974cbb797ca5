"""Work in a process of its own, so that no error, crash or hang of it reaches the caller.

A terminal or a scheduler signals every process of a job, and a worker that also got the parent's
signal would take it for a second one. So workers block signals and obey their pipe. Its end, when
the parent has died, stops them at once, since an orphan would keep a card's memory.
"""

import _thread
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterable
from multiprocessing.connection import Connection, Pipe
from typing import Self

from acdc_envs.errors import SimulationError, UsageError
from acdc_experiments.rows import Row
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.signals import STOP_SIGNALS
from acdc_jax.runs import memory

_PYTHON = (sys.executable, "-P", "-c", f"from {__name__} import _serve; _serve()")
_EXIT_SECONDS, _LONGEST_REASON = 30, 500


class OutOfTime(Exception):
    """A worker has work left, and may start nothing new."""


class Hung(SimulationError):
    """A worker was ended because it had fallen silent."""


class Worker:
    """A new process that runs `work`, and is killed at the end of the `with` block.

    `work` returns a row, or yields rows. After an empty one it waits until it is resumed.
    It prints to `output`, and has the variables of `environment` beside ours.
    """

    error: Exception | None = None  # That it ended with.
    peak_gb: float | None = None  # The most memory that it has reported.

    def __init__(
        self, work: Callable[[], Row | Iterable[Row]], output: int = 2, **environment: str
    ) -> None:
        self._pipe, theirs = Pipe()
        # The scratch folder is ours, because a killed process leaves its temporary runs behind.
        self._scratch = tempfile.TemporaryDirectory(prefix="acdc-", ignore_cleanup_errors=True)
        environment |= {"TMPDIR": self._scratch.name, "PYTHONPATH": os.pathsep.join(sys.path)}
        with theirs, contextlib.ExitStack() as cleanup:
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # The worker inherits it.
            cleanup.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            self.process = subprocess.Popen(
                [*_PYTHON, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                errors="replace",
            )
        self._tell(work)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._pipe, self._scratch:
            self._end(self.error, grace=0)

    def listen(self, on_row: Callable[[Row], None], patience: int = sys.maxsize) -> bool:
        """Pass each row to `on_row` until the process waits or ends, and return whether it ended.

        The process is killed if it gives no row for `patience` seconds.
        """
        while any(self._pipe.poll(1) for _ in range(patience)):  # One long wait would overflow.
            try:
                message, peak_gb = self._pipe.recv()
            except (EOFError, OSError):
                self._end(None)
                return self._end(SimulationError(_death(self.process.returncode)))
            self.peak_gb = peak_gb or self.peak_gb
            if not isinstance(message, dict):
                return self._end(message)
            if not message:
                return False
            on_row(message)
        return self._end(Hung(f"it gave no figure for {patience} seconds, and was ended"), grace=0)

    def result(self, patience: int = sys.maxsize) -> Row:
        """Return the row that the work returns, or raise its error."""
        row: Row = {}
        self.listen(row.update, patience)
        if self.error:
            raise self.error
        return row

    def resume(self) -> None:
        """Let a worker that waits go on."""
        self._tell("resume")

    def interrupt(self) -> None:
        """Stop the work as Ctrl-C would."""
        self._tell("interrupt")

    def _tell(self, message: object) -> None:
        with contextlib.suppress(OSError):  # If it has died, reading will tell.
            self._pipe.send(message)

    def _end(self, error: Exception | None, grace: int = _EXIT_SECONDS) -> bool:
        for seconds in (grace, _EXIT_SECONDS):
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(seconds)
            self.process.kill()
        self.error = error
        return True


def _death(exit_code: int | None) -> str:
    if exit_code is None or exit_code >= 0:
        return f"its process stopped early, with exit code {exit_code}"
    hint = ", as when main memory runs out" if -exit_code == signal.SIGKILL else ""
    return f"its process was ended by signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"


def _serve() -> None:
    """Do the work that comes down the pipe, and send back its rows, and then its error or None."""
    pipe, resumed = Connection(int(sys.argv[1])), threading.Semaphore(0)
    pickled, ending = pipe.recv_bytes(), None

    def obey() -> None:
        answers: Row = {"resume": resumed.release, "interrupt": _thread.interrupt_main}
        with contextlib.suppress(EOFError, OSError):
            while True:
                answers[pipe.recv()]()
        os._exit(1)

    def send(message: Row | Exception | None) -> None:
        peak_gb = None
        with contextlib.suppress(Exception):  # After a fault, a device may answer nothing.
            peak_gb = memory.peak_bytes() / 1e9
        pipe.send((message, peak_gb))

    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        threading.Thread(target=obey, daemon=True).start()
        use_compile_cache()
        rows = pickle.loads(pickled)()
        for row in [rows] if isinstance(rows, dict) else rows:
            send(row)
            if not row:
                resumed.acquire()
    except KeyboardInterrupt:
        pass  # The parent asked for it, and reports it.
    except Exception as error:
        ending = _portable(error)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    send(ending)


def _portable(error: Exception) -> Exception:
    """Not every error survives pickling. An unexpected one gets its traceback printed."""
    for kind in (OutOfTime, UsageError, SimulationError, OSError):
        if isinstance(error, kind):
            return kind(str(error))
    traceback.print_exception(error)
    return SimulationError(f"{type(error).__name__}: {error}"[:_LONGEST_REASON])
