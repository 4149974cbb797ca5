"""What every measurement shares."""

import dataclasses
import functools
import importlib.util
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from acdc_envs.machine.devices import Device
from acdc_experiments.processes import OutOfTime, Worker
from acdc_experiments.rows import Row
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.runs import traces
from acdc_jax.runs.training import train_epochs

Rows = Iterator[Row]
ACDC = (sys.executable, "-m", "acdc_experiments")


class Effort(NamedTuple):
    """How often `acdc bench` repeats each measurement, and whether it uses toy sizes."""

    repeats: int
    toy: bool  # Tiny sizes, whose figures mean nothing.


@dataclasses.dataclass
class Budget:
    """The device, time and folder that a part of `acdc gpu-check` may use."""

    device: Device
    seconds: float  # From the start of its turn.
    toy: bool
    runs: Path  # Keeps the runs that take more than one command.
    _deadline: float = math.inf

    def turn(self, *configs: Config) -> Rows:
        """Yield an empty row, which holds the part until it has the machine to itself.

        What a part does before that, it does beside other parts. So `configs` are compiled first.
        """
        for config in configs:
            compile_ahead(config)
        yield {}
        self._deadline = time.monotonic() + self.seconds

    def check(self) -> None:
        """Raise `OutOfTime` if it is too late to start something new."""
        if time.monotonic() > self._deadline:
            raise OutOfTime("it ran out of time: raise --seconds")


def compile_ahead(config: Config, runs: int = 1) -> None:
    """Compile an epoch of `runs` runs like `config`, which JAX keeps for when they train."""
    trainers = loop.stack([config.trainer()] * runs)
    loop.compile_epoch(trainers, loop.init_runs.eval_shape(trainers, traces.call), traces.call)


def plain_learner(preset: str) -> Row:
    """Return the settings of a DDPG on Push whose work Stable-Baselines3 can match."""
    alike = {"overlap": False, "one_thread": False, "critic_hints": False}
    work = {"episodes_per_epoch": 800, "updates_per_episode": 3, "batch_size": 256}
    work |= {"hidden_size": 128, "target_period": 5, "return_steps": 3}
    return {"preset": preset, "critic": "mlp"} | (alike | work if preset == "fast" else {})


def installed_backends() -> list[str]:
    """Return the physics backends that can run here, since Warp is optional."""
    return ["native", "mjx", *(["warp"] if importlib.util.find_spec("warp") else [])]


def temporary_epochs(config: Config) -> list[Row]:
    """Train `config` in a temporary folder, and return each epoch's metrics."""
    with tempfile.TemporaryDirectory() as folder:
        return list(train_epochs(config.moved_to(Path(folder))))


def training_speed(epochs: list[Row]) -> Row:
    """Return the steps a second of `epochs`, without the first and its warm-ups."""
    return summary("steps_per_second", [epoch["steps_per_second"] for epoch in epochs[1:]])


def seconds(work: Callable[[], Any]) -> float:
    """Call `work`, and return the seconds until its result is ready."""
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def compile_timed(function: Any, *arguments: Any, options: Row | None = None) -> tuple[Any, float]:
    """Return the jitted `function` compiled for `arguments`, and the seconds that this took."""
    started = time.perf_counter()
    return function.lower(*arguments).compile(options or None), time.perf_counter() - started


def summary(name: str, values: Sequence[float]) -> Row:
    """Return the median of `values` under `name`, and their range over that median as `spread`."""
    median = float(np.median(values))
    return {name: median, "spread": float(np.ptp(values)) / median}


def in_turns(measures: dict[str, Callable[[], float]], ratio: str, repeats: int) -> Row:
    """Return the medians of two `measures` by name, and under `ratio` the first over the second.

    They take turns, so that a change in the machine's load hits both.
    """
    turns = np.array([[measure() for measure in measures.values()] for _ in range(repeats)]).T
    medians = dict(zip(measures, np.median(turns, axis=1).tolist(), strict=True))
    return medians | summary(ratio, turns[0] / turns[1])


def apart(measure: Callable[..., Row], *arguments: Any) -> Row:
    """Call `measure` on `arguments` in a new process, and return its row with its peak memory."""
    with Worker(functools.partial(measure, *arguments)) as worker:
        return worker.result() | {"peak_gb": worker.peak_gb}
