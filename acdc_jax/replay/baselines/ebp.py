"""Energy-based prioritisation (Zhao and Tresp 2018)."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from acdc_envs import rotations
from acdc_envs.settings import setting
from acdc_envs.task import TaskSpec
from acdc_jax.core.data import Batch, Episodes, Metrics, Progress
from acdc_jax.replay.buffer import Buffer, sampling_metrics
from acdc_jax.replay.hindsight import Hindsight

_GRAVITY = 9.81
_EXPONENT = 1 / 1.01


def total_energy(goals: jax.Array, spec: TaskSpec) -> jax.Array:
    """Return the energies E_1 to E_T of an object along the achieved `goals` of one episode.

    Each sums the potential energy gained since the start, and the kinetic and rotational energy,
    for a unit mass and inertia.
    """
    chex.assert_shape(goals, (None, spec.goal_size))
    if spec.goal_type == "points":
        coordinates, height = goals, goals[:, 2::3].sum(axis=1)
    elif spec.goal_type == "vector":
        coordinates, height = goals, jnp.zeros(len(goals))
    else:
        roll_pitch_yaw = -rotations.to_euler(rotations.conjugate(goals[:, 3:]))
        coordinates, height = jnp.hstack([goals[:, :3], roll_pitch_yaw]), goals[:, 2]
    velocity = jnp.diff(coordinates, axis=0) / spec.step_seconds
    return _GRAVITY * (height[1:] - height[0]) + jnp.sum(jnp.square(velocity), axis=1) / 2


def trajectory_energy(energy: jax.Array, clip: float) -> jax.Array:
    """Return the sum of each step's gain in `energy`, with each gain clipped to [0, `clip`]."""
    chex.assert_rank(energy, 1)
    return jnp.diff(energy, prepend=0).clip(0, clip).sum()


class EbpState(NamedTuple):
    """Each episode's sampling weight, and the running sum of their probabilities."""

    weights: jax.Array
    cumulative: jax.Array


class Ebp(Hindsight):
    """`ebp`: replays episodes in proportion to the work done on the object."""

    ebp_clip: float = setting(999.0, "most energy that one step adds; depends on the task", above=0)

    def init(self, capacity: int, key: jax.Array) -> EbpState:
        return EbpState(jnp.zeros(capacity), jnp.zeros(capacity))

    def observe(
        self,
        state: EbpState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> EbpState:
        def priority(goals: jax.Array) -> jax.Array:
            energy = total_energy(goals / self.goal_unit, self.task.spec)
            return trajectory_energy(energy, self.ebp_clip) ** _EXPONENT

        weights = state.weights.at[slots].set(jax.vmap(priority)(episodes.achieved_goal))
        return EbpState(weights, buffer.cumulate(weights))

    def sample(
        self, state: EbpState, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[EbpState, Batch]:
        return state, self.draw(buffer, state.cumulative, size, key)

    def metrics(self, state: EbpState, buffer: Buffer) -> Metrics:
        return sampling_metrics(buffer, state.weights)
