"""Finding slips in a user's task by tracing it, which compiles and simulates nothing."""

import copy
import functools
from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.locations import at_method, explain, is_ours
from acdc_envs.robot import MujocoTask
from acdc_envs.task import Observation, Outcome, Task


def require_shapes(task: Task, replayed: bool = True) -> None:
    """Raise `UsageError` if a user's task cannot be traced, or its arrays have the wrong shapes.

    `replayed` says that the agent learns from a buffer, and so needs rewards for batches of goals.
    """
    cls = type(task)
    if not is_ours(cls.__module__) and (problem := shape_problem(task, replayed)):
        raise UsageError(
            f"the task {cls.__name__} cannot be trained. {problem.rstrip('.')}. "
            f"`acdc check {cls.__module__}:{cls.__qualname__}` tests it further"
        )


@functools.cache
def shape_problem(task: Task, replayed: bool = True) -> str | None:
    """Return the first slip in `task`, with the user's file and line, or None if it has none."""
    batched = replayed and task.has_goals
    try:
        return _episode_problem(task, batched) or (batch_problem(task) if batched else None)
    except UsageError:
        raise
    except Exception as error:  # It comes from the user's code, which may raise anything.
        return explain(error)


def batch_problem(
    task: Task, method: str = "replay_reward", axes: tuple[int, ...] | None = None
) -> str | None:
    """Return what is wrong if `method` does not give one number for each of a batch of goals."""
    size = task.spec.goal_size
    axes = axes or (size + 1,)  # Never the goal's own size, which would hide a wrong axis.
    goals = jax.ShapeDtypeStruct((*axes, size), jnp.float32)
    if _trace(task, method, goals, goals).shape == axes:
        return None
    # By default each of these calls the one before it, so the first that is wrong is the cause.
    for name in ("distance", "success", "reward", method):
        if (shape := _trace(task, name, goals, goals).shape) != axes:
            break
    problem = (
        f"{name} gives shape {shape} for goals of shape {goals.shape}, and must give {axes}, "
        "one number for each goal. Reduce over axis=-1 alone"
    )
    return at_method(task, name, problem)


def _episode_problem(task: Task, exact_types: bool) -> str | None:
    key = jax.eval_shape(jax.random.key, 0)
    first = _trace(task, "reset", key, _trace(task, "sample_context", key))
    if problem := _observation_problem(task, first):
        return at_method(task, "reset", f"reset {problem}")
    action = jax.ShapeDtypeStruct((task.spec.action_size,), jnp.float32)
    second = _trace(task, "step", first, action)
    if problem := _observation_problem(task, second) or _change(first, second, exact_types):
        return at_method(task, "step", f"step {problem}")
    outcome = _trace(task, "outcome", second)
    if not isinstance(outcome, tuple) or len(outcome) != len(Outcome._fields):
        return at_method(task, "outcome", "outcome must return an Outcome")
    for name, field in zip(Outcome._fields, outcome, strict=True):
        if field.shape != ():
            method = name if task.has_goals and hasattr(task, name) else "outcome"
            return at_method(task, method, f"{name} has shape {field.shape}, and must be a scalar")
    return None


def _observation_problem(task: Task, state: Any) -> str | None:
    if not all(hasattr(getattr(state, "obs", None), name) for name in Observation._fields):
        return "must return a State whose obs is an Observation"
    fields = {"observation": "observation_size", "desired_goal": "goal_size"}
    if task.has_goals:
        fields["achieved_goal"] = "goal_size"
    for name, size_name in fields.items():
        field, size = getattr(state.obs, name), getattr(task.spec, size_name)
        if not hasattr(field, "shape"):
            return f"must give {name} as one array of shape ({size},)"
        if field.shape != (size,):
            return f"gives {name} the shape {field.shape}, and spec.{size_name} is {size}"
    return None


def _change(first: Any, second: Any, exact_types: bool) -> str | None:
    """A loop needs the state to keep its layout. A Python number takes the type that it meets."""
    layouts: list[Any] = [jax.tree.structure(state) for state in (first, second)]
    if layouts[0] != layouts[1]:
        return "returns a state with other fields than reset does"
    for (path, old), new in zip(
        jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True
    ):
        fits = old.dtype == new.dtype or old.weak_type
        if not (fits or exact_types):
            fits = jnp.promote_types(old.dtype, new.dtype) == old.dtype
        if old.shape != new.shape or not fits:
            return (
                f"returns state{jax.tree_util.keystr(path)} as {new.dtype}{list(new.shape)}, "
                f"and reset returns it as {old.dtype}{list(old.shape)}"
            )
    return None


def _trace(task: Task, method: str, *arguments: Any) -> Any:
    """The shapes that a method returns. It runs on a copy, so the task caches no traced value."""
    if isinstance(task, MujocoTask):
        # Physics keeps the shapes of a `Sim`, and tracing MJX or Warp takes many seconds.
        still = copy.copy(task.physics)
        vars(still).update(forward=lambda sim: sim, advance=lambda sim: sim)
        vars(task := copy.copy(task))["physics"] = still
    else:
        task = copy.copy(task)
    return jax.eval_shape(lambda *values: getattr(task, method)(*values), *arguments)
