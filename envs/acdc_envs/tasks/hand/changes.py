"""The observation of a hand with an object: what a learner sees of it, and how a step changes it.

Every function here takes a single observation vector, to which a subclass may have appended more.
"""

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs import rotations
from acdc_envs.tasks.hand.poses import turn_between

# After the joints come their speeds, and then the object's velocity, spin, position and quaternion.
_SPEEDS, _VELOCITY, _SPIN, _POSITION, _QUAT, _END = 24, 48, 51, 54, 57, 61
POSE = slice(_POSITION, _END)
# Of the joints, their speeds, the object's velocity and spin, and its move and turn.
_WEIGHTS = np.repeat([1, 0.3, 1, 6], [24, 24, 6, 6])


def weights(observation_size: int) -> np.ndarray:
    """Return the weight of each entry of `change` in a model's loss."""
    return np.pad(_WEIGHTS, (0, observation_size - _END), constant_values=1)


def joints_and_motion(observation: jax.Array) -> jax.Array:
    """Return the joints, and the object's velocity, spin and position in the world's frame.

    The joints' speeds are left out. They are so damped that they say little of what comes next,
    and an actor could exploit any slope that a value had along them.
    """
    seen = _with_world_spin(observation)
    return jnp.concatenate([seen[:_SPEEDS], seen[_VELOCITY:_QUAT], seen[_END:]])


def change(observation: jax.Array, later: jax.Array) -> jax.Array:
    """Return the joints' move, the new speeds, and the object's move and turn in the world."""
    turn = rotations.to_rodrigues(turn_between(observation[_QUAT:_END], later[_QUAT:_END]))
    moved = _with_world_spin(later)[:_QUAT] - _without_speeds(observation)
    return jnp.concatenate([moved, turn, (later - observation)[_END:]])


def changed(observation: jax.Array, change: jax.Array) -> jax.Array:
    """Return the observation to which `change` leads from `observation`."""
    moved = _without_speeds(observation) + change[:_QUAT]
    turn, more = jnp.split(change[_QUAT:], [3])
    quat = rotations.multiply(rotations.from_rodrigues(turn), observation[_QUAT:_END])
    spin = rotations.rotate(rotations.conjugate(quat), moved[_SPIN:_POSITION])
    return jnp.concatenate(
        [moved[:_SPIN], spin, moved[_POSITION:], quat, observation[_END:] + more]
    )


def _with_world_spin(observation: jax.Array) -> jax.Array:
    """MuJoCo gives the object's spin in the object's own frame."""
    spin = rotations.rotate(observation[_QUAT:_END], observation[_SPIN:_POSITION])
    return jnp.concatenate([observation[:_SPIN], spin, observation[_POSITION:]])


def _without_speeds(observation: jax.Array) -> jax.Array:
    """All before the quaternion, with zeros for the speeds, of which a step leaves little."""
    index = np.arange(_QUAT)
    return observation[:_QUAT] * ((index < _SPEEDS) | (index >= _POSITION))
