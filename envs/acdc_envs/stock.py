"""Stock Gymnasium-Robotics, the reference that the ports and trained policies are scored in."""

import contextlib
import io
import types
from typing import Any

import gymnasium
import mujoco

from acdc_envs.errors import UsageError
from acdc_envs.task import Task


class _MujocoWithIntegerJoints:
    """`mujoco`, with plain joint types: stock looks for a NumPy integer in a tuple of them."""

    mjtJoint = types.SimpleNamespace(
        **{name: int(value) for name, value in mujoco.mjtJoint.__members__.items()}
    )

    def __getattr__(self, name: str) -> Any:
        return getattr(mujoco, name)


def make_stock(task: Task, **options: Any) -> gymnasium.Env:
    """Return the Gymnasium-Robotics environment that `task` ports, made with `options`.

    It gets the one repair that it needs on MuJoCo 4. Raise `UsageError` if `task` is not a port.
    """
    if task.stock_id is None:
        raise UsageError(f"{type(task).__name__} has no stock Gymnasium-Robotics counterpart")
    with contextlib.redirect_stderr(io.StringIO()):  # It prints a notice about other robots.
        from gymnasium_robotics.utils import mujoco_utils

    mujoco_utils.mujoco = _MujocoWithIntegerJoints()
    return gymnasium.make(task.stock_id, reward_type=task.reward_type, **options)
