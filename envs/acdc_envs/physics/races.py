"""The physics that won each race on a card. `acdc gpu-check` stores them, and `auto` reads them."""

import functools
import importlib.util
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import platformdirs

from acdc_envs.devices import Device
from acdc_envs.errors import UsageError

# The boolean settings that a race may switch on, for each backend that may win.
OPTIONS = {
    "native": (),
    "mjx": ("loops_in_graphs", "triton_products"),
    "warp": (),
}


class Winner(NamedTuple):
    """The fastest backend with `width` episodes at once, and the settings that it switched on."""

    backend: str
    options: tuple[str, ...]
    width: int


class _Race(NamedTuple):
    family: str
    lineage: tuple[str, ...]  # The task's class, and then its base classes.
    winners: tuple[Winner, ...]


def winner(device: Device, task_class: type, width: int) -> Winner | None:
    """Return the stored winner for `task_class` on `device`, at the raced width nearest to `width`.

    Nearness is measured on a log scale.

    A task that was not raced takes the winners of the raced task in its `family` that shares the
    most base classes with it. The result is None if the card has no such race, or if the winning
    backend is not installed.
    """
    if device.platform != "gpu":
        return None
    lineage, family = _lineage(task_class), getattr(task_class, "family", "")
    related = [
        race
        for race in _read(winners_file(device))
        if race.lineage[0] in lineage or (family and race.family == family)
    ]
    if not related:
        return None
    race = max(related, key=lambda r: (len({*r.lineage} & {*lineage}), -len(r.lineage)))
    nearest = min(race.winners, key=lambda won: abs(math.log(won.width / max(width, 1))))
    return None if nearest.backend == "warp" and not has_warp() else nearest


def store(device: Device, task_class: type, winners: Iterable[Winner]) -> Path:
    """Replace the stored `winners` of `task_class` on `device`, and return the file's path."""
    import filelock

    file, lineage = winners_file(device), _lineage(task_class)
    new = _Race(getattr(task_class, "family", ""), lineage, tuple(winners))
    file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(file.with_suffix(".lock")):
        races = [race for race in _read(file) if race.lineage[0] != lineage[0]] + [new]
        entries = [r._asdict() | {"winners": [w._asdict() for w in r.winners]} for r in races]
        with file.with_suffix(".draft").open("w", encoding="utf-8") as draft:
            json.dump({"card": device.name, "races": entries}, draft, indent=2)
            draft.flush()
            os.fsync(draft.fileno())
        file.with_suffix(".draft").replace(file)
    return file


def winners_file(device: Device) -> Path:
    """Return the path of the file of winners on `device`, in the user's data folder."""
    name = re.sub(r"\W+", "-", device.name.lower()).strip("-")
    return Path(platformdirs.user_data_dir("acdc-jax"), "races", f"{name}.json")


@functools.cache
def has_warp() -> bool:
    """Return whether the optional Warp package is installed."""
    return importlib.util.find_spec("warp") is not None


def _lineage(task_class: type) -> tuple[str, ...]:
    return tuple(f"{cls.__module__}:{cls.__qualname__}" for cls in task_class.__mro__)


def _read(file: Path) -> tuple[_Race, ...]:
    try:
        status = file.stat()
        return _parse(file, (status.st_ino, status.st_mtime_ns, status.st_size))
    except (FileNotFoundError, NotADirectoryError):
        return ()
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(
            f"cannot read the race winners in {file} ({type(error).__name__}: {error}). "
            "Delete that file; `acdc gpu-check race` makes it again."
        ) from error


@functools.lru_cache(maxsize=16)
def _parse(file: Path, _version: tuple[int, ...]) -> tuple[_Race, ...]:
    """Cached for each version of the file, because a sweep asks once for every run."""
    races = []
    for entry in json.loads(file.read_bytes())["races"]:
        winners = [Winner(w["backend"], tuple(w["options"]), w["width"]) for w in entry["winners"]]
        for won in winners:
            if won.width < 1 or not {*won.options} <= {*OPTIONS[won.backend]}:
                raise ValueError(f"{won} is not possible")
        if not winners or not entry["lineage"]:
            raise ValueError("a race lacks its task or its winners")
        races.append(_Race(entry["family"], tuple(map(str, entry["lineage"])), tuple(winners)))
    return tuple(races)
