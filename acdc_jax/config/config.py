"""Every setting of a run, resolved and checked before anything is compiled or written."""

import copy
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.machine import cuda
from acdc_envs.machine.devices import Device, local_device
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.config.backend_choice import Choice, choose_backend, choose_sizes
from acdc_jax.config.declared import HOST_ONLY, RunSettings, built_in_settings
from acdc_jax.config.layers import Start, starting_values
from acdc_jax.config.methods import PLUGGABLE, method_in_words, name_of
from acdc_jax.config.naming import GPU_MARK, digest, method_name
from acdc_jax.config.parts import NAMES, Parts, build_agent
from acdc_jax.host.console import say
from acdc_jax.loop import EpisodeTrainer, StepTrainer, Trainer

GIVEN, STORED, _BY_AUTO = "given", "the run that this resumes", "auto, for this machine"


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
        request = {key: name_of(key, value) for key, value in request.items()}
        self.parts = parts = Parts.named_in(request, self.device)
        asked = registry.implied_settings(str(request["task"])) | request
        self._known = parts.settings
        self._asked = {key: _parse(key, value, parts) for key, value in asked.items()}
        self._asked |= {role: name for role, name in parts.networks.items() if role in asked}
        self.backend_is_auto = fold(self._asked.get("backend", "auto")) == "auto"
        self.sizes_are_auto = self._own_in(self._asked, "sizes") == "auto"
        self.host_only = tuple(filter(self._is_ours, HOST_ONLY))
        self.host_only += ("env_processes",) * issubclass(self.parts.classes["task"], GymTask)
        self._resolve(self._choose())
        given = {key: parts.names.get(key, value) for key, value in self._asked.items()}
        are_auto = {"backend": self.backend_is_auto, "sizes": self.sizes_are_auto}
        self.given = {key: value for key, value in given.items() if not are_auto.get(key)}

    @classmethod
    def from_stored(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any], device: Device | None = None
    ) -> "Config":
        """Return the request `given` with the values of the run that wrote `stored`, a config.json.

        A setting that `stored` lacks takes its declared default. The host's own are the request's.
        """
        asked = cls(device=device, **given)
        # A stored name of a user's class could make us import a stranger's module.
        ours = {k: stored[k] for k, (_, known) in PLUGGABLE.items() if stored.get(k) in [*known]}
        names = ours | {k: stored[k] for k in ("preset", "backend") if k in stored}
        config = cls(device=device, **names | dict(given))
        began = config.defaults | dict(stored)
        free = {*NAMES, *config.parts.networks, *config.host_only} - ({"epochs"} - given.keys())
        kept = {key: config._known[key].parse(began[key]) for key in config if key not in free}
        config._values |= kept
        config.sources |= dict.fromkeys(kept.keys() - given.keys(), STORED)
        config.given, config.sizes = asked.given, config.own("sizes")
        config.backend_is_auto, config.backend_reason = asked.backend_is_auto, ""
        config._check()
        return config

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
        return self._own_in(self, name)

    def wrote(self, stored: Mapping[str, Any]) -> bool:
        """Say whether `stored`, a config.json, came from a request for just these settings."""
        return {"teacher": "default", **stored.get("given", {})} == self.old_given

    def differs_from(self, stored: Mapping[str, Any]) -> bool:
        """Say whether `stored`, a config.json, has another value for any setting that it fixes."""
        began = {**self.defaults, **stored}
        return any(began[key] != self[key] for key in self if key not in self.host_only)

    def as_long_as(self, stored: Mapping[str, Any]) -> "Config":
        """Return this request with the epochs of the run that it began, which wrote `stored`.

        Those are the preset's for that run's sizes, or the stored ones if a retuning cut them.
        """
        planned, longer = stored.get("epochs"), copy.copy(self)
        if "epochs" not in self._asked and self.wrote(stored) and self.differs_from(stored):
            sizes = stored.get("sizes") if self._is_ours("sizes") else self.sizes
            usual = self._start(self["backend"], str(sizes)).values["epochs"]
            epochs = max(usual, planned) if type(planned) is int else usual
            longer._values = self._values | {"epochs": epochs}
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
        continued.sizes = continued["sizes"] if self._is_ours("sizes") else self.sizes
        differing = [key for key, value in continued.items() if value != self.get(key)]
        continued.sources = self.sources | dict.fromkeys(differing, STORED)
        return continued

    def moved_to(self, folder: Path) -> "Config":
        """Return the same settings with `folder` as the run folder."""
        moved = copy.copy(self)
        moved._values = self._values | {"out": str(folder)}
        return moved

    def choosing(self, choice: Choice) -> "Config":
        """Return the same request, with `choice` for whatever it leaves to `auto`."""
        chosen = copy.copy(self)
        is_same = choice.backend == self["backend"] and choice.sizes in ("auto", self.sizes)
        if is_same:  # A sweep asks thousands of times.
            chosen.backend_reason = self.backend_reason and choice.reason
        else:
            chosen._resolve(choice)
        return chosen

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
        name, ignored = method_name(self), {*NAMES, *self.host_only, "seed"}
        if self.sizes == "gpu":
            name += GPU_MARK
            ignored |= {"sizes"} if self._is_ours("sizes") else set()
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
            other = Config(device=self.device, **self._asked | ours)
            changed.parts, changed._known = other.parts, other._known
            changed._values = {key: self.get(key, value) for key, value in other.items()} | ours
        return changed

    def _is_ours(self, name: str) -> bool:
        return self._known[name] == settings_of(RunSettings)[name]

    def _own_in(self, values: Mapping[str, Any], name: str) -> Any:
        default = settings_of(RunSettings)[name].default
        return values.get(name, default) if self._is_ours(name) else default

    def _choose(self) -> Choice:
        """What `auto` gives this run alone."""
        backend = self.parts.names["backend"]  # Under `auto`, that of a wide run.
        if not self.backend_is_auto or self.device.platform != "gpu":
            return Choice(backend)
        width = (self._start(backend, self._sizes_on(backend)).values | self._asked)["num_envs"]
        return choose_backend(self._task(backend), 1, width, self.device)

    def _sizes_on(self, backend: str, auto: str = "auto") -> str:
        if not self.sizes_are_auto:
            return self._asked["sizes"]
        if self.parts.names["preset"] != "fast":  # The others have one set of sizes.
            return "cpu"
        if auto != "auto":
            return auto
        wide = self._start(backend, "gpu").values | self._asked
        width = min(wide["num_envs"], wide.get("episodes_per_epoch", wide["num_envs"]))
        return choose_sizes(self._task(backend), width, self.device)

    def _resolve(self, choice: Choice) -> None:
        """Give every setting its value, with `choice` for `auto`."""
        backend = choice.backend if self.backend_is_auto else self.parts.names["backend"]
        self.backend_reason = choice.reason
        # `cpu` or `gpu`, even if a user's class took that name.
        self.sizes = self._sizes_on(backend, choice.sizes)
        given = self._asked | self.parts.names | {"backend": backend}
        start = self._start(backend, self.sizes)
        self._values = start.values | self.parts.networks | given
        self._changed = {k: value for k, value in given.items() if start.is_changed_by(k, value)}
        self.old_given = {key: value for key, value in given.items() if key not in self.host_only}
        # For each setting, a phrase that says where its value came from.
        self.sources = dict(start.sources)
        self.sources |= dict.fromkeys(["agent", "replay"], "default for this task and agent")
        self.sources |= dict.fromkeys(self._asked, GIVEN)
        if self.backend_is_auto:
            self.sources["backend"] = _BY_AUTO
        if self.sizes_are_auto and self._is_ours("sizes"):
            self._values["sizes"], self.sources["sizes"] = self.sizes, _BY_AUTO
        self._check()

    def _task(self, backend: str) -> Task:
        own = settings_of(self.parts.classes["task"]).keys() & self._asked.keys()
        return registry.make(self.parts.names["task"], backend, **{k: self._asked[k] for k in own})

    def _start(self, backend: str, sizes: str) -> Start:
        preset, on_gpu = self.parts.names["preset"], sizes == "gpu"
        buffer_size = self._asked.get("buffer_size") if on_gpu else None
        task = self._task(backend)
        return starting_values(task, self.parts.components, preset, on_gpu, buffer_size)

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
