"""Hints that suit any task whose goals are positions: how effector, object and goal lie."""

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation, Task
from acdc_jax.core.data import blank_observation

# In tolerances. Each hint is also given through a tanh of this scale, which magnifies small ones.
_NEAR = 2.0


def distance_hints(task: Task, obs: Observation) -> jax.Array:
    """Return the way to the goal and, if the task has an effector, the way from that to the object.

    That second way is also split into its parts along the first and across it.
    """
    to_goal = (obs.desired_goal - obs.achieved_goal) / length_unit(task)
    ways, lengths = [to_goal], [_length(to_goal)]
    if (to_object := way_to_object(task, obs)) is not None:
        heading = to_goal[: len(to_object)] / _length(to_goal[: len(to_object)])
        along = jnp.sum(to_object * heading)
        ways += [to_object]
        lengths += [_length(to_object), along, _length(to_object - along * heading)]
    magnified = jnp.tanh(jnp.concatenate([jnp.stack(lengths), *ways]) / _NEAR)
    return jnp.concatenate([jnp.stack(lengths), magnified])


def way_to_object(task: Task, obs: Observation) -> jax.Array | None:
    """Return the object's offset from the effector, in tolerances, or None without an effector."""
    if (effector := task.effector(obs)) is None:
        return None
    return (obs.achieved_goal[: len(effector)] - effector) / length_unit(task)


def length_unit(task: Task) -> float:
    """Return the task's tolerance, or the usual one if its goals must be met exactly."""
    return task.tolerance or Task.tolerance


def has_effector(task: Task) -> bool:
    """Say whether the task tells where its effector is."""
    return jax.eval_shape(task.effector, blank_observation(task)) is not None


def _length(vector: jax.Array) -> jax.Array:
    """Never zero, so that it can divide and has a gradient."""
    return jnp.sqrt(jnp.square(vector).sum() + 4e-6)
