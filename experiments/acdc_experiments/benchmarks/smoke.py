"""A brief try of each path through the product, which `acdc gpu-check` begins with."""

import contextlib
import functools
import io
import json
import tempfile
from collections.abc import Callable
from pathlib import Path

from acdc_envs.errors import SimulationError
from acdc_experiments import cli
from acdc_experiments.benchmarks.gpu import study_of_seeds
from acdc_experiments.benchmarks.measuring import (
    Budget,
    temporary_epochs,
)
from acdc_experiments.rows import Row
from acdc_experiments.sweeps.sweep import sweep
from acdc_jax.config.config import Config
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.runs.training import train

_TASK = "fetch_push"
# The shipped policy solves nearly every episode, and an idle arm about one in fifteen.
_LEAST_SUCCESS = 0.8


def try_path(path: str, budget: Budget) -> Row:
    """Take the `path` of this name, and return what came of it."""
    return PATHS[path]()


def _resuming(backend: str) -> Row:
    folder = Path(tempfile.mkdtemp())  # It goes when the worker does.
    settings = {"task": _TASK, "preset": "smoke", "backend": backend, "out": folder}
    epochs: list[float] = []

    def stop_after_each(metrics: dict[str, float]) -> bool:
        epochs.append(metrics["epoch"])
        return True

    for _ in range(2):
        train(settings, stop_after_each)
    _acdc("eval", folder, "--reference", "--episodes", 2)
    is_whole = epochs == [line["epoch"] for line in RunFolder(folder).read_metrics()] == [1, 2]
    return {"tried": f"training on {backend}, saving, resuming, eval in stock", "passed": is_whole}


def _wave() -> Row:
    outcome = sweep(study := study_of_seeds(2, task=_TASK, preset="smoke", backend="mjx"))
    losses = {run.read_metrics()[-1]["critic_loss"] for run in find_runs(study.out)}
    passed = outcome["waves"] == 1 and len(losses) == 2 and not outcome["failed"]
    return {"tried": "a wave of two seeds on mjx", "passed": passed}


def _evaluation() -> Row:
    scores = _acdc("eval", f"trained:{_TASK}", "--backend", "mjx", "--episodes", 20)
    rate = scores["success_rate"]
    tried = "eval of the shipped Push policy on mjx"
    return {"tried": tried, "passed": rate >= _LEAST_SUCCESS, "success_rate": rate}


def _teacher() -> Row:
    config = Config("point_mass", preset="smoke", teacher="cp_drl", wait_for_gate=False)
    return {
        "tried": "training point_mass with CP-DRL",
        "passed": len(temporary_epochs(config)) == 2,
    }


def _acdc(*words: object) -> Row:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if code := cli.main([*map(str, words), "--json"]):
            raise SimulationError(f"`acdc {words[0]}` exited with {code}")
    return json.loads(printed.getvalue())


PATHS: dict[str, Callable[[], Row]] = {
    "native": functools.partial(_resuming, "native"),
    "teacher": _teacher,
    "eval": _evaluation,
    "mjx": functools.partial(_resuming, "mjx"),
    "wave": _wave,
}
