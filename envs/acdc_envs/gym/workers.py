"""Sharing a batch of requests between this process and workers.

A worker runs this module. `multiprocessing` would run the user's script again in each one.
"""

import contextlib
import os
import subprocess
import sys
import threading
import traceback
from multiprocessing import Pipe
from multiprocessing.connection import Connection

import cloudpickle
import numpy as np

from acdc_envs.errors import SimulationError
from acdc_envs.gym.factories import Factory
from acdc_envs.gym.probe import Probe
from acdc_envs.gym.stepper import Stepper, answer_size, seeds_in


class Workers:
    """Steppers in `count` processes, this one among them. The others start on first use."""

    def __init__(self, factory: Factory, probe: Probe, count: int) -> None:
        self._own, self._count, self._width = Stepper(factory, probe), count, answer_size(probe)
        self._recipe = factory, probe
        self._pipes: list[Connection] = []
        self._processes: list[subprocess.Popen] = []  # Python warns of one that it drops alive.
        self._lock = threading.Lock()

    def answer(self, requests: np.ndarray) -> np.ndarray:
        """Return what one `Stepper` would. An episode's seed decides which process plays it."""
        owners = seeds_in(requests) % self._count
        answers = np.empty((len(requests), self._width), np.float32)
        with self._lock:
            while len(self._pipes) < self._count - 1:
                self._start()
            try:
                for owner, pipe in enumerate(self._pipes, 1):
                    pipe.send(requests[owners == owner])
                answers[owners == 0] = self._own.answer(requests[owners == 0])
                for owner, pipe in enumerate(self._pipes, 1):
                    answers[owners == owner] = _receive(pipe)
            except BaseException:
                self._pipes.clear()  # They may hold answers that nobody read. Closed, they end.
                raise
        return answers

    def _start(self) -> None:
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-m", __name__, str(theirs.fileno())]
            variables = os.environ | {
                "PYTHONPATH": os.pathsep.join(sys.path),
                "OMP_NUM_THREADS": "1",
            }
            # In its own session Ctrl-C spares it, so that the run can end its epoch and save.
            process = subprocess.Popen(
                command, stdout=2, pass_fds=[theirs.fileno()], env=variables, start_new_session=True
            )
        self._processes.append(process)
        ours.send_bytes(cloudpickle.dumps(self._recipe))
        self._pipes.append(ours)


def _receive(pipe: Connection) -> np.ndarray:
    try:
        answer = pipe.recv()
    except (EOFError, OSError):
        answer = "It died. To do without workers, set env_processes to 1."
    if isinstance(answer, str):
        raise SimulationError(f"the environment failed in a worker process:\n{answer}")
    return answer


def _serve(pipe: Connection) -> None:
    """Answer requests until the other end closes, as it does if that process dies."""
    with contextlib.suppress(EOFError, ConnectionError):
        stepper = Stepper(*cloudpickle.loads(pipe.recv_bytes()))
        while True:
            requests = pipe.recv()
            try:
                answer: np.ndarray | str = stepper.answer(requests)
            except Exception:  # It comes from the user's code, which may raise anything.
                answer = traceback.format_exc()
            pipe.send(answer)


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
