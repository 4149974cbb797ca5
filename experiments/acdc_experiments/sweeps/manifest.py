"""The list of a study's runs, by which a report knows what is missing."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock

from acdc_envs.errors import UsageError
from acdc_jax.files import replace_file
from acdc_jax.run_folder import FORMAT_VERSION, require_known_format

_SUFFIX = ".sweep.json"


class Manifest(NamedTuple):
    last_epochs: int
    epochs: dict[Path, int]  # That each run folder is meant to reach.
    widths: dict[Path, int]  # Of the wave that each was first planned in.


def write_manifest(
    out: Path,
    name: str,
    configs: Iterable[Mapping[str, Any]],
    last_epochs: int,
    widths: Mapping[Path, int] | None = None,
) -> None:
    """Runs that an earlier command planned stay on the list."""
    file = out / f"{name}{_SUFFIX}"
    try:
        out.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(out / ".sweep.lock"):  # Every shard writes it.
            before = _read(file) if file.exists() else Manifest(last_epochs, {}, {})
            planned = before.epochs | {Path(config["out"]): config["epochs"] for config in configs}
            record: dict[str, Any] = {"format_version": FORMAT_VERSION, "last_epochs": last_epochs}
            record |= {"runs": _by_name(planned, out)}
            record |= {"widths": _by_name({**(widths or {}), **before.widths}, out)}
            replace_file(file, f"{json.dumps(record, indent=2)}\n".encode())
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from error


def planned_widths(out: Path, name: str) -> dict[Path, int]:
    file = out / f"{name}{_SUFFIX}"
    return _read(file).widths if file.is_file() else {}


def read_manifests(folder: Path) -> list[Manifest]:
    return [_read(file) for file in sorted(folder.rglob(f"*{_SUFFIX}"))]


def _by_name(numbers: Mapping[Path, int], out: Path) -> dict[str, int]:
    return {path.relative_to(out).as_posix(): number for path, number in numbers.items()}


def _read(file: Path) -> Manifest:
    try:
        record = json.loads(file.read_bytes())
        version, last_epochs = record["format_version"], int(record["last_epochs"])
        epochs, widths = (
            {file.parent / name: int(number) for name, number in numbers.items()}
            for numbers in (record["runs"], record.get("widths", {}))
        )
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{file} is not a sweep's list of runs: {error!r}") from error
    require_known_format(version, file)
    return Manifest(last_epochs, epochs, widths)
