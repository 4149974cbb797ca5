"""Stock Gymnasium-Robotics, the reference that the ports and trained policies are scored in."""

import contextlib
import io
import types
from typing import TYPE_CHECKING, Any

import gymnasium
import mujoco

import acdc_envs
from acdc_envs.errors import UsageError

if TYPE_CHECKING:  # The workers of a Gymnasium environment load no JAX.
    from acdc_envs.task import Task


class _MujocoWithIntegerJoints:
    """`mujoco`, with plain joint types: stock looks for a NumPy integer in a tuple of them."""

    mjtJoint = types.SimpleNamespace(
        **{name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    )

    def __getattr__(self, name: str) -> Any:
        return getattr(mujoco, name)


def load_robotics() -> None:
    """Register Gymnasium-Robotics' environments, with the one repair that MuJoCo 4 needs."""
    with contextlib.redirect_stderr(io.StringIO()):  # It prints a notice about other robots.
        from gymnasium_robotics.utils import mujoco_utils

    mujoco_utils.mujoco = _MujocoWithIntegerJoints()


def make_stock(name: "str | Task", **options: Any) -> gymnasium.Env:
    """Return Gymnasium-Robotics' own environment, repaired so that it runs on MuJoCo 4.

    `name` is any of its ids, or one of our tasks or its name. `options` go to `gymnasium.make`.
    A task's parameters, such as `object_mass`, change stock's model as they do its own.
    Raise `UsageError` if there is no such environment.
    """
    load_robotics()
    if isinstance(name, str) and name in gymnasium.registry:
        return gymnasium.make(name, **options)
    task = acdc_envs.make(name, "native") if isinstance(name, str) else name
    if task.stock_id is None:
        raise UsageError(f"{type(task).__name__} has no stock Gymnasium-Robotics counterpart")
    if getattr(task, "is_edited", False):
        raise UsageError(f"stock's {task.stock_id} lacks the scene that edit_model makes")
    from acdc_envs.adapters.varied_stock import VariedStock
    from acdc_envs.parameters import parameters_of

    env = gymnasium.make(task.stock_id, **{"reward_type": task.reward_type, **options})
    return VariedStock(env, parameters) if (parameters := parameters_of(task)) else env
