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
from acdc_experiments.benchmarks.measuring import Budget, Row, Rows, temporary_epochs
from acdc_experiments.sweeps.plan import Shard, WaveLimits
from acdc_experiments.sweeps.study import Study
from acdc_experiments.sweeps.sweep import sweep
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.runs.training import train

_TASK = "fetch_push"
_WAVE = f'task = "{_TASK}"\npreset = "smoke"\nbackend = "mjx"\n[grid]\nseed = [0, 1]'
# The shipped policy solves nearly every episode, and an idle arm about one in fifteen.
_LEAST_SUCCESS = 0.8


def try_path(path: str, budget: Budget) -> Rows:
    """Take the `path` of this name in a temporary folder, and yield what came of it."""
    with tempfile.TemporaryDirectory() as folder:
        yield PATHS[path](Path(folder))


def _resuming(backend: str, folder: Path) -> Row:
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


def _wave(folder: Path) -> Row:
    (study := folder / "study.toml").write_text(_WAVE)
    plan = sweep(Study.read(str(study), {"out": str(folder / "runs")}), Shard(0, 1), WaveLimits(2))
    losses = {run.read_metrics()[-1]["critic_loss"] for run in find_runs(folder / "runs")}
    passed = plan.summary()["waves"] == 1 and len(losses) == 2 and not plan.failed
    return {"tried": "a wave of two seeds on mjx", "passed": passed}


def _evaluation(_: Path) -> Row:
    scores = _acdc("eval", f"trained:{_TASK}", "--backend", "mjx", "--episodes", 20)
    rate = scores["success_rate"]
    tried = "eval of the shipped Push policy on mjx"
    return {"tried": tried, "passed": rate >= _LEAST_SUCCESS, "success_rate": rate}


def _teacher(_: Path) -> Row:
    epochs = temporary_epochs("point_mass", preset="smoke", teacher="cp_drl", wait_for_gate=False)
    return {"tried": "training point_mass with CP-DRL", "passed": len(list(epochs)) == 2}


def _acdc(*words: object) -> Row:
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if code := cli.main([*map(str, words), "--json"]):
            raise SimulationError(f"`acdc {words[0]}` exited with {code}")
    return json.loads(printed.getvalue())


PATHS: dict[str, Callable[[Path], Row]] = {
    "native": functools.partial(_resuming, "native"),
    "teacher": _teacher,
    "eval": _evaluation,
    "mjx": functools.partial(_resuming, "mjx"),
    "wave": _wave,
}
