"""What passes between the loop, the agents, the replay strategies and the teachers."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation, Outcome, Task

# The one metric of an update that is no scalar, and goes to the strategy and not to the log.
ERRORS = "transition_errors"


class Ending(NamedTuple):
    """The lengths of episodes that may be short, and what a Gymnasium environment's paid."""

    length: jax.Array  # [episodes]
    terminated: Any = None  # [episodes]. Whether it ended by itself, without success.
    reward_terms: Any = None  # [episodes, T, 3], as `acdc_envs.tasks.gym.rewards.Terms`


class Episodes(NamedTuple):
    """Whole episodes with room for T steps, as a buffer stores them.

    State T + 1 is the true final one. Beyond its `length` an episode stands still.
    """

    observation: jax.Array  # [episodes, T + 1, observation_size]
    achieved_goal: jax.Array  # [episodes, T + 1, goal_size]
    action: jax.Array  # [episodes, T, action_size]
    desired_goal: jax.Array  # [episodes, goal_size]
    ending: Ending | None = None

    @classmethod
    def of(cls, attempts: "Attempt") -> "Episodes":
        """Return the part of a batch of attempts that a buffer stores."""
        (observation, achieved, desired), terms = attempts.obs, attempts.reward_terms
        ending = None if terms is None else Ending(attempts.length, attempts.terminated, terms)
        return cls(observation, achieved, attempts.action, desired[:, -1], ending)

    @property
    def length(self) -> jax.Array:
        """The steps that each episode really took. It is stored only where it can vary."""
        if self.ending:
            return self.ending.length
        return self.action.__array_namespace__().full(self.action.shape[:-2], self.action.shape[-2])


class Attempt(NamedTuple):
    """One episode of at most T steps, as a teacher sees it. Beyond its `length` lies padding."""

    context: jax.Array
    obs: Observation  # [T + 1, ...]
    action: jax.Array  # [T, action_size]
    reward: jax.Array  # [T], zero beyond the end
    length: jax.Array
    success: jax.Array  # At its last step.
    terminated: jax.Array  # Whether it ended of itself, and not by its time limit.
    reward_terms: jax.Array | None = None  # [T, 3], from a Gymnasium environment.

    @classmethod
    def of(
        cls, context: jax.Array, obs: Observation, action: jax.Array, steps: Outcome, length: Any
    ) -> "Attempt":
        """Build an attempt from the outcomes of T `steps`, of which the first `length` count."""
        reward = jnp.where(jnp.arange(len(action)) < length, steps.reward, 0.0)
        success, terminated = steps.success[length - 1], steps.terminated[length - 1]
        return cls(context, obs, action, reward, length, success, terminated)

    @property
    def live(self) -> jax.Array:
        """A mask of shape [T], which is true for the steps that were really taken."""
        return jnp.arange(len(self.reward)) < self.length

    def discounted_return(self, discount: float) -> jax.Array:
        """Return the sum of the rewards, with that of step t weighted by `discount` ** t."""
        return jnp.sum(self.reward * discount ** jnp.arange(self.reward.shape[-1]), axis=-1)


class Steps(NamedTuple):
    """Consecutive steps of several environments, with the shape [time, environments, ...].

    When an environment's episode ends, its next step belongs to a new one.
    """

    obs: Observation
    action: jax.Array  # As drawn, before it was clipped.
    outcome: Outcome
    next_obs: Observation  # Of the same episode, even if it has ended.
    context: jax.Array
    age: jax.Array  # The number of earlier steps in the same episode.
    ended: jax.Array  # Whether the episode ended here, for any reason.
    valid: jax.Array  # If not, the physics exploded and the step holds zeros.


class NStep(NamedTuple):
    """The steps after each transition, for an n-step return. An episode's end cuts them short."""

    rewards: jax.Array  # [transitions, return_steps - 1], zero beyond the cut
    length: jax.Array  # [transitions]
    last_obs: Observation


class Batch(NamedTuple):
    """Transitions for one gradient step, along the first axis of every field.

    With `return_steps` above 1, `sequel` holds the later steps of each n-step return. A time limit
    is no termination, so targets always bootstrap through it.
    """

    obs: Observation
    action: jax.Array
    reward: jax.Array
    next_obs: Observation
    sequel: NStep | None = None
    terminated: jax.Array | None = None  # At `bootstrap_obs`. None of our goal tasks ever is.
    # From a Gymnasium environment: what staying at `bootstrap_obs` would pay at each step.
    lingering: jax.Array | None = None
    weights: jax.Array | None = None  # Importance weights, from a strategy that takes feedback.
    origin: Any = None  # Whatever that strategy needs to find these transitions again.
    # [transitions, T, goal_size], if the agent `reads_future`: the goals achieved from `next_obs`
    # on, with the episode's last repeated.
    future: jax.Array | None = None

    def weighted_mean(self, losses: jax.Array, errors: jax.Array) -> tuple[jax.Array, "Metrics"]:
        """Return the mean of `losses` under `weights`, and the metric that reports `errors`.

        Both have the transitions on their last axis, and may have critics on another, whose losses
        are summed and whose errors' sizes are averaged. Without weights there is no metric.
        """
        if self.weights is None:
            return losses.mean(axis=-1).sum(), {}
        sizes = jnp.abs(errors).reshape(-1, len(self.weights)).mean(axis=0)
        return jnp.mean(self.weights * losses, axis=-1).sum(), {ERRORS: sizes}

    @property
    def bootstrap_obs(self) -> Observation:
        """The observation whose value completes each return: `next_obs`, or the n-th next one."""
        return self.sequel.last_obs if self.sequel else self.next_obs


class Progress(NamedTuple):
    """The training episodes and gradient steps that a run has completed before this moment.

    The runs of a sweep's wave share these counts, so a `lax.cond` on them runs one branch only. The
    exception is `episodes` with an on-policy agent or without goals, where it counts those ended.
    """

    episodes: jax.Array
    updates: jax.Array
    updates_this_epoch: jax.Array

    @classmethod
    def none(cls) -> "Progress":
        """Return the progress of a run that has not begun."""
        return cls(*jnp.zeros(3, int))


Metrics = dict[str, jax.Array]


def blank_observation(task: Task, *batch: int) -> Observation:
    """Return an observation of zeros for `task`, with these leading axes."""
    goal = jnp.zeros((*batch, task.spec.goal_size))
    return Observation(jnp.zeros((*batch, task.spec.observation_size)), goal, goal)


def over_batch_axes(function: Callable[[Observation], Any], obs: Observation) -> Any:
    """Apply `function`, which takes one observation, to `obs` with any leading batch axes."""
    for _ in obs.observation.shape[:-1]:
        function = jax.vmap(function)
    return function(obs)
