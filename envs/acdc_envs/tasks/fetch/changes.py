"""How a step changes the observation of a Fetch with a sliding object, beyond its coasting.

The observation holds the object's speed relative to the gripper's. A model of that would have to
cancel the gripper's motion exactly, and an actor takes whatever is left for a way to steer an
object that it has already let go of. Here the object's entries are its own.

Every function takes a single observation vector, to which a subclass may have appended more.
"""

import jax
import jax.numpy as jnp
import numpy as np

# Where `_own` holds the gripper's and the object's positions, and their moves in a step.
_GRIPPER, POSITION, _MOVE, _GRIPPER_MOVE = slice(3), slice(3, 6), slice(11, 14), slice(17, 20)
_WEIGHTS = np.concatenate([
    [1, 1, 1], [3, 3, 0.3], [0, 0],  # The gripper, the object and the shut fingers,
    [0.3, 0.3, 0.1], [6, 6, 0.3], [0.3, 0.3, 0.3],  # the object's angles, move and spin,
    [1, 1, 1], [0, 0],  # and the gripper's and the fingers' moves.
])  # fmt: skip


def weights(observation_size: int) -> np.ndarray:
    """Return the weight of each entry of `change` in a model's loss."""
    return np.pad(_WEIGHTS, (0, observation_size - 3 - len(_WEIGHTS)), constant_values=1)


def change(observation: jax.Array, later: jax.Array) -> jax.Array:
    """Return how `later` differs from `observation` with its object moved on at the same speed."""
    return _own(later) - _coasted(_own(observation))


def changed(observation: jax.Array, change: jax.Array) -> jax.Array:
    """Return the observation to which `change` leads from `observation`."""
    own = _coasted(_own(observation)) + change
    offset, relative = own[POSITION] - own[_GRIPPER], own[_MOVE] - own[_GRIPPER_MOVE]
    return jnp.concatenate([own[:6], offset, own[6:11], relative, own[14:]])


def _own(seen: jax.Array) -> jax.Array:
    """Without the object's offset from the gripper, and with its move in the world's frame."""
    return jnp.concatenate([seen[:6], seen[9:14], seen[14:17] + seen[20:23], seen[17:]])


def _coasted(own: jax.Array) -> jax.Array:
    return own.at[POSITION].add(own[_MOVE])
