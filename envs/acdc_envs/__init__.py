"""Goal-conditioned robot tasks as pure JAX functions, on native MuJoCo or MJX."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acdc_envs.brax_adapter import make_brax
    from acdc_envs.contexts import ContextSpace
    from acdc_envs.errors import SimulationError, UsageError
    from acdc_envs.gymnasium_adapter import make_gymnasium
    from acdc_envs.registry import make
    from acdc_envs.robot import MujocoTask
    from acdc_envs.settings import setting
    from acdc_envs.task import Observation, Outcome, State, Task, TaskSpec

__all__ = [
    "ContextSpace",
    "MujocoTask",
    "Observation",
    "Outcome",
    "SimulationError",
    "State",
    "Task",
    "TaskSpec",
    "UsageError",
    "make",
    "make_brax",
    "make_gymnasium",
    "setting",
]

# Imported on first use, so that the command line starts without JAX.
_MODULES = {
    "ContextSpace": "contexts",
    "MujocoTask": "robot",
    "Observation": "task",
    "Outcome": "task",
    "SimulationError": "errors",
    "State": "task",
    "Task": "task",
    "TaskSpec": "task",
    "UsageError": "errors",
    "make": "registry",
    "make_brax": "brax_adapter",
    "make_gymnasium": "gymnasium_adapter",
    "setting": "settings",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
