"""Where each run of a sweep goes: OUT/BACKEND/GROUP-seedN, on the backend that it began with."""

import collections
import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acdc_envs.errors import UsageError
from acdc_envs.physics import BACKENDS, races
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.placing import BegunRuns
from acdc_jax.runs.run import keeping_backend
from acdc_jax.settings.config import Config
from acdc_jax.settings.naming import method_name

Place = tuple[str, str]  # A backend, and a group's name on it.


def placed(configs: Sequence[Config], out: Path) -> list[Config]:
    """Return each of `configs` with its run folder set, under `out`.

    `auto` may choose differently from one day to the next. So where it chose, a run that has begun
    keeps its backend, and a new seed takes the physics of its group, so that a report pools them.
    """
    begun = _Begun(out, named={_place(c) for c in configs if not c.backend_is_auto})
    settled = (begun.joined_by(config) if config.backend_is_auto else config for config in configs)
    usual = [config.moved_to(_folder(out, _place(config), config["seed"])) for config in settled]
    runs = BegunRuns(folder for backend in BACKENDS for folder in out.glob(f"{backend}/*-seed*"))
    found = [config.moved_to(runs.folder_of(config)) for config in usual]
    return [config.as_long_as(runs.stored.get(config.folder, {})) for config in found]


class _Begun:
    """The runs that `out` holds. What is learnt about a group is kept for its other seeds."""

    def __init__(self, out: Path, named: set[Place]) -> None:
        self._out, self._named = out, named
        self._seeds: dict[Place, set[str]] = collections.defaultdict(set)
        self._places: dict[Place, list[Place]] = {}
        self._options: dict[Place, dict[str, Any]] = {}
        for backend in BACKENDS:
            for file in out.glob(f"{backend}/*-seed*/config.json"):
                group, _, seed = file.parent.name.rpartition("-seed")
                self._seeds[backend, group].add(seed)

    def joined_by(self, config: Config) -> Config:
        if not self._seeds:
            return config
        if (chosen := _place(config)) not in self._places:
            self._places[chosen] = self._places_of(config)
        if not (places := self._places[chosen]):
            return config
        place = next((p for p in places if str(config["seed"]) in self._seeds[p]), places[0])
        kept = keeping_backend(config, place[0])
        # `auto` also switches on the options that won a race.
        options = {k: v for k, v in self._options_of(place).items() if k not in kept.given}
        if any(kept.get(key, value) != value for key, value in options.items()):
            return kept.continuing({**kept, **options, "given": kept.given})
        return kept

    def _places_of(self, config: Config) -> list[Place]:
        """Where this config's group has begun, with today's choice first."""
        method, places = method_name(config), []
        for backend in BACKENDS.keys() - {config["backend"]}:
            if any(there == backend and name.startswith(method) for there, name in self._seeds):
                with contextlib.suppress(UsageError):  # This request cannot run there.
                    places.append(_place(config.on_backend(backend)))
        # Runs for which the study names that backend are another experiment.
        others = sorted(set(places) - self._named)
        return [place for place in [_place(config), *others] if place in self._seeds]

    def _options_of(self, place: Place) -> dict[str, Any]:
        if place not in self._options:
            self._options[place] = {}
            for seed in sorted(self._seeds[place]) if races.OPTIONS[place[0]] else []:
                with contextlib.suppress(UsageError):  # That run will fail alone.
                    stored = RunFolder(_folder(self._out, place, seed)).read_config()
                    names = races.OPTIONS[place[0]]
                    self._options[place] = {name: stored.get(name) is True for name in names}
                    break
        return self._options[place]


def _place(config: Config) -> Place:
    return config["backend"], config.group


def _folder(out: Path, place: Place, seed: int | str) -> Path:
    backend, group = place
    return out / backend / f"{group}-seed{seed}"
