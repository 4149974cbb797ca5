"""A run's files: its configuration and its metrics. docs/formats.md describes them."""

import contextlib
import dataclasses
import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from acdc_envs.errors import UsageError

FORMAT_VERSION = 1
_LOCK = ".lock"


@dataclasses.dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def has_run(self) -> bool:
        return self._config_file.is_file()

    def read_config(self) -> dict[str, Any]:
        try:
            config = json.loads(self._config_file.read_bytes())
            version = config["format_version"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise UsageError(f"{self.path} is not a run folder: config.json: {error}") from error
        require_known_format(version, self.path)
        return config

    def write_config(self, config: Mapping[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION, **config}, indent=2)
        _replace(self._config_file, text + "\n")

    def require_room_for(self, settings: Mapping[str, Any]) -> None:
        """Refuse, touching nothing, unless the folder is unused or holds a run with `settings`."""
        if self.has_run:
            stored = self.read_config()
            differences = [
                f"{key} is {stored[key]!r} there, not {value!r}"
                for key, value in settings.items()
                if stored.get(key, value) != value
            ]
            if differences:
                raise UsageError(
                    f"{self.path} holds a run with other settings: {'; '.join(differences)}. "
                    "Choose another --out."
                )
        elif self.path.exists():
            leftovers = {_LOCK, _draft(self._config_file).name}
            if self.path.is_file() or any(
                item.name not in leftovers for item in self.path.iterdir()
            ):
                raise UsageError(
                    f"{self.path} is neither a run nor an empty folder. Choose another --out."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and hold it. The system frees the lock if this process dies."""
        lock = filelock.FileLock(self.path / _LOCK, blocking=False)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise UsageError(f"another process is training in {self.path}") from None
        except OSError as error:
            raise UsageError(f"cannot write to {self.path}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()

    def read_metrics(self) -> list[dict[str, Any]]:
        """Every complete line. One that a kill cut short has no line end, and is left out."""
        text = self._metrics_file.read_text("utf-8") if self._metrics_file.exists() else ""
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def append_metrics(self, metrics: Mapping[str, float]) -> None:
        finite = {key: value if math.isfinite(value) else None for key, value in metrics.items()}
        with self._metrics_file.open("a", encoding="utf-8") as file:
            file.write(json.dumps(finite) + "\n")

    def rewind_metrics(self, epoch: int) -> list[dict[str, Any]]:
        """Drop the lines after `epoch`, which training is about to redo, and return the rest."""
        kept = [line for line in self.read_metrics() if line["epoch"] <= epoch]
        _replace(self._metrics_file, "".join(json.dumps(line) + "\n" for line in kept))
        return kept

    @property
    def _config_file(self) -> Path:
        return self.path / "config.json"

    @property
    def _metrics_file(self) -> Path:
        return self.path / "metrics.jsonl"


def require_known_format(version: int, path: Path) -> None:
    if version != FORMAT_VERSION:
        raise UsageError(
            f"{path} has format {version}, and this acdc-jax reads {FORMAT_VERSION}: upgrade it"
        )


def _draft(file: Path) -> Path:
    return file.with_name(f".{file.name}.draft")


def _replace(file: Path, text: str) -> None:
    _draft(file).write_text(text, "utf-8")
    _draft(file).replace(file)
