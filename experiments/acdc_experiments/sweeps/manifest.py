"""The list of a study's runs, by which a report knows what is missing."""

import functools
import json
from collections.abc import Iterable, Mapping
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


class Manifest(NamedTuple):
    """A sweep's list of run folders, with their planned epochs and wave sizes, and its scoring."""

    last_epochs: int  # That a score averages, or 0 for the last fifth of each run.
    epochs: dict[Path, int]  # That each run folder is meant to reach.
    wave_sizes: dict[Path, int]  # Of the wave that each was first planned in.
    labels: dict[Path, str]  # Of the runs whose method the study names, in its order.
    choices: dict[str, Choice]  # What `auto` gave each task.


def write_manifest(
    out: Path,
    name: str,
    configs: Iterable[Mapping[str, Any]],
    last_epochs: int,
    wave_sizes: Mapping[Path, int] | None = None,
    labels: Mapping[Path, str] | None = None,
    choices: Mapping[str, Choice] | None = None,
) -> None:
    """Add `configs` to the list of runs of the study `name` in `out`. Earlier runs stay on it.

    `last_epochs` is how many final epochs a score averages. `wave_sizes` is for each run's
    wave, and a size that is already stored is kept. `labels` replace those that are stored.
    `choices` say what `auto` gave each task, and must agree with those that are stored.
    """
    file = out / f"{name}{MANIFEST_SUFFIX}"
    try:
        out.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(out / ".sweep.lock"):  # Every shard writes it.
            before = manifest_of(out, name)
            planned = before.epochs | {Path(config["out"]): config["epochs"] for config in configs}
            record: dict[str, Any] = {"format_version": _FORMAT_VERSION, "last_epochs": last_epochs}
            record |= {"last_epochs_given": last_epochs > 0, "runs": _by_name(planned, out)}
            record |= {"widths": _by_name({**(wave_sizes or {}), **before.wave_sizes}, out)}
            named = {**(labels or {}), **before.labels, **(labels or {})}
            record |= {"labels": _by_name({run: named[run] for run in named if named[run]}, out)}
            chosen = _joined(before.choices, choices or {}, file)
            record["auto"] = {task: choice._asdict() for task, choice in chosen.items()}
            replace_file(file, f"{json.dumps(record, indent=2)}\n".encode())
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from error


def manifest_of(out: Path, name: str) -> Manifest:
    """Return what earlier commands planned for the study `name` in `out`, which may be nothing."""
    file = out / f"{name}{MANIFEST_SUFFIX}"
    return read_manifest(file) if file.is_file() else Manifest(0, {}, {}, {}, {})


def read_manifest(file: Path) -> Manifest:
    """Return the sweep's list of runs in `file`, or raise `UsageError` if it is damaged."""
    try:
        record = current_manifest(json.loads(file.read_bytes()))
        version, last_epochs = record["format_version"], int(record["last_epochs"])
        epochs, wave_sizes = (
            {_beside(file, name): int(number) for name, number in numbers.items()}
            for numbers in (record["runs"], record["widths"])
        )
        labels = {_beside(file, run): str(name) for run, name in record["labels"].items()}
        choices = {task: _choice(**one) for task, one in record["auto"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError) as error:
        raise UsageError(
            f"{file} is not a sweep's list of runs: {error!r}. "
            "Delete it, and the sweep's command writes it anew"
        ) from error
    require_known_format(version, file)
    return Manifest(max(last_epochs, 0), epochs, wave_sizes, labels, choices)


@functools.cache
def name_under(out: Path, run: Path) -> str:
    """Return the name by which the files of the sweep in `out` list the folder `run`."""
    return run.relative_to(out).as_posix()


def _choice(backend: str, sizes: str, reason: str = "") -> Choice:
    if backend not in BACKENDS or sizes not in ("cpu", "gpu"):
        raise ValueError(f"auto cannot mean {backend} with {sizes} sizes")
    return Choice(backend, sizes, str(reason))


def _joined(stored: dict[str, Choice], new: Mapping[str, Choice], file: Path) -> dict[str, Choice]:
    """Shards that start together on unlike machines may choose differently. The first one rules."""
    for task in stored.keys() & new.keys():
        if (stored[task].backend, stored[task].sizes) != (new[task].backend, new[task].sizes):
            raise UsageError(
                f"another job has just chosen {stored[task].backend} with {stored[task].sizes} "
                f"sizes for {task} in {file}. Repeat this command, and it will follow that choice"
            )
    return {**new, **stored}


@functools.cache  # A search reads its list again in every round.
def _beside(file: Path, name: str) -> Path:
    if Path(name).is_absolute():
        raise ValueError(f"{name} lies outside the sweep")
    return file.parent / name


def _by_name(values: Mapping[Path, Any], out: Path) -> dict[str, Any]:
    return {name_under(out, path): value for path, value in values.items()}
