"""Which stored run a request goes on with, and with which settings."""

import collections
import contextlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from acdc_envs.errors import UsageError
from acdc_envs.physics import BACKENDS
from acdc_envs.plugins.loading import without_fingerprint
from acdc_jax.config.backend_choice import Choice
from acdc_jax.config.code import changed_parts
from acdc_jax.config.config import Config
from acdc_jax.config.naming import digest, request_of
from acdc_jax.runs.checkpoint import latest_epoch
from acdc_jax.runs.folder import Damaged, RunFolder, unlike
from acdc_jax.runs.migrations import removed_from

GOING_ON = "--resume-changed-code (resume_changed_code=True in Python)"


class Begun(NamedTuple):
    """A run that has begun: its folder, and the contents of its config.json."""

    folder: Path
    stored: dict[str, Any]

    @property
    def has_saved(self) -> bool:
        """Whether the run has a checkpoint."""
        return latest_epoch(RunFolder(self.folder).checkpoints) > 0


class BegunRuns:
    """The runs with default names in some folders, by what their commands asked for.

    A name alone does not find a run, since it changes with the user's code and with the machine's
    sizes, and formats 1 and 2 had other names. A renamed copy is none of these runs.
    """

    def __init__(self, parents: Iterable[Path], pattern: str = "*-seed*") -> None:
        self._stored: dict[Path, dict[str, Any]] = {}
        self._by_request: dict[str, list[Begun]] = collections.defaultdict(list)
        self._by_values: dict[tuple, dict[tuple, list[Begun]]] = {}
        for folder in sorted(one for parent in parents for one in parent.glob(pattern)):
            with contextlib.suppress(UsageError):  # `Run` explains a fault, if it matters.
                stored = RunFolder(folder).read_config()
                if folder.name.endswith(f"-seed{stored.get('seed')}"):
                    self._stored[folder] = stored
                    self._by_request[_request(stored)].append(Begun(folder, stored))

    def of(self, config: Config) -> list[Begun]:
        """Return the runs of the same request as `config`, with any seed, backend and code."""
        return self._by_request.get(request_of(config, config.asked), [])

    def placed(self, config: Config, parent: Path) -> Config:
        """Return `config` as the run that it has begun in `parent`, or else with a new folder."""
        runs, code = self._alike(config, parent), config.code
        found = [run for run in runs if run.stored.get("code") == code]
        found = found or [run for run in runs if not changed_parts(run.stored, code)]
        if not found and config["resume_changed_code"]:
            found = [run for run in runs if run.has_saved]
            if len(found) > 1:
                folders = ", ".join(str(run.folder) for run in found)
                raise UsageError(f"{folders} differ only in their code. Choose one with --out")
        if found:
            return as_stored(config.moved_to(found[0].folder), found[0].stored)
        group, request = config.group, request_of(config, config.asked)
        there = self._stored.get(parent / f"{group}-seed{config['seed']}")
        # Formats 1 and 2 gave some names to other commands, and a run may have taken on new code.
        if there and (_request(there) != request or changed_parts(there, code)):
            group += f"-{digest([request, code])}"
        return config.moved_to(parent / f"{group}-seed{config['seed']}")

    def why_new(self, config: Config) -> str:
        """Return why the placed `config` begins a run beside one of its command, if it does."""
        runs = [] if config.folder in self._stored else self._alike(config, config.folder.parent)
        if not (trained := [run for run in runs if run.has_saved]):
            return ""
        folder, stored = max(trained, key=lambda run: run.folder.stat().st_mtime)
        return (
            f"This is a new run, since the code of {changed_parts(stored, config.code)} is not "
            f"that of {folder}. To go on with that run instead, give {GOING_ON}."
        )

    def _alike(self, config: Config, parent: Path) -> list[Begun]:
        """The runs of this command, and then those to which others gave just the same values."""
        own = [
            run
            for run in self.of(config)
            if run.stored["seed"] == config["seed"]
            and (config.backend_is_auto or run.stored.get("backend") == config["backend"])
        ]
        own.sort(key=lambda run: run.stored.get("backend") != config["backend"])
        keys = tuple(sorted(config.keys() - {*config.host_only}))
        if keys not in self._by_values:
            index = self._by_values[keys] = collections.defaultdict(list)
            for folder, stored in self._stored.items():
                if not removed_from(stored):
                    index[_values(config.defaults | stored, keys)].append(Begun(folder, stored))
        twins = [run for run in self._by_values[keys][_values(config, keys)] if run not in own]
        return [run for run in own + twins if run.folder.parent == parent]


def as_stored(config: Config, stored: Mapping[str, Any] | None = None) -> Config:
    """Return `config` as the run in its folder has it, if it can be. `Run` explains if not."""
    with contextlib.suppress(UsageError):
        return resumed(config, stored or RunFolder(config.folder).read_config())
    return config


def resumed(config: Config, stored: Mapping[str, Any]) -> Config:
    """Return `config` with the settings of the run that wrote `stored`, a config.json.

    They rule if the same command wrote them. Any other command must come to the same values.
    """
    folder, today = config.folder, _as_chosen_for(config, stored)
    if differences := _differences(today, stored):
        is_same = _request(stored) == request_of(config, config.asked)
        if not is_same or unlike(stored, {key: today[key] for key in ("backend", "seed")}):
            raise UsageError(
                f"{folder} holds a run with other settings: {'; '.join(differences)}. "
                "Choose another --out."
            )
        try:
            today = today.keeping(stored)
        except UsageError as error:
            raise Damaged(f"in {folder / 'config.json'}: {error}") from error
    return today if today.folder == folder else today.moved_to(folder)


def _as_chosen_for(config: Config, stored: Mapping[str, Any]) -> Config:
    """`auto` may choose differently today, and the preset goes by its choice."""
    backend = stored.get("backend") if config.backend_is_auto else config["backend"]
    if backend not in [*BACKENDS] or stored["sizes"] not in ("cpu", "gpu"):
        return config
    choice = Choice.kept(backend, "auto" if "sizes" in config.given else stored["sizes"])
    return config.choosing(choice if config.backend_is_auto else choice._replace(reason=""))


def _differences(config: Config, stored: Mapping[str, Any]) -> list[str]:
    began = {k: without_fingerprint(one) for k, one in {**config.defaults, **stored}.items()}
    fixed = [key for key in config if key not in config.host_only]
    return unlike(began, {key: without_fingerprint(config[key]) for key in fixed})


def _request(stored: Mapping[str, Any]) -> str:
    return request_of(stored, stored["given"])


def _values(settings: Mapping[str, Any], keys: tuple[str, ...]) -> tuple:
    values = (without_fingerprint(settings[key]) for key in keys)
    return tuple(None if isinstance(one, list | dict) else one for one in values)
