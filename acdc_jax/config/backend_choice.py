"""What `auto` means for a run's backend and for its sizes. docs/gpu.md states the rule."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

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


def choose_for_run(
    task: Task, fixed: Mapping[str, Any], values_with: Callable[[str], Mapping], device: Device
) -> Choice:
    """Return the backend and the sizes of a lone run, keeping those that `fixed` has.

    `values_with` gives the run's settings under a set of sizes. A run gets a GPU's if its task is
    simulated on one, and if they leave it wide enough.
    """

    def with_sizes(sizes: str) -> Choice:
        if "backend" in fixed:
            return Choice(fixed["backend"], sizes)
        return choose_backend(task, 1, values_with(sizes)["num_envs"], device)._replace(sizes=sizes)

    if fixed.get("sizes", "auto") != "auto":
        return with_sizes(fixed["sizes"])
    if device.platform != "gpu":
        return with_sizes("cpu")
    wide = values_with("gpu")
    if min(wide["num_envs"], wide.get("episodes_per_epoch", wide["num_envs"])) < NARROWEST_FOR_MJX:
        return with_sizes("cpu")
    choice = with_sizes("gpu")
    steps_on_device = BACKENDS[choice.backend].on_device or not task.has_goals
    return choice if steps_on_device else choice._replace(sizes="cpu")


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
