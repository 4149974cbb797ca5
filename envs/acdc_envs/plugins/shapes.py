"""Finding slips in a user's task by tracing it, which compiles and simulates nothing."""

import contextlib
import copy
import functools
import numbers
from collections.abc import Collection
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.plugins.inheritance import inheritance_problem
from acdc_envs.plugins.locations import adds_nothing, expect, is_ours, problem_in
from acdc_envs.robot import MujocoTask
from acdc_envs.sensing import unwrapped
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
    if adds_nothing(cls := type(task := unwrapped(task))):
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
    return problem_in(_check_shapes, task, replayed, taught)


def _check_shapes(task: Task, replayed: bool, taught: bool) -> None:
    for name in _COUNTS:
        count = getattr(task.spec, name)
        expect(isinstance(count, numbers.Integral), f"spec.{name} must be an int, not {count!r}")
    if replayed:
        _check_range(task.reward_range)
    batched, key = replayed and task.has_goals, jax.eval_shape(jax.random.key, 0)
    context = _trace(task, "sample_context", key)
    _check_context(task, context, taught)
    first = _trace(task, "reset", key, context)
    _check_observation(task, first, "reset")
    second = _trace(task, "step", first, jax.ShapeDtypeStruct((task.spec.action_size,), "f"))
    _check_observation(task, second, "step")
    _check_layout(task, first, second, batched)
    _check_readings(task, second, batched)
    if batched:
        check_batches(task, "replay_reward", axes=1)
        _check_aids(task, first.obs)


def check_batches(task: Task, method: str, axes: int) -> None:
    """Raise `UsageError` unless `method` gives a number for each goal of a batch with `axes`."""
    size = task.spec.goal_size
    batch = tuple(range(size + 1, size + 1 + axes))  # The goal's own size would hide a wrong axis.
    goals = jax.ShapeDtypeStruct((*batch, size), jnp.float32)
    if _trace(task, method, goals, goals).shape == batch:
        return
    # By default each of these calls the one before it, so the first that is wrong is the cause.
    for name in ("distance", "success", "reward", method):
        shape = _trace(task, name, goals, goals).shape
        problem = (
            f"{name} gives shape {shape} for goals of shape {goals.shape}, and must give {batch}, "
            "one number for each goal. Reduce over axis=-1 alone"
        )
        expect(shape == batch, problem, task, name)


def _check_range(bounds: Any) -> None:
    with contextlib.suppress(TypeError, ValueError):
        low, high = bounds
        if low <= high:
            return
    raise UsageError(
        f"reward_range is {bounds!r}, and must be two numbers, (lowest, highest). "
        "An infinite one leaves its side open"
    )


def _check_context(task: Task, context: Any, taught: bool) -> None:
    blamed = task, "sample_context"
    expect(hasattr(context, "shape"), "sample_context must return one array", *blamed)
    if taught and (space := task.context_space):
        problem = (
            f"sample_context gives shape {context.shape}, and the corners of context_space have "
            f"{np.shape(space.low)}"
        )
        expect(np.size(space.low) == context.size, problem, *blamed)


def _check_observation(task: Task, state: Any, method: str) -> None:
    is_state = all(hasattr(getattr(state, "obs", None), name) for name in Observation._fields)
    expect(is_state, f"{method} must return a State whose obs is an Observation", task, method)
    fields = {"observation": "observation_size", "desired_goal": "goal_size"}
    if task.has_goals:
        fields["achieved_goal"] = "goal_size"
    for name, size_name in fields.items():
        field, size = getattr(state.obs, name), getattr(task.spec, size_name)
        problem = f"{method} must give {name} as one array of shape ({size},)"
        expect(hasattr(field, "shape"), problem, task, method)
        problem = f"{method} gives {name} the shape {field.shape}, and spec.{size_name} is {size}"
        expect(field.shape == (size,), problem, task, method)


def _check_layout(task: Task, first: Any, second: Any, exact_types: bool) -> None:
    """A loop needs the state to keep its layout. A Python number takes the type that it meets."""
    layouts: list[Any] = [jax.tree.structure(state) for state in (first, second)]
    problem = "step returns a state with other fields than reset does"
    expect(layouts[0] == layouts[1], problem, task, "step")
    pairs = zip(jax.tree.leaves_with_path(first), jax.tree.leaves(second), strict=True)
    for (path, old), new in pairs:
        fits = old.dtype == new.dtype or old.weak_type
        if not (fits or exact_types):
            fits = jnp.promote_types(old.dtype, new.dtype) == old.dtype
        problem = (
            f"step returns state{jax.tree_util.keystr(path)} as {new.dtype}{list(new.shape)}, "
            f"and reset returns it as {old.dtype}{list(old.shape)}"
        )
        expect(fits and old.shape == new.shape, problem, task, "step")


def _check_readings(task: Task, state: Any, batched: bool) -> None:
    inputs = _trace(task, "network_inputs", state.obs)
    ranks = isinstance(inputs, tuple) and [len(getattr(one, "shape", ())) for one in inputs]
    problem = "network_inputs must return two vectors, the state's and the goal's"
    expect(ranks == [1, 1], problem, task, "network_inputs")
    outcome = _trace(task, "outcome", state)
    is_outcome = all(hasattr(outcome, name) for name in Outcome._fields)
    expect(is_outcome, "outcome must return an Outcome", task, "outcome")
    for name in Outcome._fields:
        shape = getattr(outcome, name).shape
        method = name if task.has_goals and hasattr(task, name) else "outcome"
        expect(shape == (), f"{name} has shape {shape}, and must be a scalar", task, method)
    # Episodes that run back to back combine this flag with others, which a float cannot do.
    is_float = jnp.issubdtype(outcome.terminated.dtype, jnp.floating)
    expect(batched or not is_float, "terminated must be a bool, not a float", task, "outcome")


def _check_aids(task: Task, obs: Observation) -> None:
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
        if not is_ours(getattr(task, name).__module__):
            result = _trace(task, name, *arguments)
            given = f"shape {result.shape}" if hasattr(result, "shape") else "no array"
            problem = f"{name} gives {given}, and must give shape {wanted}".replace("None", "any")
            expect(not problem_in(chex.assert_shape, result, wanted), problem, task, name)
    if (effector := _trace(task, "effector", obs)) is not None:
        fits = getattr(effector, "ndim", 0) == 1 and 0 < len(effector) <= size
        expect(fits, f"effector must give a vector of 1 to {size} entries", task, "effector")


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
