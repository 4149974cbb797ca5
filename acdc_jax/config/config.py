"""Every setting of a run, resolved and checked before anything is compiled or written."""

import copy
import math
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.machine import cuda
from acdc_envs.machine.devices import Device, local_device
from acdc_envs.plugins.locations import explain
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.config.backend_choice import Choice, choose_for_run
from acdc_jax.config.code import code_of
from acdc_jax.config.declared import HOST_ONLY, built_in_settings
from acdc_jax.config.layers import Start, starting_values
from acdc_jax.config.methods import PLUGGABLE, method_in_words, name_of
from acdc_jax.config.naming import folder_group
from acdc_jax.config.parts import Parts
from acdc_jax.host.console import say
from acdc_jax.loop import Trainer

GIVEN, _STORED, _BY_AUTO = "given", "the run that this resumes", "auto, for this machine"


class Config(Mapping[str, Any]):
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
        named = {fold(k): name_of(fold(k), one) for k, one in {"task": task, **settings}.items()}
        request = registry.implied_settings(str(named["task"])) | named
        self.device = device or local_device()
        self.parts = Parts.named_in(request, self.device)
        self.given = _parsed(request, self.parts)  # A value of `auto` is left out.
        self.overruled: dict[str, Any] = {}  # Today's values, where a resumed run keeps others.
        self._resolve()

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
        return (*HOST_ONLY, "env_processes") if isinstance(self.parts.task, GymTask) else HOST_ONLY

    @property
    def backend_is_auto(self) -> bool:
        """Whether the user left the backend to `auto`."""
        return "backend" not in self.given

    @property
    def asked(self) -> dict[str, Any]:
        """What the user gave that says which run this is: all but the host's settings."""
        return {key: value for key, value in self.given.items() if key not in self.host_only}

    @property
    def code(self) -> dict[str, str]:
        """By role, the fingerprint of each part that is not built in, as it now stands."""
        return code_of(self.parts.classes)

    def moved_to(self, folder: Path) -> Self:
        """Return the same settings with `folder` as the run folder."""
        moved = copy.copy(self)
        moved.settings = self.settings | {"out": str(folder)}
        return moved

    def choosing(self, choice: Choice) -> Self:
        """Return the same request, with `choice` for whatever it leaves to `auto`."""
        chosen = copy.copy(self)
        if choice.backend == self["backend"] and choice.sizes in ("auto", self["sizes"]):
            chosen.backend_reason = self.backend_reason and choice.reason
        else:  # A sweep asks thousands of times, and seldom for a change.
            chosen._resolve(choice)
        return chosen

    def keeping(self, stored: Mapping[str, Any]) -> Self:
        """Return the same request with the values of the run that wrote `stored`, a config.json.

        A setting that `stored` lacks takes its declared default. The host's own stay as they are.
        """
        # The stored name of a user's class could make us import a stranger's module.
        ours = {k: stored[k] for k, (_, known) in PLUGGABLE.items() if stored.get(k) in [*known]}
        kept = copy.copy(self)
        kept.parts = Parts.named_in(ours | {"backend": self["backend"]} | self.given, self.device)
        hosts = [key for key in self.host_only if key != "epochs" or key in self.given]
        settled = kept.parts.names | {key: self[key] for key in hosts}
        kept.settings = {
            key: settled[key] if key in settled else known.parse(stored.get(key, known.default))
            for key, known in kept.parts.settings.items()
        }
        kept.sources = dict.fromkeys(kept, _STORED) | {key: self.sources[key] for key in hosts}
        kept.sources |= dict.fromkeys(self.given, GIVEN)
        differing = [key for key in kept if self.get(key, kept[key]) != kept[key]]
        kept.overruled = {key: self[key] for key in differing if key != "epochs"}
        kept._build()
        return kept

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

    def _resolve(self, choice: Choice | None = None) -> None:
        """What is left to `auto` follows `choice`, or else what suits this run on its device."""
        parts, fixed = self.parts, self.given
        if parts.names["preset"] != "fast":  # The others have one set of sizes.
            fixed = {"sizes": "cpu"} | fixed
        if choice:
            fixed = {"backend": choice.backend, "sizes": choice.sizes} | fixed
        auto = choose_for_run(parts.task, fixed, lambda one: self._sized(one).values, self.device)
        start, chosen = self._sized(auto.sizes), {"backend": auto.backend, "sizes": auto.sizes}
        self.settings = start.values | parts.names | chosen
        by_task = dict.fromkeys(["agent", "replay"], "default for this task and agent")
        self.sources = start.sources | by_task | dict.fromkeys(chosen, _BY_AUTO)
        self.sources |= dict.fromkeys(self.given, GIVEN)
        self.backend_reason = (choice or auto).reason
        self._build()

    def _sized(self, sizes: str) -> Start:
        """The values with these `sizes`. The buffer must still hold one of a GPU's wide cycles."""
        parts, preset = self.parts, self.parts.names["preset"]
        start = starting_values(parts.task, parts.components, preset, sizes)
        values = start.values | self.given
        if (sizes, preset) == ("gpu", "fast") and "replay" in parts.classes:
            episodes = values["buffer_size"] // parts.task.spec.horizon
            values["num_envs"] = min(values["num_envs"], 2 ** int(math.log2(max(2, episodes))))
        values["epochs"] = max(values["epochs"], values.get("offline_epochs", 0))
        return Start(values | self.given, start.sources)

    def _build(self) -> None:
        self._trainer = self.parts.trainer(self.settings)
        for part in self._trainer[:-1]:
            try:
                part.check()
            except UsageError:
                raise
            except Exception as error:  # A check may call a user's task, or be a user's own.
                raise UsageError(explain(error)) from error


def _parsed(request: Mapping[str, Any], parts: Parts) -> dict[str, Any]:
    known, names, given = parts.usable, parts.names, {}
    for key, value in request.items():
        if key not in known and key in parts.idle:
            raise UsageError(f"{key} has no effect without {parts.idle[key]}; leave it out")
        if key not in known and key in built_in_settings():
            run = f"{names['task']} with {method_in_words(names)}"
            raise UsageError(f"{key} has no effect on {run}; leave it out")
        if key == "wandb" and isinstance(value, bool):
            value = "on" if value else "off"
        if key not in ("backend", "sizes") or fold(str(value)) != "auto":
            given[key] = names.get(key) or known[choose("setting", key, known)].parse(value)
    return given
