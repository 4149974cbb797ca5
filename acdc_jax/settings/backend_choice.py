"""What `auto` means for a run's backend and for its sizes. docs/gpu.md states the rule."""

from typing import NamedTuple

from acdc_envs.devices import Device
from acdc_envs.gym.task import GymTask
from acdc_envs.physics import BACKENDS, NARROWEST_FOR_MJX, resolve_backend
from acdc_envs.robot import MujocoTask
from acdc_envs.task import Task


class Choice(NamedTuple):
    """What `auto` stands for as the backend and as the sizes, and a sentence on why."""

    backend: str
    sizes: str = "auto"
    reason: str = ""

    @classmethod
    def kept(cls, backend: str, sizes: str = "auto") -> "Choice":
        """Return the choice that an experiment began with."""
        return cls(
            backend, sizes, f"The backend stays {backend}, which this experiment began with."
        )


def choose_sizes(task: Task, width: int, device: Device) -> str:
    """Return `gpu` if `task` is simulated on a GPU, and those sizes leave a run wide enough.

    `width` is the episodes at once that the run would have with them.
    """
    steps_on_device = BACKENDS[task.backend].on_device or not task.has_goals
    is_wide = width >= NARROWEST_FOR_MJX
    return "gpu" if device.platform == "gpu" and steps_on_device and is_wide else "cpu"


def choose_backend(task_class: type, runs: int, width: int, device: Device) -> Choice:
    """Return the backend for a wave of `runs` runs, each with `width` episodes at once."""
    if issubclass(task_class, GymTask):
        return Choice("native")
    backend = resolve_backend("auto", runs * width, device)
    if device.platform != "gpu" or not issubclass(task_class, MujocoTask):
        return Choice(backend)
    who = "a run simulates" if runs == 1 else f"a wave of {runs} runs simulates"
    reason = f"{who} {runs * width:,} episodes at once, and mjx is for {NARROWEST_FOR_MJX} or more"
    return Choice(backend, reason=f"The backend is {backend}: {reason}.")
