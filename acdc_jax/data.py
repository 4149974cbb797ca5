"""What passes between the loop, the agents and the replay strategies."""

from typing import NamedTuple

import jax

from acdc_envs.task import Observation


class Episodes(NamedTuple):
    """Whole episodes of T steps. The last of the T + 1 states is the true final one."""

    observation: jax.Array  # [episodes, T + 1, observation_size]
    achieved_goal: jax.Array  # [episodes, T + 1, goal_size]
    action: jax.Array  # [episodes, T, action_size]
    desired_goal: jax.Array  # [episodes, goal_size]


class Sequel(NamedTuple):
    """What followed each transition, for returns of several steps. An episode's end cuts it."""

    rewards: jax.Array  # [transitions, return_steps - 1], zero beyond the cut
    length: jax.Array  # [transitions]
    last_obs: Observation


class Batch(NamedTuple):
    """Transitions. There is no terminal flag: a time limit is always bootstrapped through."""

    obs: Observation
    action: jax.Array
    reward: jax.Array
    next_obs: Observation
    sequel: Sequel | None = None

    @property
    def bootstrap_obs(self) -> Observation:
        """The state whose value completes each return."""
        return self.sequel.last_obs if self.sequel else self.next_obs


class Progress(NamedTuple):
    """Work done before this moment. Runs in one program share it, so `lax.cond` on it is cheap."""

    episodes: jax.Array
    updates: jax.Array
    updates_this_epoch: jax.Array


Metrics = dict[str, jax.Array]
