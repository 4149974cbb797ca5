"""Parts for `acdc gpu-check` that end in every way. New processes import them."""

import os
import signal
import tempfile
import time
from pathlib import Path

import numpy as np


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
    yield from budget.turn()
    yield {"width": 1}
    time.sleep(budget.seconds + 0.01)
    budget.check()
    yield {"width": 2}


def hanging(task, budget):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    yield {"pid": os.getpid()}
    time.sleep(10**4)


def meeting(task, budget):
    """Ends its preparations only once the other has begun its own, so they must overlap."""

    def note(event):
        with Path("events").open("a") as events:
            print(event, task, file=events)

    note("compiles")
    while Path("events").read_text().count("compiles") < 2:
        time.sleep(0.05)
    time.sleep(task == "y")
    note("compiled")
    yield from budget.turn()
    note("times")
    time.sleep(0.5)
    note("timed")
