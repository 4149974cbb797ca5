"""Features of a Fetch observation that say how well the object is being aimed at its goal."""

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation
from acdc_envs.tasks import lean

# Where an observation holds the object's offset from the gripper, its move in a step relative to
# the gripper's, and the gripper's own move.
_OFFSET, _RELATIVE_MOVE, _GRIPPER_MOVE = slice(6, 9), slice(14, 17), slice(20, 23)
# In metres. Each length is also given through a tanh of this scale, which magnifies small ones.
_NEAR = 0.08


def aiming_hints(obs: Observation, braking: float) -> jax.Array:
    """Return how far from the goal the object would stop, and how the gripper is lined up.

    `braking` is the object's deceleration as it slides on the table, in m/s². Vectors on the table
    are given along and across the line from the object to the goal.
    """
    seen, to_goal = obs.observation, obs.desired_goal - obs.achieved_goal
    velocity = (seen[_RELATIVE_MOVE] + seen[_GRIPPER_MOVE])[:2] / lean.CONTROL_SECONDS
    miss = to_goal - jnp.append(_coasting(velocity, braking), 0)
    x, y = to_goal[:2] / _length(to_goal[:2])

    def along_and_across(vector: jax.Array) -> list[jax.Array]:
        return [x * vector[0] + y * vector[1], x * vector[1] - y * vector[0]]

    lengths = [_length(miss), _length(seen[_OFFSET])]
    lengths += [*along_and_across(miss), *along_and_across(seen[_OFFSET])]
    moves = jnp.stack(along_and_across(seen[_GRIPPER_MOVE]))
    return jnp.concatenate([jnp.stack(lengths), jnp.tanh(jnp.stack(lengths) / _NEAR), moves])


def _coasting(velocity: jax.Array, braking: float) -> jax.Array:
    """How far an object slides. MuJoCo's pyramid of friction brakes the quicker axis alone."""
    x, y = speeds = jnp.abs(velocity)  # Taken apart, since each reduction costs a GPU a launch.
    travel = jnp.where(speeds == jnp.maximum(x, y), (x * x + y * y) / 2, x * y)
    return jnp.sign(velocity) * travel / braking


def _length(vector: jax.Array) -> jax.Array:
    """Never zero, so that it can divide and has a gradient."""
    return jnp.sqrt(jnp.square(vector).sum() + 1e-8)
