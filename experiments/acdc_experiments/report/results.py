"""Reading a folder of runs into conditions: the seeds that may be pooled."""

import collections
import dataclasses
import functools
import json
import math
from collections.abc import Iterator
from os.path import exists, islink, realpath
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_experiments.report import statistics
from acdc_experiments.report.records import RETURN, STEPS, SUCCESS, Record, read_record
from acdc_experiments.rows import grouped
from acdc_experiments.sweeps.manifest import MANIFEST_SUFFIX, Manifest
from acdc_jax.host.files import find_files
from acdc_jax.runs.folder import find_runs


class Problem(NamedTuple):
    """A run that is missing, unfinished or otherwise unusable, and the reason."""

    run: str
    state: Literal["missing", "unfinished", "failed", "unreadable", "repeated"]
    detail: str


@dataclasses.dataclass(eq=False)
class Condition:
    """A group of runs that differ in their seeds alone, and are scored together."""

    records: list[Record]
    window: int  # The final epochs that a score averages, or 0 for the last fifth.
    label: str = ""  # The study's, until `label_all` has named every condition.
    place: float = math.inf  # Among the labels of the studies.

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """The settings that all of the condition's runs share."""
        return self.records[0].settings

    @property
    def task(self) -> str:
        """The name of the task that the runs train on."""
        return self.settings["task"]

    @property
    def is_finished(self) -> bool:
        """Whether at least one of the runs has finished."""
        return any(record.is_finished for record in self.records)

    @property
    def failed(self) -> list[Record]:
        """The runs that stopped with a failure."""
        return [record for record in self.records if record.failure]

    @functools.cached_property
    def counted(self) -> list[Record]:
        """The runs that are scored: the finished ones or, until there is one, those under way."""
        if self.is_finished:
            return [record for record in self.records if record.is_finished]
        return [record for record in self.records if record.epochs and not record.failure]

    @functools.cached_property
    def epochs(self) -> int:
        """The number of epochs that every counted run has reached, up to the number planned."""
        reached = min((record.epochs for record in self.counted), default=0)
        return min(reached, self.settings["epochs"])

    @property
    def last_epochs(self) -> int:
        """The number of final epochs that a run's score averages."""
        return statistics.window_length(self.epochs, self.window)

    @functools.cached_property
    def steps(self) -> np.ndarray:
        """The environment steps by the end of each epoch. If seeds differ, it is their median."""
        return self.median(STEPS).round()

    @property
    def total_steps(self) -> int:
        """The environment steps that one run has taken by the last counted epoch."""
        return int(self.steps[-1]) if self.epochs else 0

    @property
    def metric(self) -> str:
        """What the runs are scored by: their return in evaluation if they log it, else success."""
        by_return = all(RETURN in record.series for record in self.counted or self.records)
        return RETURN if by_return else SUCCESS

    def logs(self, key: str) -> bool:
        """Return whether there are counted runs and all of them log the metric `key`."""
        return bool(self.counted) and all(key in record.series for record in self.counted)

    def series(self, key: str) -> np.ndarray:
        """Return the metric `key` of the counted runs, with shape [seeds, epochs]."""
        return np.array([record.series[key][: self.epochs] for record in self.counted])

    def median(self, key: str) -> np.ndarray:
        """Return the median of the metric `key` over the counted runs, at each epoch."""
        return np.median(self.series(key), axis=0) if self.counted else np.zeros(0)

    def scores(self, key: str = SUCCESS) -> np.ndarray:
        """Return each counted run's metric `key`, averaged over its last epochs."""
        return np.array([curve[-self.last_epochs :].mean() for curve in self.series(key)])


class Results(NamedTuple):
    """A folder's runs grouped into conditions, and the problems that were found with them."""

    conditions: list[Condition]
    problems: list[Problem]


def by_task(conditions: list[Condition]) -> dict[str, list[Condition]]:
    """Return `conditions` in a list for each task."""
    return grouped(conditions, lambda one: one.task)


def ended(conditions: list[Condition]) -> list[Condition]:
    """Return the `conditions` that can be compared: a run has finished, or all have failed."""
    return [one for one in conditions if one.is_finished or len(one.failed) == len(one.records)]


def share_epochs(conditions: list[Condition]) -> bool:
    """Return whether each epoch ends at the same step in all of `conditions` that reach it."""
    longest = max((condition.steps for condition in conditions), key=len)
    return all(np.array_equal(one.steps, longest[: one.epochs]) for one in conditions)


