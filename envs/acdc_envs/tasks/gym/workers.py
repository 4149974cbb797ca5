"""Sharing a batch of requests between this process and workers.

A worker runs this module. `multiprocessing` would run the user's script again in each one.
"""

import contextlib
import logging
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
from acdc_envs.tasks.gym.factories import Factory
from acdc_envs.tasks.gym.probe import Probe
from acdc_envs.tasks.gym.stepper import Stepper, answer_size, seeds_in

UNREPEATABLE = "The environment does not repeat under its seed, so this run cannot be repeated"
# It waits for the end of its input, allows a moment for a clean exit, and ends its process group.
# No thread of the worker could do so while a simulator hangs with Python's lock held.
_WATCHDOG = "read _; sleep 1; kill -s KILL -- -{group}"


class Workers:
    """Steppers in `count` processes, this one among them. The others start on first use."""

    def __init__(self, factory: Factory, probe: Probe, horizon: int, count: int) -> None:
        self._recipe = factory, probe, horizon
        self._own, self._count, self._width = Stepper(*self._recipe), count, answer_size(probe)
        self._repeats_episodes = probe.repeats_episodes
        self._lifelines: list[Connection] = []  # A worker is killed once its own is closed.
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
                repeats = [self._own.repeats_episodes] * self._count
                for owner, pipe in enumerate(self._pipes, 1):
                    answers[owners == owner], repeats[owner] = _receive(pipe)
            except BaseException:
                for pipe in self._pipes + self._lifelines:  # They may hold unread answers.
                    pipe.close()
                self._pipes, self._lifelines = [], []
                raise
            if self._repeats_episodes and not all(repeats):
                self._repeats_episodes = False
                logging.getLogger(__name__).warning(UNREPEATABLE)
        return answers

    def _start(self) -> None:
        (ours, theirs), (watched, lifeline) = Pipe(), Pipe(duplex=False)
        with theirs, watched:
            files = theirs.fileno(), watched.fileno()
            command = [sys.executable, "-m", __name__, *map(str, files)]
            variables = os.environ | {
                "PYTHONPATH": os.pathsep.join(sys.path),
                "OMP_NUM_THREADS": "1",
                "JAX_PLATFORMS": "cpu",  # An environment that uses JAX must not claim the GPU.
            }
            # In its own session Ctrl-C spares it, so that the run can end its epoch and save.
            process = subprocess.Popen(
                command, stdout=2, pass_fds=files, env=variables, start_new_session=True
            )
        self._processes.append(process)
        ours.send_bytes(cloudpickle.dumps(self._recipe))
        self._pipes.append(ours)
        self._lifelines.append(lifeline)


def _receive(pipe: Connection) -> tuple[np.ndarray, bool]:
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
                answer: tuple | str = stepper.answer(requests), stepper.repeats_episodes
            except Exception:  # It comes from the user's code, which may raise anything.
                answer = traceback.format_exc()
            pipe.send(answer)


if __name__ == "__main__":
    watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG.format(group=os.getpid())],
        stdin=int(sys.argv[2]),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    _serve(Connection(int(sys.argv[1])))
