"""Reading a folder of runs into conditions: the seeds that may be pooled."""

import collections
import dataclasses
import functools
import json
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_experiments.report import statistics
from acdc_experiments.sweeps.manifest import Manifest, read_manifests
from acdc_experiments.sweeps.study import ReportSettings
from acdc_jax.config import with_younger_settings
from acdc_jax.naming import recipe
from acdc_jax.run_folder import RunFolder, find_runs

# Metrics that are drawn if a run logs them, and their axes.
OPTIONAL_SERIES = {
    "eval_return": "Return in evaluation",
    "gate_position_distance": "Median distance to the target gate's position",
    "gate_width_distance": "Median distance to the target gate's width",
}
SAMPLING_SERIES = ("effective_sample_share", "lambda", "positive_norm", "negative_norm")


class Record(NamedTuple):
    """One run, as its files have it."""

    path: Path
    config: dict[str, Any]
    success: np.ndarray
    env_steps: np.ndarray
    failure: str | None
    last_epochs: int
    series: dict[str, np.ndarray]  # The optional and sampling series that it logs.
    contexts: np.ndarray  # Each row is an epoch, then a context that a teacher chose in it.
    tests: np.ndarray  # Each row is a test context, then its return in the last epoch.

    @property
    def is_finished(self) -> bool:
        return len(self.success) >= self.config["epochs"] and not self.failure


class Problem(NamedTuple):
    run: str
    state: Literal["missing", "unfinished", "failed", "unreadable", "repeated"]
    detail: str


@dataclasses.dataclass(eq=False)
class Condition:
    """Runs that differ in their seeds alone."""

    records: list[Record]
    label: str = ""

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return _settings(self.records[0])

    @property
    def task(self) -> str:
        return self.settings["task"]

    @property
    def is_finished(self) -> bool:
        return any(record.is_finished for record in self.records)

    @functools.cached_property
    def counted(self) -> list[Record]:
        """The finished runs. Until there is one, those under way."""
        if self.is_finished:
            return [record for record in self.records if record.is_finished]
        return [record for record in self.records if record.success.size and not record.failure]

    @functools.cached_property
    def epochs(self) -> int:
        """That every counted run has reached."""
        reached = min((len(record.success) for record in self.counted), default=0)
        return min(reached, self.settings["epochs"])

    @property
    def last_epochs(self) -> int:
        return min(self.epochs, self.settings["last_epochs"])

    @functools.cached_property
    def curves(self) -> np.ndarray:
        return np.array([record.success[: self.epochs] for record in self.counted])

    @functools.cached_property
    def scores(self) -> np.ndarray:
        return statistics.final_scores(self.curves, self.last_epochs)

    def logs(self, key: str) -> bool:
        return bool(self.counted) and all(key in record.series for record in self.counted)

    def series(self, key: str) -> np.ndarray:
        return np.array([record.series[key][: self.epochs] for record in self.counted])

    @functools.cached_property
    def returns(self) -> np.ndarray:
        return statistics.final_scores(self.series("eval_return"), self.last_epochs)


class Results(NamedTuple):
    conditions: list[Condition]
    problems: list[Problem]


def read_results(folder: Path, last_epochs: int | None) -> Results:
    """Without `last_epochs`, the runs are scored as their studies say."""
    runs, manifests = find_runs(folder), read_manifests(folder)
    last_epochs = last_epochs or _common_window(manifests, folder)
    # Of two studies that share a run, the longer counts.
    planned = dict(sorted(pair for manifest in manifests for pair in manifest.epochs.items()))
    if not runs and not planned:
        raise UsageError(f"{folder} holds no runs")
    absent = sorted(planned.keys() - {run.path for run in runs})
    problems = [(path, "missing", "not started") for path in absent]

    pools: dict[str, dict[int, Record]] = collections.defaultdict(dict)
    for run in runs:
        try:
            record = _read(run, planned.get(run.path), last_epochs)
        except (UsageError, OSError, KeyError, TypeError, ValueError, AttributeError) as error:
            reason = str(error) if isinstance(error, UsageError) else repr(error)
            problems.append((run.path, "unreadable", reason.replace(f"{run.path}/", "")))
            continue
        pool = pools[json.dumps(_settings(record), sort_keys=True)]
        first = pool.setdefault(record.config["seed"], record)
        if first is not record:
            kept, extra = sorted([first, record], key=lambda one: not one.is_finished)
            pool[record.config["seed"]] = kept
            problems.append((extra.path, "repeated", f"same as {kept.path.relative_to(folder)}"))

    conditions = [Condition(list(pool.values())) for pool in pools.values()]
    for record in (record for condition in conditions for record in condition.records):
        if record.failure:
            problems.append((record.path, "failed", record.failure))
        elif not record.is_finished:
            progress = f"{len(record.success)} of {record.config['epochs']} epochs"
            problems.append((record.path, "unfinished", progress))
    named: Any = [(path.relative_to(folder).as_posix(), *rest) for path, *rest in problems]
    return Results(conditions, sorted(map(Problem._make, named)))


def _common_window(manifests: list[Manifest], folder: Path) -> int:
    """Methods are ranked against each other, so all must be scored over one window."""
    windows = sorted({manifest.last_epochs for manifest in manifests}) or [
        ReportSettings.last_epochs
    ]
    if len(windows) > 1:
        raise UsageError(
            f"the studies in {folder} score the last {' and '.join(map(str, windows))} epochs: "
            "choose with --last-epochs"
        )
    return windows[0]


def _settings(record: Record) -> dict[str, Any]:
    lengths = {"epochs": record.config["epochs"], "last_epochs": record.last_epochs}
    return recipe(record.config) | lengths


def _read(run: RunFolder, planned_epochs: int | None, last_epochs: int) -> Record:
    config, lines = run.read_config(), run.read_metrics()
    config |= {key: str(config[key]) for key in ("agent", "replay")}
    config |= {key: int(config[key]) for key in ("seed", "epochs")}
    config = with_younger_settings(config)
    recipe(config)  # Malformed versions raise here, where the run can be named.
    config["epochs"] = planned_epochs or config["epochs"]
    if [line["epoch"] for line in lines] != list(range(1, len(lines) + 1)):
        raise UsageError("metrics.jsonl should hold each epoch once, in order")
    success, steps = (
        np.array([line[key] for line in lines], float) for key in ("success_rate", "env_steps")
    )
    if not (np.all((success >= 0) & (success <= 1)) and np.isfinite(steps).all()):
        raise UsageError("metrics.jsonl holds an impossible success_rate or env_steps")
    # An epoch that fails is logged, so a failure beyond the last one asked for does not count.
    failure = run.read_failure() if len(lines) <= config["epochs"] else None
    logged = [key for key in (*OPTIONAL_SERIES, *SAMPLING_SERIES) if lines and key in lines[0]]
    series = {key: np.array([line[key] for line in lines], float) for key in logged}
    chosen = [
        [line["epoch"], *one] for line in run.read_points("contexts") for one in line["contexts"]
    ]
    contexts = np.array(chosen, float)
    tested = run.read_points("test_returns")[: config["epochs"]]
    tests = np.array(tested[-1]["test_returns"] if tested else [], float)
    return Record(run.path, config, success, steps, failure, last_epochs, series, contexts, tests)
