"""Goal-conditioned robot tasks as pure JAX functions, on native MuJoCo or MJX."""

import pkgutil
from typing import TYPE_CHECKING, Any

from acdc_envs.adapters import gymnasium_ids
from acdc_envs.machine import platforms

if TYPE_CHECKING:
    from acdc_envs.adapters.brax_env import make_brax
    from acdc_envs.adapters.gymnasium_env import make_gymnasium
    from acdc_envs.adapters.gymnasium_vector import make_vector
    from acdc_envs.adapters.stock import make_stock
    from acdc_envs.contexts import ContextSpace
    from acdc_envs.errors import SimulationError, UsageError
    from acdc_envs.physics.base import Limits, Sim
    from acdc_envs.registry import make
    from acdc_envs.robot import MujocoTask
    from acdc_envs.settings import setting
    from acdc_envs.task import Observation, Outcome, State, Task, TaskSpec

__all__ = [
    "ContextSpace",
    "Limits",
    "MujocoTask",
    "Observation",
    "Outcome",
    "Sim",
    "SimulationError",
    "State",
    "Task",
    "TaskSpec",
    "UsageError",
    "make",
    "make_brax",
    "make_gymnasium",
    "make_stock",
    "make_vector",
    "setting",
]

# Imported on first use, so that the command line starts without JAX.
_MODULES = {
    "ContextSpace": "contexts",
    "Limits": "physics.base",
    "MujocoTask": "robot",
    "Observation": "task",
    "Outcome": "task",
    "Sim": "physics.base",
    "SimulationError": "errors",
    "State": "task",
    "Task": "task",
    "TaskSpec": "task",
    "UsageError": "errors",
    "make": "registry",
    "make_brax": "adapters.brax_env",
    "make_gymnasium": "adapters.gymnasium_env",
    "make_stock": "adapters.stock",
    "make_vector": "adapters.gymnasium_vector",
    "setting": "settings",
}

gymnasium_ids.register()
platforms.keep_the_cpu()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
