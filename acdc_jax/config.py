"""Every setting of a run, resolved and checked before anything is compiled or written."""

import copy
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs import cuda, registry
from acdc_envs.devices import Device, local_device
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.physics import resolve_backend
from acdc_envs.settings import Setting, settings_of
from acdc_envs.task import Task
from acdc_jax.agents import AGENTS
from acdc_jax.backend_choice import BackendChoice, choose_backend
from acdc_jax.console import say
from acdc_jax.loop import Trainer
from acdc_jax.methods import TRAINERS, method_classes, method_in_words, method_names
from acdc_jax.naming import ROLES, method_name
from acdc_jax.presets import PRESETS
from acdc_jax.replay import STRATEGIES
from acdc_jax.run_settings import HOST_ONLY, RunSettings, built_in_settings, settings_of_run
from acdc_jax.starting_values import starting_values
from acdc_jax.teachers import TEACHERS

_NAMES = (*ROLES, "preset", "backend")


def usable_settings(given: Mapping[str, Any]) -> frozenset[str]:
    """The settings that can affect a run with the task and the method that `given` names."""
    return frozenset(_settings_for(_resolve_names(given, local_device()))[1])


def with_younger_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """A config.json, and the default of each built-in setting that is younger than its run."""
    named: dict[str, Any] = {
        "task": registry.TASKS, "agent": AGENTS, "replay": STRATEGIES, "teacher": TEACHERS,
    }  # fmt: skip
    stored = {"teacher": "default", **stored}
    classes = [known[stored[key]] for key, known in named.items() if stored[key] in known]
    schedule = max(TRAINERS, key=lambda cls: len(settings_of(cls).keys() & stored))
    settings = {key: one for cls in (schedule, *classes) for key, one in settings_of(cls).items()}
    return {key: setting.default for key, setting in settings.items()} | stored


