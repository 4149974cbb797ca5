"""Finding slips in a user's task by tracing it, which compiles and simulates nothing."""

import contextlib
import copy
import functools
import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.plugins.inheritance import inheritance_problem
from acdc_envs.plugins.locations import adds_nothing, at_method, explain, is_ours
from acdc_envs.robot import MujocoTask
from acdc_envs.task import Observation, Outcome, Task

_COUNTS = ("observation_size", "goal_size", "action_size", "horizon")


def require_shapes(
    task: Task, replayed: bool = True, taught: bool = True, uses: Collection[str] = ()
) -> None:
    """Raise `UsageError` if a user's task cannot be traced, or its arrays have the wrong shapes.

    `replayed` says that the agent learns from a buffer, and so needs rewards for batches of goals.
    `taught` says that a teacher chooses from the task's `context_space`, if it has one.
    A subclass must also still fit the `uses` that the learner makes of what it inherits.
    """
    if adds_nothing(cls := type(task)):
        return
    if problem := shape_problem(task, replayed, taught) or inheritance_problem(task, uses):
        raise UsageError(
            f"the task {cls.__name__} cannot be trained. {problem.rstrip('.')}. "
            f"`acdc check {cls.__module__}:{cls.__qualname__}` tests it further"
        )


@functools.cache
def shape_problem(task: Task, replayed: bool = True, taught: bool = True) -> str | None:
    """Describe the first mistake in `task`, with the user's file and line, or return None.

    `replayed` and `taught` are as for `require_shapes`.
    """
    batched = replayed and task.has_goals
    try:
        if problem := (
            _spec_problem(task)
            or (_range_problem(task) if replayed else None)
            or _context_problem(task, taught)
        ):
            return problem
        key = jax.eval_shape(jax.random.key, 0)
        first = _trace(task, "reset", key, _trace(task, "sample_context", key))
        if (problem := _episode_problem(task, first, batched)) or not batched:
            return problem
        return batch_problem(task) or _aid_problem(task, first.obs)
    except UsageError:
        raise
    except Exception as error:  # It comes from the user's code, which may raise anything.
        return explain(error)


def batch_problem(
    task: Task, method: str = "replay_reward", axes: tuple[int, ...] | None = None
) -> str | None:
    """Describe the mistake if `method` does not give one number for each goal, or return None.

    The task's method is traced on a batch of goals whose leading shape is `axes`.
    """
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


def _spec_problem(task: Task) -> str | None:
    for name in _COUNTS:
        if not isinstance(count := getattr(task.spec, name), numbers.Integral):
            return f"spec.{name} must be an int, not {count!r}"
    return None


def _range_problem(task: Task) -> str | None:
    bounds = task.reward_range
    with contextlib.suppress(TypeError, ValueError):
        low, high = bounds
        if low <= high:
            return None
    return (
        f"reward_range is {bounds!r}, and must be two numbers, (lowest, highest). "
        "An infinite one leaves its side open"
    )


def _context_problem(task: Task, taught: bool) -> str | None:
    context = _trace(task, "sample_context", jax.eval_shape(jax.random.key, 0))
    if not hasattr(context, "shape"):
        return at_method(task, "sample_context", "sample_context must return one array")
    if taught and (space := task.context_space) and np.size(space.low) != context.size:
        problem = (
            f"sample_context gives shape {context.shape}, and the corners of context_space have "
            f"{np.shape(space.low)}"
        )
        return at_method(task, "sample_context", problem)
    return None


def _episode_problem(task: Task, first: Any, exact_types: bool) -> str | None:
    if problem := _observation_problem(task, first):
        return at_method(task, "reset", f"reset {problem}")
    action = jax.ShapeDtypeStruct((task.spec.action_size,), jnp.float32)
    second = _trace(task, "step", first, action)
    if problem := _observation_problem(task, second) or _change(first, second, exact_types):
        return at_method(task, "step", f"step {problem}")
    inputs = _trace(task, "network_inputs", second.obs)
    if not isinstance(inputs, tuple) or [len(getattr(x, "shape", ())) for x in inputs] != [1, 1]:
        problem = "network_inputs must return two vectors, the state's and the goal's"
        return at_method(task, "network_inputs", problem)
    outcome = _trace(task, "outcome", second)
    if not all(hasattr(outcome, name) for name in Outcome._fields):
        return at_method(task, "outcome", "outcome must return an Outcome")
    for name in Outcome._fields:
        if (field := getattr(outcome, name)).shape != ():
            method = name if task.has_goals and hasattr(task, name) else "outcome"
            return at_method(task, method, f"{name} has shape {field.shape}, and must be a scalar")
    # Episodes that run back to back combine this flag with others, which a float cannot do.
    if not exact_types and jnp.issubdtype(outcome.terminated.dtype, jnp.floating):
        return at_method(task, "outcome", "terminated must be a bool, not a float")
    return None


def _aid_problem(task: Task, obs: Observation) -> str | None:
    """Only those that the user wrote are tried, since a learner need not call an inherited one."""
    size = task.spec.goal_size
    goals = jax.ShapeDtypeStruct((size + 1, size), jnp.float32)
    # Each method's arguments, and the shape that it must give, with None for any length.
    for name, arguments, wanted in (
        ("critic_hints", (obs,), (None,)),
        ("state_change", (obs, obs), (None,)),
        ("waypoint_towards", (goals, goals), goals.shape),
        ("is_beyond_recovery", (goals,), (size + 1,)),
        ("goal_features", (goals,), (size + 1, None)),
    ):
        if is_ours(getattr(task, name).__module__):
            continue
        shape: Any = getattr(_trace(task, name, *arguments), "shape", None)
        fits = shape is not None and len(shape) == len(wanted)
        if not fits or any(one not in (None, got) for one, got in zip(wanted, shape, strict=True)):
            given = "no array" if shape is None else f"shape {shape}"
            expected = str(wanted).replace("None", "any")
            return at_method(task, name, f"{name} gives {given}, and must give shape {expected}")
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