def read_results(folder: Path, last_epochs: int | None, first_epochs: int | None = None) -> Results:
    """Return the runs under `folder`, grouped into conditions, and their problems.

    A score averages the final `last_epochs` epochs. With None, runs are scored as their studies
    say. With `first_epochs`, only so many epochs of each run count.
    """
    runs, files = find_runs(folder), find_files(folder, "*")
    manifests, problems = _read_manifests(files)
    # Links give a run several names, so runs are matched by `realpath`, which accepts a loop of
    # links where `resolve` does not. Of two studies that share a run, the longer counts.
    plans = sorted((epochs, path) for one in manifests for path, epochs in one.epochs.items())
    planned = {realpath(path): (epochs, path) for epochs, path in plans}
    found = {realpath(run.path) for run in runs}
    lost = {realpath(path): (path, *why) for path, *why in _lost_runs(files, found)}
    absent = {real: (path, "missing", "not started") for real, (_, path) in planned.items()}
    problems += [problem for real, problem in (absent | lost).items() if real not in found]
    if not runs and not problems:
        raise UsageError(f"{folder} holds no runs")

    pools: dict[str, dict[int, Record]] = collections.defaultdict(dict)
    for run in runs:
        try:
            record = read_record(run, planned.get(realpath(run.path), (None,))[0], first_epochs)
        except UsageError as error:
            problems.append((run.path, "unreadable", str(error)))
            continue
        pool = pools[json.dumps(record.settings, sort_keys=True)]
        first = pool.setdefault(record.config["seed"], record)
        if first is not record:
            kept, extra = sorted([first, record], key=lambda one: not one.is_finished)
            pool[record.config["seed"]] = kept
            problems.append((extra.path, "repeated", f"same as {kept.path.relative_to(folder)}"))

    records = [record for pool in pools.values() for record in pool.values()]
    for record in records:
        if record.failure:
            problems.append((record.path, "failed", record.failure))
        elif not record.is_finished:
            progress = f"{record.epochs} of {record.config['epochs']} epochs"
            problems.append((record.path, "unfinished", progress))
    window = last_epochs or _common_window(manifests, records, folder)
    conditions = [Condition(list(pool.values()), window) for pool in pools.values()]
    _give_labels(conditions, manifests)
    return Results(conditions, sorted(_relative(folder, *problem) for problem in problems))


def _give_labels(conditions: list[Condition], manifests: list[Manifest]) -> None:
    labels = {realpath(run): label for one in manifests for run, label in one.labels.items()}
    places = {label: place for place, label in enumerate(dict.fromkeys(labels.values()))}
    for condition in conditions:
        given = (labels.get(realpath(record.path)) for record in condition.records)
        if label := next(filter(None, given), None):
            condition.label, condition.place = label, places[label]


def _read_manifests(files: list[Path]) -> tuple[list[Manifest], list[tuple]]:
    manifests, problems = [], []
    for file in files:
        if file.name.endswith(MANIFEST_SUFFIX) and file.exists():
            try:
                manifests.append(Manifest.read(file))
            except UsageError as error:
                problems.append((file, "unreadable", str(error)))
    return manifests, problems


def _lost_runs(files: list[Path], found: set[str]) -> Iterator[tuple[Path, str, str]]:
    """What is left of runs that have no metrics to be found by."""
    for file in files:
        if file.name == "config.json" and (file.parent / "checkpoints").is_dir():
            yield file.parent, "unreadable", "metrics.jsonl is gone"
        is_broken_link = islink(file) and not exists(file)  # noqa: PTH110, PTH114
        # A run's own files and wandb's hold links that are no runs.
        if is_broken_link and "wandb" not in file.parts and realpath(file.parent) not in found:
            yield file, "missing", "the link leads nowhere"


def _common_window(manifests: list[Manifest], records: list[Record], folder: Path) -> int:
    """Methods are ranked against each other, so all must be scored by one rule."""
    windows = sorted({manifest.last_epochs for manifest in manifests}) or [0]
    for epochs in {record.config["epochs"] for record in records}:
        if len({statistics.window_length(epochs, window) for window in windows}) > 1:
            named = " and ".join(str(window) for window in windows if window)
            named = named if all(windows) else f"fifth of each run and the last {named}"
            raise UsageError(
                f"the studies in {folder} score the last {named} epochs: choose with --last-epochs"
            )
    return windows[0]


def _relative(folder: Path, path: Path, state: Any, detail: str) -> Problem:
    """A report is shared, so it does not say where the runs were kept."""
    name = path.relative_to(folder).as_posix()
    if len(path.parts) > 1:
        detail = detail.replace(f"{path}/", "").replace(str(path), name)
    return Problem(name, state, detail)