class Config(Mapping[str, Any]):
    """A run's settings by name: `Config("fetch_push", preset="smoke", actor_lr=3e-4)`.

    A value comes from the arguments, else from the preset, else from its component's default.
    Anything unknown or impossible raises `UsageError`. The run is sized for this machine, unless
    the keyword `device` gives another `Device` to plan for.
    """

    def __init__(self, task: str, **settings: Any) -> None:
        device = settings.pop("device", None)
        if not isinstance(device, Device | None):
            raise UsageError(
                "device is no setting: JAX_PLATFORMS and CUDA_VISIBLE_DEVICES choose it"
            )
        self.device = device or local_device()
        self._request = {fold(key): value for key, value in settings.items()} | {"task": task}
        names = _resolve_names(self._request, self.device)
        self._components = _parts_for(names)
        self._known, usable = _settings_for(names)
        given = registry.implied_settings(str(task)) | self._request
        given = {key: _parse(key, value, usable, names) for key, value in given.items()}

        self.backend_is_auto = fold(given.get("backend", "auto")) == "auto"
        backend, options, self.backend_reason = self._choose_backend(given | names)
        given |= names | {"backend": backend}
        start = starting_values(given, (*self._components.values(),), self.device)
        self._values = start.values | dict.fromkeys(options, True) | given
        self._changed = {k: value for k, value in given.items() if start.is_changed_by(k, value)}
        ours = settings_of(RunSettings)
        self.host_only = tuple(key for key in HOST_ONLY if self._known[key] == ours[key])
        self.given = {key: value for key, value in given.items() if key not in self.host_only}
        self._check()

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{key}={value!r}' for key, value in self._changed.items())})"

    @property
    def defaults(self) -> dict[str, Any]:
        """Each setting's own default, before any preset."""
        return {key: known.default for key, known in self._known.items()}

    def continuing(self, stored: Mapping[str, Any]) -> "Config":
        """The values of a run that the same request began, whatever its preset says today.

        A setting that is younger than the run takes its own default, which is the old behaviour.
        """
        if {"teacher": "default", **stored.get("given", {})} != self.given:
            return self
        continued = copy.copy(self)
        began = {**self.defaults, **stored}
        # Never the stored names: one of them could make us import a stranger's module.
        kept = [key for key in self if key not in (*self.host_only, *_NAMES)]
        try:
            continued._values = self._values | {k: self._known[k].parse(began[k]) for k in kept}
            continued._check()
        except UsageError as error:
            raise UsageError(f"in {self.folder / 'config.json'}: {error}") from error
        return continued

    def moved_to(self, folder: Path) -> "Config":
        moved = copy.copy(self)
        moved._values = self._values | {"out": str(folder)}
        return moved

    def on_backend(self, name: str) -> "Config":
        """Return the same request on the backend `name`, with that backend's sizes and folder."""
        return Config(device=self.device, **self._request | {"backend": name})

    def require_device(self) -> None:
        """Say loudly if a card is going unused, or refuse the CPU if `require_gpu` is set."""
        if self.device.platform == "gpu":
            return
        cause = cuda.unused_card()
        if self["require_gpu"]:
            advice = cause or 'Check nvidia-smi, and the "cuda" extra.'
            raise UsageError(f"require_gpu is set, and JAX found no GPU. {advice}")
        if cause:
            say(f"\nWARNING: THIS RUN USES THE CPU. {cause}\n")

    def make_task(self) -> Task:
        settings = self._of(registry.task_class(self["task"]))
        return registry.make(self["task"], self["backend"], **settings)

    def trainer(self) -> Trainer:
        task = self.make_task()
        parts = {role: cls(task=task, **self._of(cls)) for role, cls in self._components.items()}
        return TRAINERS[self._components["schedule"]](**parts, seed=self["seed"])

    @property
    def group(self) -> str:
        """A file name shared by the runs that differ from this one only in seed."""
        name = method_name(self)
        ignored = (*_NAMES, *self.host_only, "seed")
        if extra := {key: value for key, value in self._changed.items() if key not in ignored}:
            name += "-" + hashlib.sha256(json.dumps(extra, sort_keys=True).encode()).hexdigest()[:8]
        return name

    @property
    def folder(self) -> Path:
        name = self["out"] or f"runs/{self.group}-seed{self['seed']}"
        return Path(os.path.expanduser(name))  # noqa: PTH111, which raises on an unknown user.

    def _choose_backend(self, given: Mapping[str, Any]) -> BackendChoice:
        """`given` names the backend that a wide run would get."""
        if not self.backend_is_auto or self.device.platform != "gpu":
            return BackendChoice(given["backend"])
        start = starting_values(given, (*self._components.values(),), self.device)
        values = {**start.values, **given}
        width = min(values["num_envs"], values.get("episodes_per_epoch", values["num_envs"]))
        return choose_backend(registry.task_class(given["task"]), width, self.device)

    def _check(self) -> None:
        for part in self.trainer()[:-1]:
            part.check()

    def _of(self, cls: type) -> dict[str, Any]:
        declared = settings_of(cls)
        return {key: self._values[key] for key in declared if self._known[key] == declared[key]}


def _parts_for(names: Mapping[str, str]) -> dict[str, Any]:
    return method_classes(registry.make(names["task"], names["backend"]), names)


def _settings_for(names: Mapping[str, str]) -> tuple[dict[str, Setting], dict[str, Setting]]:
    """All of a run's settings, and those that can affect it."""
    classes = registry.task_class(names["task"]), *_parts_for(names).values()
    known = settings_of_run(*classes)
    ignored = frozenset().union(*(cls.ignores for cls in classes))
    return known, {key: known[key] for key in known if key not in ignored}


def _resolve_names(given: Mapping[str, Any], device: Device) -> dict[str, str]:
    run = settings_of(RunSettings)
    names = {key: run[key].parse(given.get(key, run[key].default)) for key in _NAMES}
    task = registry.make(names["task"], names["backend"])
    return {
        "task": registry.task_name(names["task"]),
        **method_names(task, {key: name for key, name in names.items() if key in given}),
        "preset": choose("preset", names["preset"], PRESETS),
        "backend": resolve_backend(names["backend"], device=device),
    }


def _parse(key: str, value: Any, known: dict[str, Setting], names: dict[str, str]) -> Any:
    if key not in known and key in built_in_settings():
        run = f"{names['task']} with {method_in_words(names)}"
        raise UsageError(f"{key} has no effect on {run}; leave it out")
    if key == "wandb" and isinstance(value, bool):
        value = "on" if value else "off"
    return known[choose("setting", key, known)].parse(value)
