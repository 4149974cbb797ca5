"""Every setting of a run, resolved and checked before anything is compiled or written."""

import functools
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError
from acdc_envs.machine import cuda
from acdc_envs.machine.devices import Device, local_device
from acdc_envs.plugins.locations import explain
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_jax.config.backend_choice import Choice
from acdc_jax.config.code import code_of
from acdc_jax.config.naming import folder_group
from acdc_jax.config.parts import build_agent
from acdc_jax.config.resolution import Resolved, host_only, resolve, restore
from acdc_jax.host.console import say
from acdc_jax.loop import Trainer, trainer_of


class Config(Mapping[str, Any], Resolved):
    """A run's settings by name: `Config("fetch_push", preset="smoke", actor_lr=3e-4)`.

    A value comes from the arguments, else from a class of your own, else from the preset, else from
    its declaration, and `sources` says which. Anything unknown or impossible raises `UsageError`.
    The run is sized for this machine, unless the keyword `device` gives another to plan for.

    The task, agent, networks, replay strategy and teacher may each be a name or a class. The task
    may also be a function that returns a Gymnasium goal environment.
    """

    def __init__(self, task: str | Callable[..., Any], **settings: Any) -> None:
        device = settings.pop("device", None)
        if not isinstance(device, Device | None):
            raise UsageError(
                "device is no setting: JAX_PLATFORMS and CUDA_VISIBLE_DEVICES choose it"
            )
        vars(self).update(vars(resolve({"task": task, **settings}, device or local_device())))
        self._checked()

    @classmethod
    def from_stored(
        cls, stored: Mapping[str, Any], given: Mapping[str, Any], device: Device | None = None
    ) -> "Config":
        """Return the request `given` with the values of the run that wrote `stored`, a config.json.

        A setting that `stored` lacks takes its declared default. The host's own are the request's.
        """
        return cls._of(restore(stored, given, device or local_device()))._checked()

    def __getitem__(self, name: str) -> Any:
        return self.settings[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.settings)

    def __len__(self) -> int:
        return len(self.settings)

    def __repr__(self) -> str:
        return f"Config({', '.join(f'{key}={value!r}' for key, value in self.given.items())})"

    @property
    def defaults(self) -> dict[str, Any]:
        """Each setting's own default, before any preset, by name."""
        return {key: known.default for key, known in self.parts.settings.items()}

    @property
    def host_only(self) -> tuple[str, ...]:
        """The settings that may change between one command and the next that resumes it."""
        return host_only(self.parts)

    @property
    def sizes(self) -> str:
        """Which set of sizes the run has: `cpu` or `gpu`."""
        return self["sizes"]

    @property
    def backend_is_auto(self) -> bool:
        """Whether the user left the backend to `auto`."""
        return "backend" not in self.given

    @property
    def sizes_are_auto(self) -> bool:
        """Whether the user left the sizes to `auto`."""
        return "sizes" not in self.given

    @property
    def asked(self) -> dict[str, Any]:
        """What the user gave that says which run this is: all but the host's settings."""
        return {key: value for key, value in self.given.items() if key not in self.host_only}

    @property
    def code(self) -> dict[str, str]:
        """By role, the fingerprint of each part that is not built in, as it now stands."""
        return code_of(self.parts.classes)

    def moved_to(self, folder: Path) -> "Config":
        """Return the same settings with `folder` as the run folder."""
        return self._of(self, settings=self.settings | {"out": str(folder)})

    def choosing(self, choice: Choice) -> "Config":
        """Return the same request, with `choice` for whatever it leaves to `auto`."""
        if choice.backend == self["backend"] and choice.sizes in ("auto", self.sizes):
            # A sweep asks thousands of times.
            return self._of(self, backend_reason=self.backend_reason and choice.reason)
        return self._of(resolve(self.given, self.device, choice))._checked()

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
        """Return the run's task, on its backend and with its settings."""
        return self._trainer.schedule.task

    def trainer(self) -> Trainer:
        """Return the run's task and parts, as the pytree whose epochs are compiled."""
        return self._trainer

    @property
    def group(self) -> str:
        """A file name shared by the runs that differ from this one only in seed."""
        return folder_group(self, self.asked, self.code)

    @property
    def folder(self) -> Path:
        """The run folder: `out`, or else one under `runs/` that is named for what was given."""
        name = self["out"] or f"runs/{self.group}-seed{self['seed']}"
        return Path(os.path.expanduser(name))  # noqa: PTH111, which raises on an unknown user.

    @classmethod
    def _of(cls, resolved: Resolved, **changes: Any) -> "Config":
        """The `changes` must be such as the trainer does not read, since a copy shares it."""
        config = cls.__new__(cls)
        vars(config).update(vars(resolved) | changes)
        return config

    def _checked(self) -> "Config":
        for part in self._trainer[:-1]:
            try:
                part.check()
            except UsageError:
                raise
            except Exception as error:  # A check may call a user's task, or be a user's own.
                raise UsageError(explain(error)) from error
        return self

    @functools.cached_property
    def _trainer(self) -> Trainer:
        classes, values_of = self.parts.classes, self._values_of
        task = registry.make(self["task"], self["backend"], **values_of(classes["task"]))
        roles = classes.keys() & {"schedule", "replay", "teacher"}
        parts = {role: classes[role](task=task, **values_of(classes[role])) for role in roles}
        return trainer_of(**parts, agent=build_agent(task, classes, values_of), seed=self["seed"])

    def _values_of(self, cls: type) -> dict[str, Any]:
        return {key: self[key] for key in settings_of(cls)}
