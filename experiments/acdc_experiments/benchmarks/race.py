"""A race of the physics backends, which finds the flags that train fastest on this machine.

Entrants race in real training, because an option changes how the learner is compiled too, and
native physics makes the learner wait for the host. This process only starts the others.
"""

import functools
from collections.abc import Callable, Generator
from typing import NamedTuple

from acdc_envs.errors import SimulationError
from acdc_experiments import agreement
from acdc_experiments.benchmarks.isolation import Ending, rows_apart
from acdc_experiments.benchmarks.measuring import (
    Budget,
    Row,
    Rows,
    installed_backends,
    summary,
    temporary_epochs,
)
from acdc_jax.settings.config import Config
from acdc_jax.settings.declared import PRESETS

_CYCLES = 2
# The first epoch is a warm-up, and is not timed.
_EPOCHS = 4
# A smaller gain could be noise, and is no reason to switch an option on.
_LEAST_GAIN = 1.03


class Entrant(NamedTuple):
    """A competitor in the race: a physics backend, and whether its loops are in CUDA graphs."""

    backend: str
    loops_in_graphs: bool = False

    def __str__(self) -> str:
        return f"--backend {self.backend}" + " --loops-in-graphs" * self.loops_in_graphs


def race(task: str, budget: Budget) -> Rows:
    """Race the backends on `task` at each batch size that the presets use, and yield the rows."""
    found, ending = rows_apart(functools.partial(courses, task, budget), budget.patience)
    if ending.status != "finished":
        raise SimulationError(f"the presets' widths were not found: {ending.reason}")

    judge = _Judge(task, budget)
    for course in found:
        winner = yield from judge.winner(course)
        yield {"entrant": str(winner), "width": course["num_envs"], "result": "wins"}


def courses(task: str, budget: Budget) -> Rows:
    """Yield the settings that all entrants share on `task` at each batch size, largest first.

    The batch sizes are the presets' values of `num_envs`.
    """
    by_width = {}
    for preset in [name for name in PRESETS if (name == "smoke") == budget.toy]:
        for backend, sizes in (("native", "cpu"), ("mjx", "gpu")):
            config = Config(task, device=budget.device, preset=preset, backend=backend)
            width, horizon = config["num_envs"], config.make_task().spec.horizon
            by_width[width] = {
                "sizes": sizes,
                "preset": preset,
                "num_envs": width,
                "epochs": _EPOCHS,
                "episodes_per_epoch": _CYCLES * width,
                "eval_episodes": width,
                "buffer_size": _EPOCHS * _CYCLES * width * horizon,
                "warmup_episodes": width,
            }
    yield from (by_width[width] for width in sorted(by_width, reverse=True))


def one_step_test(task: str, entrant: Entrant) -> Rows:
    """Yield one row on how closely single steps of `entrant` agree with C MuJoCo's on `task`."""
    errors = agreement.one_step_errors(
        task, entrant.backend, loops_in_graphs=entrant.loops_in_graphs
    )
    yield agreement.summarize(errors) | {"agrees": agreement.agrees(errors)}


def heat(task: str, entrant: Entrant, course: Row) -> Rows:
    """Train `task` on `entrant` with the settings in `course`, and yield each epoch's metrics.

    Training raises an error if the physics overflows or the run diverges.
    """
    yield from temporary_epochs(task, **entrant._asdict(), **course)


class _Judge:
    """Its generators yield the rows that they measure, and return a verdict."""

    def __init__(self, task: str, budget: Budget) -> None:
        self._task, self._budget = task, budget
        self._agrees: dict[Entrant, bool] = {}

    def winner(self, course: Row) -> Generator[Row, None, Entrant]:
        rates = {}
        for backend in installed_backends():
            if backend != "warp" or not self._budget.toy:
                rates[Entrant(backend)] = yield from self._rate(Entrant(backend), course)
        graphs = Entrant("mjx", loops_in_graphs=True)
        rates[graphs] = (yield from self._rate(graphs, course)) / _LEAST_GAIN
        if not any(rates.values()):
            raise SimulationError(f"no entrant finished at a width of {course['num_envs']}")
        return max(rates, key=rates.__getitem__)

    def _rate(self, entrant: Entrant, course: Row) -> Generator[Row, None, float]:
        """Training steps a second, or 0 for an entrant that cannot win."""
        if entrant not in self._agrees:
            self._agrees[entrant] = yield from self._test(entrant)
        if not self._agrees[entrant]:
            return 0
        row = {"entrant": str(entrant), "width": course["num_envs"]}
        epochs, ending = self._apart(heat, entrant, course)
        if ending.status != "finished":
            yield row | {"result": ending.verdict, "reason": ending.reason}
            return 0
        first, *timed = epochs
        speed = summary("steps_per_second", [epoch["steps_per_second"] for epoch in timed])
        costs = {"compile_seconds": first["seconds"] - first["epoch_seconds"]}
        yield row | {"result": "finished"} | speed | costs | {"peak_gb": ending.peak_gb}
        return speed["steps_per_second"]

    def _test(self, entrant: Entrant) -> Generator[Row, None, bool]:
        rows, ending = self._apart(one_step_test, entrant)
        if ending.status != "finished":
            yield {"entrant": str(entrant), "result": ending.verdict, "reason": ending.reason}
            return False
        (test,) = rows
        result = f"{'passed' if test['agrees'] else 'failed'} the one-step test"
        share = {"share_within_1e-3": test["share_within_1e-3"]}
        yield {"entrant": str(entrant), "result": result} | share
        return test["agrees"]

    def _apart(self, measure: Callable[..., Rows], *arguments: object) -> tuple[list[Row], Ending]:
        self._budget.check()
        return rows_apart(functools.partial(measure, self._task, *arguments), self._budget.patience)
