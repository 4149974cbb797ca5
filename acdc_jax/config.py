"""Every setting of a run, resolved and checked before anything is compiled or written."""

import copy
import dataclasses
import functools
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from acdc_envs import cuda, registry
from acdc_envs.devices import Device, local_device
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.physics import BACKEND_NAMES, resolve_backend
from acdc_envs.settings import Setting, setting, settings_of
from acdc_envs.task import Task
from acdc_jax.agents import AGENTS
from acdc_jax.backend_choice import BackendChoice, choose_backend
from acdc_jax.component import Component
from acdc_jax.console import say
from acdc_jax.loop import Trainer
from acdc_jax.methods import PARTS, TRAINERS, method_classes, method_in_words, method_names
from acdc_jax.naming import ROLES, method_name
from acdc_jax.presets import PRESETS, gpu_sizes
from acdc_jax.replay import STRATEGIES
from acdc_jax.teachers import TEACHERS


@dataclasses.dataclass
class RunSettings:
    """What the host needs, and the names that select everything else."""

    task: str = setting("", "a task's name, a Gymnasium id or module:Name")
    agent: str = setting("ddpg", f"the learner: {', '.join(AGENTS)}")
    replay: str = setting("acdc", f"the replay strategy: {', '.join(STRATEGIES)} or module:Name")
    teacher: str = setting(
        "default", f"who chooses the training tasks: {', '.join(TEACHERS)} or module:Name"
    )
    preset: str = setting("fast", f"the settings to start from: {', '.join(PRESETS)}")
    backend: str = setting("auto", "the physics: auto, native, mjx or warp")
    seed: int = setting(0, "seed of every random choice", at_least=0, below=2**31)
    epochs: int = setting(100, "epochs to train for; a larger number extends a run", at_least=1)
    out: str = setting("", "the run folder; by default one under runs/ named for the settings")
    require_gpu: bool = setting(False, "refuse to train if JAX finds no GPU")
    wandb: Literal["off", "on", "online", "offline"] = setting(
        "off", "log to Weights & Biases; on follows wandb's own configuration"
    )
    wandb_project: str = setting("acdc-jax", "the Weights & Biases project")
    keep: Literal["checkpoint", "policy"] = setting(
        "checkpoint", "what a finished run keeps: one full checkpoint, or its policy alone"
    )


# These may change between one command and the next that resumes it.
HOST_ONLY = ("epochs", "keep", "out", "require_gpu", "wandb", "wandb_project")
# Users' classes may have had these names first. Theirs then win, and ours stay at their defaults.
_YIELDING = ("keep", "fused_solver", "loops_in_graphs", "triton_products")
_NAMES = (*ROLES, "preset", "backend")
_PACKAGES = ("acdc_envs.", "acdc_jax.")
# Flags and keys of config.json that are not settings.
_RESERVED = (
    "backend_reason", "config", "help", "json", "device", "format_version", "given", "model_hash",
    "physics_precision", "run_id", "substitute_shape", "versions",
)  # fmt: skip


def built_in_settings() -> dict[str, Setting]:
    classes: list[type] = [RunSettings, *registry.TASKS.values(), *PARTS]
    return {key: setting for cls in classes for key, setting in settings_of(cls).items()}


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
        given = self._request = {fold(key): value for key, value in settings.items()} | {
            "task": task
        }
        names = _resolve_names(given, self.device)
        self._components = _parts_for(names)
        known, usable = _settings_for(names)
        self._known = known
        given = registry.implied_settings(str(task)) | given
        given = {key: _parse(key, value, usable, names) for key, value in given.items()}

        self.backend_is_auto = (
            choose("backend", given.get("backend", "auto"), BACKEND_NAMES) == "auto"
        )
        choice = self._choose_backend(given | names)
        self.backend_reason = choice.reason
        given |= names | {"backend": choice.backend}
        start, overruled = self._starting_values(given)
        self._values = start | dict.fromkeys(choice.options, True) | given
        ours = settings_of(RunSettings)
        self.host_only = tuple(key for key in HOST_ONLY if known[key] == ours[key])
        self.given = {key: value for key, value in given.items() if key not in self.host_only}
        # A value that differs from the preset's has always been part of the folder's name.
        self._changed = {
            key: value
            for key, value in given.items()
            if {start[key], overruled.get(key, value)} != {value}
        }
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
        values = {**self._starting_values(given)[0], **given}
        width = min(values["num_envs"], values.get("episodes_per_epoch", values["num_envs"]))
        return choose_backend(registry.task_class(given["task"]), width, self.device)

    def _starting_values(self, given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        own = settings_of(registry.task_class(given["task"])).keys() & given.keys()
        task = registry.make(given["task"], given["backend"], **{key: given[key] for key in own})
        preset = PRESETS[given["preset"]](task, given["agent"])
        if self.device.platform == "gpu":
            preset = preset | gpu_sizes(
                given["preset"], task, given["agent"], given.get("buffer_size")
            )
        return _starting_values(task, (*self._components.values(),), (*preset.items(),))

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
    known = _distinct_settings(RunSettings, *classes)
    ignored = frozenset().union(*(cls.ignores for cls in classes))
    return known, {key: known[key] for key in known if key not in ignored}


@functools.cache
def _starting_values(
    task: Task, components: tuple, preset: tuple
) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a run has unless it is told otherwise, and the preset's values that a plugin overrules.

    A sweep asks this thousands of times.
    """
    known = _distinct_settings(RunSettings, type(task), *components)
    values = {key: setting.default for key, setting in known.items()}
    for component in components:
        values |= component.defaults(task)
    built_in = built_in_settings()
    named = {choose("setting in a preset", key, built_in): value for key, value in preset}
    own = frozenset().union(*(_own_defaults(cls, task) for cls in (type(task), *components)))
    values |= {key: known[key].parse(named[key]) for key in (named.keys() & known) - own}
    return values, {key: named[key] for key in named.keys() & own}


def _own_defaults(cls: type, task: Task) -> set[str]:
    """The settings whose defaults a user's class chose, by declaring them or in `defaults`."""
    ours: Any = next(base for base in cls.__mro__ if base.__module__.startswith(_PACKAGES))
    inherited = settings_of(ours)
    own = {key for key, declared in settings_of(cls).items() if inherited.get(key) != declared}
    if issubclass(cls, Component):
        own |= {key for key, _ in cls.defaults(task).items() - ours.defaults(task).items()}
    return own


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


@functools.cache
def _distinct_settings(*classes: type) -> dict[str, Setting]:
    """The settings of one run's parts, which share one set of names."""
    owners, known = dict.fromkeys(_RESERVED, "acdc"), {}
    for cls in classes:
        for key, declared in settings_of(cls).items():
            if key != fold(key):
                raise UsageError(f"{cls.__name__}'s setting {key} must be named in lower case")
            if key in owners and key in _YIELDING:
                if declared == built_in_settings()[key]:
                    continue
            elif key in owners:
                raise UsageError(f"{cls.__name__} and {owners[key]} both use {key}: rename yours")
            owners[key], known[key] = cls.__name__, declared
    return known


def _parse(key: str, value: Any, known: dict[str, Setting], names: dict[str, str]) -> Any:
    if key not in known and key in built_in_settings():
        run = f"{names['task']} with {method_in_words(names)}"
        raise UsageError(f"{key} has no effect on {run}; leave it out")
    if key == "wandb" and isinstance(value, bool):
        value = "on" if value else "off"
    return known[choose("setting", key, known)].parse(value)
