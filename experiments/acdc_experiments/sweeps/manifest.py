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


def write_manifest(
    out: Path, name: str, configs: Iterable[Mapping[str, Any]], last_epochs: int
) -> None:
    """Runs that an earlier command planned stay on the list."""
    file = out / f"{name}{_SUFFIX}"
    try:
        out.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(out / ".sweep.lock"):  # Every shard writes it.
            planned = _read(file).epochs if file.exists() else {}
            planned |= {Path(config["out"]): config["epochs"] for config in configs}
            runs = {path.relative_to(out).as_posix(): count for path, count in planned.items()}
            record = {"format_version": FORMAT_VERSION, "last_epochs": last_epochs, "runs": runs}
            replace_file(file, f"{json.dumps(record, indent=2)}\n".encode())
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from error


def read_manifests(folder: Path) -> list[Manifest]:
    return [_read(file) for file in sorted(folder.rglob(f"*{_SUFFIX}"))]


def _read(file: Path) -> Manifest:
    try:
        record = json.loads(file.read_bytes())
        version, last_epochs = record["format_version"], int(record["last_epochs"])
        epochs = {file.parent / name: int(count) for name, count in record["runs"].items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(f"{file} is not a sweep's list of runs: {error!r}") from error
    require_known_format(version, file)
    return Manifest(last_epochs, epochs)
