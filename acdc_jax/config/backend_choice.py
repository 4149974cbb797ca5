"""What `auto` means for a run's backend and for its sizes. docs/gpu.md states the rule."""

import functools
from typing import NamedTuple

from acdc_envs.errors import UsageError
from acdc_envs.machine.devices import Device
from acdc_envs.physics import BACKENDS, NARROWEST_FOR_MJX, resolve_backend, support
from acdc_envs.plugins.locations import is_ours
from acdc_envs.robot import MujocoTask
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask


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


def choose_backend(task: Task, runs: int, width: int, device: Device) -> Choice:
    """Return the backend for a wave of `runs` runs, each with `width` episodes at once.

    `task` is the one that they would have on `mjx`.
    """
    if isinstance(task, GymTask):
        return Choice("native")
    backend = resolve_backend("auto", runs * width, device)
    if device.platform != "gpu" or not isinstance(task, MujocoTask):
        return Choice(backend)
    if backend == "mjx" and (refusal := _refusal(task)):
        return Choice("native", reason=f"The backend is native, since {refusal}.")
    who = "a run simulates" if runs == 1 else f"a wave of {runs} runs simulates"
    reason = f"{who} {runs * width:,} episodes at once, and mjx is for {NARROWEST_FOR_MJX} or more"
    return Choice(backend, reason=f"The backend is {backend}: {reason}.")


@functools.cache
def _refusal(task: MujocoTask) -> str | None:
    """Why its backend cannot run a user's `task`, without the advice that follows."""
    if not is_ours(type(task).__module__):
        try:
            _ = task.physics
        except UsageError as error:
            return str(error).removesuffix(support.ADVICE)
        except Exception:  # A slip in the user's code, which `require_shapes` will explain.
            return None
    return None
