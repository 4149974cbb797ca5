"""What passes between the loop, the agents, the replay strategies and the teachers."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation, Outcome


class Episodes(NamedTuple):
    """Whole episodes of T steps. The last of the T + 1 states is the true final one."""

    observation: jax.Array  # [episodes, T + 1, observation_size]
    achieved_goal: jax.Array  # [episodes, T + 1, goal_size]
    action: jax.Array  # [episodes, T, action_size]
    desired_goal: jax.Array  # [episodes, goal_size]

    @classmethod
    def of(cls, attempts: "Attempt") -> "Episodes":
        observation, achieved, desired = attempts.obs
        return cls(observation, achieved, attempts.action, desired[:, -1])


class Attempt(NamedTuple):
    """One episode of at most T steps. What lies beyond its `length` is padding."""

    context: jax.Array
    obs: Observation  # [T + 1, ...]
    action: jax.Array  # [T, action_size]
    reward: jax.Array  # [T], zero beyond the end
    length: jax.Array
    success: jax.Array  # At its last step.
    terminated: jax.Array  # Whether it ended of itself, and not by its time limit.

    @classmethod
    def of(
        cls, context: jax.Array, obs: Observation, action: jax.Array, steps: Outcome, length: Any
    ) -> "Attempt":
        reward = jnp.where(jnp.arange(len(action)) < length, steps.reward, 0.0)
        success, terminated = steps.success[length - 1], steps.terminated[length - 1]
        return cls(context, obs, action, reward, length, success, terminated)

    @property
    def live(self) -> jax.Array:
        return jnp.arange(len(self.reward)) < self.length

    def discounted_return(self, discount: float) -> jax.Array:
        return jnp.sum(self.reward * discount ** jnp.arange(self.reward.shape[-1]), axis=-1)


class Steps(NamedTuple):
    """Of episodes that follow one another in each lane: [time, lanes, ...]."""

    obs: Observation
    action: jax.Array  # As drawn, before it was clipped.
    outcome: Outcome
    next_obs: Observation  # Of the same episode, even if it has ended.
    context: jax.Array
    age: jax.Array  # Earlier steps of the same episode.
    ended: jax.Array  # For any reason.
    sound: jax.Array  # If not, the step exploded and holds zeros.


class Sequel(NamedTuple):
    """What followed each transition, for returns of several steps. An episode's end cuts it."""

    rewards: jax.Array  # [transitions, return_steps - 1], zero beyond the cut
    length: jax.Array  # [transitions]
    last_obs: Observation


class Batch(NamedTuple):
    """Transitions. A time limit is always bootstrapped through."""

    obs: Observation
    action: jax.Array
    reward: jax.Array
    next_obs: Observation
    sequel: Sequel | None = None
    terminated: jax.Array | None = None  # At `bootstrap_obs`. No task with goals ever is.

    @property
    def bootstrap_obs(self) -> Observation:
        """The state whose value completes each return."""
        return self.sequel.last_obs if self.sequel else self.next_obs


class Progress(NamedTuple):
    """Work done before this moment. Runs in one program share it, so `lax.cond` on it is cheap."""

    episodes: jax.Array
    updates: jax.Array
    updates_this_epoch: jax.Array

    @classmethod
    def none(cls) -> "Progress":
        return cls(*jnp.zeros(3, int))


Metrics = dict[str, jax.Array]
