"""Parts and race entrants for `acdc gpu-check` that end in every way. New processes import them."""

import os
import signal
import tempfile
import time

import numpy as np

from acdc_experiments.benchmarks import race

_ONE_STEP_TEST = race.one_step_test


def light(task, budget):
    print("a library's chatter")
    yield {"pid": os.getpid(), "error": float("nan")}


def heavy(task, budget):
    yield {"sum": float(np.ones(10**8).sum())}


def wrong(task, budget):
    yield {"passed": False}


def raising(task, budget):
    raise MemoryError("RESOURCE_EXHAUSTED:\nout of memory")


def crashing(task, budget):
    yield {"scratch": tempfile.mkdtemp()}
    os.kill(os.getpid(), signal.SIGKILL)


def late(task, budget):
    yield {"width": 1}
    time.sleep(max(0, budget.deadline - time.monotonic()) + 0.01)
    budget.check()
    yield {"width": 2}


def hanging(task, budget):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    yield {"pid": os.getpid()}
    time.sleep(10**4)


def crashing_unless_native(task, entrant):
    if entrant.backend != "native":
        os._exit(3)
    yield from _ONE_STEP_TEST(task, entrant)
