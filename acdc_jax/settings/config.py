"""Every setting of a run, resolved and checked before anything is compiled or written."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs import cuda, registry
from acdc_envs.devices import Device, local_device
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.gym.task import GymTask
from acdc_envs.physics import BACKENDS
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_jax.host.console import say
from acdc_jax.loop import EpisodeTrainer, StepTrainer, Trainer
from acdc_jax.settings.backend_choice import BackendChoice, choose_backend
from acdc_jax.settings.declared import HOST_ONLY, RunSettings, built_in_settings
from acdc_jax.settings.layers import Start, starting_values
from acdc_jax.settings.methods import PLUGGABLE, method_in_words, name_of
from acdc_jax.settings.naming import digest, method_name
from acdc_jax.settings.parts import NAMES, Parts, build_agent

GIVEN = "given"


class Config(Mapping[str, Any]):
    """A run's settings by name: `Config("fetch_push", preset="smoke", actor_lr=3e-4)`.

    A value comes from the arguments, else from the preset, else from its component's default.
    Anything unknown or impossible raises `UsageError`. The run is sized for this machine, unless
    the keyword `device` gives another `Device` to plan for. `sources` says, for each setting, where
    its value came from.

    The task, agent, networks, replay strategy and teacher may each be a name or a class. The task
    may also be a function that returns a Gymnasium goal environment.
    """

    def __init__(self, task: str | Callable[..., Any], **settings: Any) -> None:
        device = settings.pop("device", None)
        if not isinstance(device, Device | None):
            raise UsageError(
                "device is no setting: JAX_PLATFORMS and CUDA_VISIBLE_DEVICES choose it"
            )
        self.device = device or local_device()
        request = {fold(key): value for key, value in settings.items()} | {"task": task}
        self._request = {key: name_of(key, value) for key, value in request.items()}
        asked = registry.implied_settings(str(self._request["task"])) | self._request
        given = self._use(Parts.named_in(self._request, self.device), asked)
        self.backend_is_auto = fold(given.get("backend", "auto")) == "auto"
        backend, options, self.backend_reason = self._choose_backend(given | self.parts.names)
        if self._is_on_gpu(given | self.parts.names | {"backend": backend}):
            given = self._use(Parts.named_in(self._request, self.device, on_gpu=True), asked)
        given |= self.parts.names | {"backend": backend}
        start = self._start(given)
        self._values = start.values | self.parts.networks | dict.fromkeys(options, True) | given
        self._changed = {k: value for k, value in given.items() if start.is_changed_by(k, value)}
        # For each setting, a phrase that says where its value came from.
        self.sources = start.sources | dict.fromkeys(options, "this card's race")
        self.sources |= dict.fromkeys(["agent", "replay"], "default for this task and agent")
        self.sources |= dict.fromkeys(asked, GIVEN)
        self.sources |= {"backend": "auto, for this machine"} if self.backend_is_auto else {}
        ours = settings_of(RunSettings)
        self.host_only = tuple(key for key in HOST_ONLY if self._known[key] == ours[key])
        self.host_only += ("env_processes",) * issubclass(self.parts.classes["task"], GymTask)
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
        """Each setting's own default, before any preset, by name."""
        return {key: known.default for key, known in self._known.items()}

    def own(self, name: str) -> Any:
        """Return the run's own setting `name`, or its default if a user's class took that name."""
        ours = settings_of(RunSettings)[name]
        return self[name] if self._known[name] == ours else ours.default

    def wrote(self, stored: Mapping[str, Any]) -> bool:
        """Say whether `stored`, a config.json, came from a request for just these settings."""
        return {"teacher": "default", **stored.get("given", {})} == self.given

    def differs_from(self, stored: Mapping[str, Any]) -> bool:
        """Say whether `stored`, a config.json, has another value for any setting that it fixes."""
        began = {**self.defaults, **stored}
        return any(began[key] != self[key] for key in self if key not in self.host_only)

    def as_long_as(self, stored: Mapping[str, Any]) -> "Config":
        """Return this request with the epochs in `stored`, if a retuned preset now gives fewer."""
        planned, longer = stored.get("epochs"), copy.copy(self)
        is_cut = "epochs" not in self._request and type(planned) is int and planned > self["epochs"]
        if is_cut and self.wrote(stored) and self.differs_from(stored):
            longer._values = self._values | {"epochs": planned}
        return longer

    def continuing(self, stored: Mapping[str, Any]) -> "Config":
        """Return this request with the values in `stored`, a config.json that the same one wrote.

        So a run resumes as it began, whatever its preset says today. A setting that `stored` lacks
        takes its own default. If another request wrote `stored`, this one is returned unchanged.
        """
        if not self.wrote(stored):
            return self
        continued = self.as_long_as(stored)._with_networks_of(stored)
        began, known = {**continued.defaults, **stored}, continued._known
        # Never the stored names: one of them could make us import a stranger's module.
        kept = [k for k in continued if k not in (*self.host_only, *NAMES, *self.parts.networks)]
        try:
            continued._values = continued._values | {k: known[k].parse(began[k]) for k in kept}
            continued._check()
        except UsageError as error:
            raise UsageError(f"in {self.folder / 'config.json'}: {error}") from error
        differing = [key for key, value in continued.items() if value != self.get(key)]
        continued.sources = self.sources | dict.fromkeys(differing, "the run that this resumes")
        return continued

    def moved_to(self, folder: Path) -> "Config":
        """Return the same settings with `folder` as the run folder."""
        moved = copy.copy(self)
        moved._values = self._values | {"out": str(folder)}
        return moved

    def on_backend(self, name: str) -> "Config":
        """Return the same request on the backend `name`, with that backend's sizes and folder."""
        return Config(device=self.device, **self._request | {"backend": name})

    def require_device(self) -> None:
        """Warn if a GPU is going unused, or raise `UsageError` on a CPU if `require_gpu` is set."""
        if self.device.platform == "gpu":
            return
        cause = cuda.unused_card()
        if self["require_gpu"]:
            advice = cause or 'Check nvidia-smi, and the "cuda" extra.'
            raise UsageError(f"require_gpu is set, and JAX found no GPU. {advice}")
        if cause:
            say(f"\nWARNING: THIS RUN USES THE CPU. {cause}\n")

    def make_task(self) -> Task:
        """Build the run's task, on its backend and with its settings."""
        settings = self._of(registry.task_class(self["task"]))
        return registry.make(self["task"], self["backend"], **settings)

    def trainer(self) -> Trainer:
        """Build the run's task and parts, as the pytree whose epochs are compiled."""
        task, classes = self.make_task(), self.parts.classes
        roles = classes.keys() & {"schedule", "replay", "teacher"}
        parts = {role: classes[role](task=task, **self._of(classes[role])) for role in roles}
        loop: Any = EpisodeTrainer if "replay" in parts else StepTrainer
        return loop(**parts, agent=build_agent(task, classes, self._of), seed=self["seed"])

    @property
    def group(self) -> str:
        """A file name shared by the runs that differ from this one only in seed."""
        name = method_name(self)
        ignored = (*NAMES, *self.host_only, "seed")
        if extra := {key: value for key, value in self._changed.items() if key not in ignored}:
            name += f"-{digest(extra)}"
        return name

    @property
    def folder(self) -> Path:
        """The run folder: `out`, or else one under `runs/` that is named for the settings."""
        name = self["out"] or f"runs/{self.group}-seed{self['seed']}"
        return Path(os.path.expanduser(name))  # noqa: PTH111, which raises on an unknown user.

    def _with_networks_of(self, stored: Mapping[str, Any]) -> "Config":
        """A copy with the stored actor and critic, if a preset chose them among ours."""
        began = {role: str(stored.get(role, "mlp")) for role in self.parts.networks}
        ours = {role: name for role, name in began.items() if name in PLUGGABLE[role][1]}
        changed = copy.copy(self)
        if any(self[role] != name for role, name in ours.items()):
            other = Config(device=self.device, **self._request | ours)
            changed.parts, changed._known = other.parts, other._known
            changed._values = {key: self.get(key, value) for key, value in other.items()} | ours
        return changed

    def _use(self, parts: Parts, asked: Mapping[str, Any]) -> dict[str, Any]:
        """Make `parts` the run's, and return the `asked` values as their settings read them."""
        self.parts, self._known = parts, parts.settings
        given = {key: _parse(key, value, parts) for key, value in asked.items()}
        return given | {role: name for role, name in parts.networks.items() if role in given}

    def _task(self, given: Mapping[str, Any]) -> Task:
        own = settings_of(self.parts.classes["task"]).keys() & given.keys()
        return registry.make(given["task"], given["backend"], **{key: given[key] for key in own})

    def _is_on_gpu(self, given: Mapping[str, Any]) -> bool:
        is_ours = self._known["sizes"] == settings_of(RunSettings)["sizes"]
        if (sizes := given.get("sizes", "auto") if is_ours else "auto") != "auto":
            return sizes == "gpu"
        task = self._task(given)
        steps_on_device = BACKENDS[task.backend].on_device or not task.has_goals
        return self.device.platform == "gpu" and steps_on_device

    def _start(self, given: Mapping[str, Any]) -> Start:
        task, on_gpu = self._task(given), self._is_on_gpu(given)
        buffer_size = given.get("buffer_size") if on_gpu else None
        return starting_values(task, self.parts.components, given["preset"], on_gpu, buffer_size)

    def _choose_backend(self, given: Mapping[str, Any]) -> BackendChoice:
        """`given` names the backend that a wide run would get."""
        if not self.backend_is_auto or self.device.platform != "gpu":
            return BackendChoice(given["backend"])
        values = {**self._start(given).values, **given}
        width = min(values["num_envs"], values.get("episodes_per_epoch", values["num_envs"]))
        return choose_backend(registry.task_class(given["task"]), width, self.device)

    def _check(self) -> None:
        for part in self.trainer()[:-1]:
            part.check()

    def _of(self, cls: type) -> dict[str, Any]:
        declared = settings_of(cls)
        return {key: self._values[key] for key in declared if self._known[key] == declared[key]}


def _parse(key: str, value: Any, parts: Parts) -> Any:
    known, names = parts.usable, parts.names
    if key not in known and key in built_in_settings():
        run = f"{names['task']} with {method_in_words(names | parts.networks)}"
        raise UsageError(f"{key} has no effect on {run}; leave it out")
    if key == "wandb" and isinstance(value, bool):
        value = "on" if value else "off"
    return known[choose("setting", key, known)].parse(value)
