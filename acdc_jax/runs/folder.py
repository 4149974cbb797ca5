"""A run's files: its configuration and its metrics. docs/formats.md describes them."""

import contextlib
import dataclasses
import fcntl
import io
import json
import math
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.host.files import draft_of, find_files, replace_file, write_through
from acdc_jax.runs import migrations

# Of run folders. Each other kind of file states the version in which it last changed.
FORMAT_VERSION = 3
# Results that are rows of numbers. Each has a file of its own.
POINT_LOGS = ("contexts", "test_returns")
_CONFIG, _METRICS, _LOCK = "config.json", "metrics.jsonl", ".lock"
_PHYSICS, _FAILURE = "physics.json", "failure.txt"
_GLANCE_SECONDS = 0.2  # `is_training` holds the lock for a moment, which must stop no run.


class Damaged(UsageError):
    """The error raised when a run's files are not as training left them.

    In a sweep, that run fails alone.
    """


@dataclasses.dataclass(frozen=True)
class RunFolder:
    """The folder of one run, with the methods that read and write its files."""

    path: Path

    @property
    def checkpoints(self) -> Path:
        """The path of the folder that holds the run's checkpoints."""
        return self.path / "checkpoints"

    @property
    def has_run(self) -> bool:
        """Whether a run has begun here, which is so if the folder has a config.json."""
        try:
            return (self.path / _CONFIG).is_file()
        except OSError as error:
            raise UsageError(f"cannot use {self.path}: {error.strerror}") from error

    def read_config(self) -> dict[str, Any]:
        """Return the contents of config.json, or raise `Damaged`."""
        return read_config_file(self.path / _CONFIG)

    def write_config(self, config: Mapping[str, Any]) -> None:
        """Replace config.json with `config` and the format's version."""
        text = json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2)
        replace_file(self.path / _CONFIG, f"{text}\n".encode())

    def require_unused(self) -> None:
        """Raise `UsageError` unless a new run can start here, in a missing or empty folder."""
        if "\0" in str(self.path):
            raise UsageError(f"cannot use {str(self.path)!r}: a path cannot hold a null character")
        if (self.path / _METRICS).exists() or self.checkpoints.exists():
            raise Damaged(
                f"{self.path} is neither a run nor an empty folder: it has results, and no "
                "config.json. Choose another --out."
            )
        if self.path.exists():
            leftovers = {_LOCK, draft_of(self.path / _CONFIG).name}
            if self.path.is_file() or {item.name for item in self.path.iterdir()} - leftovers:
                raise UsageError(
                    f"{self.path} is neither a run nor an empty folder. Choose another --out."
                )

    def locked(self) -> contextlib.AbstractContextManager:
        """Create the folder, and hold it until the context ends or this process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            return filelock.FileLock(self.path / _LOCK).acquire(timeout=_GLANCE_SECONDS)
        except filelock.Timeout:
            raise UsageError(f"another process is training in {self.path}") from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from error

    @property
    def is_training(self) -> bool:
        """Whether a process holds the folder. Asking writes nothing."""
        try:
            with (self.path / _LOCK).open("rb") as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def read_metrics(self) -> list[dict[str, Any]]:
        """Return each epoch's metrics from metrics.jsonl, or an empty list if there is none."""
        return _read_lines(self.path / _METRICS)

    def sound_epochs(self) -> int:
        """Return the number of logged epochs, less the one in which the run failed, if it did."""
        return max(len(self.read_metrics()) - bool(self.read_failure()), 0)

    def history(self, saved_epochs: int) -> list[dict[str, Any]]:
        """Return the metrics of the first `saved_epochs` epochs, which a checkpoint vouches for.

        Training redoes the epochs after them. If metrics and checkpoint disagree, raise `Damaged`.
        """
        lines = self.read_metrics()
        if not saved_epochs and len(lines) > 1:  # The first epoch is always saved.
            raise Damaged(
                f"{self.path} has results for {len(lines)} epochs but no checkpoint, and starting "
                "again would erase them. Choose another --out."
            )
        kept = lines[:saved_epochs]
        numbers = [line.get("epoch") for line in kept if isinstance(line, dict)]
        if numbers != list(range(1, saved_epochs + 1)):
            raise Damaged(
                f"{self.path / _METRICS} should begin with epochs 1 to {saved_epochs}, one a line"
            )
        return kept

    def append_metrics(self, metrics: Mapping[str, float | None]) -> None:
        """Add one epoch's `metrics` to metrics.jsonl, and wait until they are on the disk."""
        write_through(self.path / _METRICS, "ab", metrics_line(metrics))

    def write_metrics(self, lines: list[dict[str, Any]]) -> None:
        """Replace metrics.jsonl with `lines`, one for each epoch."""
        replace_file(self.path / _METRICS, _encoded(lines))

    def read_points(self, name: str) -> list[dict[str, Any]]:
        """Return each epoch's rows from the log `name` of `POINT_LOGS`, if the run has that log."""
        return _read_lines(self.path / f"{name}.jsonl")

    def append_points(self, name: str, epoch: int, rows: list[list[float]]) -> None:
        """Add the `rows` of `epoch` to the log `name`, which is one of `POINT_LOGS`."""
        write_through(self.path / f"{name}.jsonl", "ab", _encoded([{"epoch": epoch, name: rows}]))

    def keep_points(self, epochs: int) -> None:
        """Cut each of the run's `POINT_LOGS` back to its first `epochs` epochs."""
        for name in POINT_LOGS:
            if (file := self.path / f"{name}.jsonl").exists():
                replace_file(file, _encoded(self.read_points(name)[:epochs]))

    def write_policy(self, epoch: int, arrays: Mapping[str, Any]) -> None:
        """Store `arrays` as the policy of `epoch`."""
        self._policy_file(epoch).parent.mkdir(exist_ok=True)
        np.savez(archive := io.BytesIO(), **arrays)
        replace_file(self._policy_file(epoch), archive.getvalue())

    def read_policy(self, epoch: int) -> dict[str, np.ndarray] | None:
        """Return the arrays of the policy of `epoch`, or None if it was not kept."""
        if not (file := self._policy_file(epoch)).exists():
            return None
        try:
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
        except (OSError, EOFError, ValueError, zipfile.BadZipFile) as error:
            raise Damaged(f"cannot read {file}: {error}") from error

    def media(self, epoch: int) -> dict[str, Path]:
        """Return where the film and ACDC's picture of `epoch` are kept, if it has them."""
        return {
            "video": self.path / "videos" / f"{epoch}.mp4",
            "replay": self.path / "replay" / f"{epoch}.png",
        }

    def read_physics(self) -> dict[str, list[float]]:
        """Return the numbers of the physics model that the run trains on, if it recorded any."""
        if not (file := self.path / _PHYSICS).exists():
            return {}
        try:
            return {name: [*map(float, row)] for name, row in json.loads(file.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError) as error:
            raise Damaged(f"cannot read {file}: {error}") from error

    def write_physics(self, record: Mapping[str, list[float]]) -> None:
        """Replace physics.json with `record`."""
        replace_file(self.path / _PHYSICS, f"{json.dumps(record)}\n".encode())

    def read_failure(self) -> str | None:
        """Return the reason why the run failed, or None if it did not."""
        file = self.path / _FAILURE
        if not file.is_file():
            return None
        return file.read_text("utf-8", errors="replace").strip() or "no reason given"

    def write_failure(self, reason: str | None) -> None:
        """Record in failure.txt the `reason` why the run failed, or delete that file if None."""
        if reason:
            replace_file(self.path / _FAILURE, f"{reason}\n".encode())
        else:
            (self.path / _FAILURE).unlink(missing_ok=True)

    def _policy_file(self, epoch: int) -> Path:
        return self.path / "policies" / f"{epoch}.npz"


def unlike(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """Return a phrase for each key to which `stored` and `asked` give different values."""
    return [
        f"{key} is {stored[key]!r} there, not {value!r}"
        for key, value in asked.items()
        if stored.get(key, value) != value
    ]


def read_config_file(file: Path) -> dict[str, Any]:
    """Return the settings and facts in a run's config.json, or raise `Damaged`."""
    try:
        config = json.loads(file.read_bytes())
        version = config["format_version"]
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise Damaged(f"{file.parent} is not a run folder: {file.name}: {error}") from error
    require_known_format(version, file.parent)
    if not isinstance(config.get("task"), str):
        raise Damaged(f"{file} names no task")
    if not isinstance(config.get("given", {}), dict):
        raise Damaged(f"in {file}: given must be a table of settings")
    code = (config := migrations.current_config(config)).get("code", {})
    if not (isinstance(code, dict) and all(isinstance(one, str) for one in code.values())):
        raise Damaged(f"in {file}: code must be a table of fingerprints")
    return config


def find_runs(folder: Path) -> list[RunFolder]:
    """Return the runs in `folder`, at any depth and through links. It may be one itself."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    return [RunFolder(file.parent) for file in find_files(folder, _METRICS)]


def score_of(metrics: Mapping[str, Any]) -> float:
    """Return what ranks an epoch: its return on a task that is scored so, and else its success."""
    score = metrics.get("eval_return", metrics["success_rate"])
    return -math.inf if score is None or math.isnan(score) else score


def step_metric(config: Mapping[str, Any]) -> str:
    """Return the metric against which a run's others are drawn. Offline epochs take no steps."""
    return "updates" if config.get("offline_epochs") else "env_steps"


def metrics_line(metrics: Mapping[str, float | None]) -> bytes:
    """Return an epoch's line of metrics.jsonl, with null for a value that is not finite."""
    finite = {k: v if v is not None and math.isfinite(v) else None for k, v in metrics.items()}
    return _encoded([finite])


def require_known_format(version: int, path: Path) -> None:
    """Refuse the file or folder at `path` if this release cannot read its format `version`."""
    if version not in range(1, FORMAT_VERSION + 1):
        raise UsageError(
            f"{path} has format {version}, and this acdc-jax reads up to {FORMAT_VERSION}: "
            "upgrade it"
        )


def _read_lines(file: Path) -> list[dict[str, Any]]:
    """Every epoch's line. A last one that a kill cut short is left out."""
    epochs = []
    try:
        lines = file.read_bytes().splitlines(keepends=True) if file.exists() else []
    except OSError as error:
        raise Damaged(f"cannot read {file}: {error.strerror}") from error
    for number, line in enumerate(lines, start=1):
        try:
            epochs += [json.loads(line)] if line.strip() else []
        except (ValueError, RecursionError) as error:
            if line.endswith(b"\n"):
                raise Damaged(f"line {number} of {file} is not JSON") from error
    return epochs


def _encoded(lines: list[dict[str, Any]]) -> bytes:
    return "".join(json.dumps(line) + "\n" for line in lines).encode()
