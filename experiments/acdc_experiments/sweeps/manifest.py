"""The list of a study's runs, by which a report knows what is missing."""

import functools
import json
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from acdc_envs.errors import UsageError
from acdc_envs.physics import BACKENDS
from acdc_jax.config.backend_choice import Choice
from acdc_jax.host.files import replace_file
from acdc_jax.runs.folder import require_known_format
from acdc_jax.runs.migrations import current_manifest

_FORMAT_VERSION = 1
MANIFEST_SUFFIX = ".sweep.json"
_BY_RUN: dict[str, type] = {"runs": int, "widths": int, "labels": str}


class Manifest(NamedTuple):
    """A sweep's list of run folders, with their planned epochs and wave sizes, and its scoring."""

    last_epochs: int  # That a score averages, or 0 for the last fifth of each run.
    epochs: dict[Path, int]  # That each run folder is meant to reach.
    wave_sizes: dict[Path, int]  # Of the wave that each was first planned in.
    labels: dict[Path, str]  # Of the runs whose method the study names, in its order.
    choices: dict[str, Choice]  # What `auto` gave each task.

    @classmethod
    def read(cls, file: Path) -> "Manifest":
        """Return the list in `file`, or an empty one if it is absent. Damage is a `UsageError`."""
        if not file.is_file():
            return cls(0, {}, {}, {}, {})
        try:
            record = current_manifest(json.loads(file.read_bytes()))
            version, last_epochs = record["format_version"], int(record["last_epochs"])
            epochs, wave_sizes, labels = (
                {_beside(file, run): kind(value) for run, value in record[key].items()}
                for key, kind in _BY_RUN.items()
            )
            choices = {task: _choice(**one) for task, one in record["auto"].items()}
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
            raise UsageError(
                f"{file} is not a sweep's list of runs: {error!r}. "
                "Delete it, and the sweep's command writes it anew"
            ) from error
        require_known_format(version, file)
        return cls(max(last_epochs, 0), epochs, wave_sizes, labels, choices)

    def add_to(self, file: Path) -> None:
        """Add these runs to those in `file`, whose wave sizes and choices for `auto` stay."""
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(file.with_name(".sweep.lock")):  # Every shard writes it.
                self._after(Manifest.read(file), file)._write(file)
        except OSError as error:
            raise UsageError(f"cannot write to {file.parent}: {error.strerror}") from error

    def _after(self, before: "Manifest", file: Path) -> "Manifest":
        # Shards that start together on unlike machines may choose differently. The first one rules.
        for task, first in before.choices.items():
            if self.choices.get(task, first)[:2] != first[:2]:
                raise UsageError(
                    f"another job has just chosen {first.backend} with {first.sizes} sizes for "
                    f"{task} in {file}. Repeat this command, and it will follow that choice"
                )
        labels = self.labels | before.labels | self.labels
        return self._replace(
            epochs=before.epochs | self.epochs,
            wave_sizes=self.wave_sizes | before.wave_sizes,
            labels={run: label for run, label in labels.items() if label},
            choices=self.choices | before.choices,
        )

    def _write(self, file: Path) -> None:
        record: dict[str, Any] = {"format_version": _FORMAT_VERSION}
        record |= {"last_epochs": self.last_epochs, "last_epochs_given": self.last_epochs > 0}
        by_run: list[dict] = [self.epochs, self.wave_sizes, self.labels]
        for key, values in zip(_BY_RUN, by_run, strict=True):
            record[key] = {name_under(file.parent, run): value for run, value in values.items()}
        record["auto"] = {task: choice._asdict() for task, choice in self.choices.items()}
        replace_file(file, f"{json.dumps(record, indent=2)}\n".encode())


@functools.cache
def name_under(out: Path, run: Path) -> str:
    """Return the name by which the files of the sweep in `out` list the folder `run`."""
    return run.relative_to(out).as_posix()


def _choice(backend: str, sizes: str, reason: str = "") -> Choice:
    if backend not in BACKENDS or sizes not in ("cpu", "gpu"):
        raise ValueError(f"auto cannot mean {backend} with {sizes} sizes")
    return Choice(backend, sizes, str(reason))


@functools.cache  # A search reads its list again in every round.
def _beside(file: Path, name: str) -> Path:
    if Path(name).is_absolute():
        raise ValueError(f"{name} lies outside the sweep")
    return file.parent / name
