"""The interface of every replay strategy, built in or a user's own."""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.sensing import for_policy
from acdc_envs.settings import setting
from acdc_envs.task import Observation, Task
from acdc_jax.core.component import Component, inherits
from acdc_jax.core.data import Batch, Episodes, Metrics, NStep, Progress
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.endings import as_paid


class Strategy(Component):
    """A replay strategy, which chooses the transitions that an agent learns from.

    This base class replays uniform transitions with their original goals. Subclass it, and override
    what differs. Its methods are pure and describe one run. Their `state` is any pytree of arrays,
    which is checkpointed. A slot is an episode's index in the `Buffer`, and a cycle is one round of
    collecting episodes and then taking gradient steps.
    """

    uses_waypoints: bool = True  # The trainer sets it from the agent's features.
    gives_future: bool = False  # It sets this one if the agent `reads_future`.
    dataset_episodes: int = 0  # Those in the buffer before the first cycle. The wave sets it.
    return_steps: int = setting(1, "rewards in a critic's target, before it bootstraps", at_least=1)
    goal_unit: float = setting(
        1.0, "the length that counts as a metre when episodes are scored", static=True, above=0
    )

    def init(self, capacity: int, key: jax.Array) -> Any:
        """Return the strategy's state for an empty buffer of `capacity` episodes."""
        return ()

    def observe(
        self,
        state: Any,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> Any:
        """Return the state after the new `episodes` were stored in `slots` of `buffer`.

        The loop calls this once a cycle, before any gradient step can draw them. `slots` has one
        entry for each episode, which is `buffer.capacity` if it was not stored (`Buffer.insert`).
        A dataset comes whole, in one call before the first cycle. An offline cycle stores nothing.
        """
        return state

    def sample(
        self, state: Any, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[Any, Batch]:
        """Return the next state, and a `Batch` of `size` transitions drawn from `buffer`.

        The loop calls this once for each gradient step.
        """
        slot_key, transition_key = jax.random.split(key)
        return state, self.transitions(buffer, buffer.draw_evenly(size, slot_key), transition_key)

    def feedback(self, state: Any, batch: Batch, errors: jax.Array) -> Any:
        """Return the state after the agent has learned from `batch`, which `sample` gave.

        `errors` has the size of each transition's error, which for a critic is its TD error.
        """
        return state

    @property
    def takes_feedback(self) -> bool:
        """Whether the strategy overrides `feedback`, so that the agent must report its errors."""
        return not inherits(self, Strategy, "feedback")

    def update(self, state: Any, buffer: Buffer, progress: Progress, key: jax.Array) -> Any:
        """Train whatever the strategy learns, and return its next state.

        The loop calls this once for each gradient step, in the agent's compiled update.
        """
        return state

    def after_updates(self, state: Any, buffer: Buffer, progress: Progress, keys: jax.Array) -> Any:
        """Train what none of this cycle's samples depend on, and return the next state.

        The loop calls this once a cycle, after its gradient steps. `progress` is that of the first
        step, and `keys` holds the key that `update` got at each. Work that falls due every few
        steps belongs here, since a `lax.cond` in `update` makes a GPU wait for its host at every
        step.
        """
        return state

    def end_epoch(self, state: Any, success_rate: jax.Array) -> Any:
        """Return the state after an epoch's evaluation, whose `success_rate` is from 0 to 1."""
        return state

    def metrics(self, state: Any, buffer: Buffer) -> Metrics:
        """Return the scalars to log at the end of an epoch, by name."""
        return {}

    def goal_features(self, goals: jax.Array) -> jax.Array:
        """Return the part of `goals` by which episodes are compared, in metres as in the papers."""
        return self.task.goal_features(goals) / self.goal_unit

    def draw(self, buffer: Buffer, cumulative: jax.Array, size: int, key: jax.Array) -> Batch:
        """Return `size` transitions, from episodes drawn by the weights given to `cumulate`."""
        slot_key, transition_key = jax.random.split(key)
        return self.transitions(buffer, buffer.draw(cumulative, size, slot_key), transition_key)

    def transitions(self, buffer: Buffer, slots: jax.Array, key: jax.Array) -> Batch:
        """Return a `Batch` of one transition from each episode in `slots`, at a uniform step.

        `slots` has the shape [transitions], and may repeat. Each transition keeps its episode's
        goal. Override this to relabel goals.
        """
        steps = jax.random.randint(key, slots.shape, 0, buffer.lengths(slots))
        return self.batch(buffer, slots, steps, buffer.episodes.desired_goal[slots])

    def batch(self, buffer: Buffer, slots: jax.Array, steps: jax.Array, goals: jax.Array) -> Batch:
        """Return the transitions at `steps` of the episodes in `slots`, with `goals` as desired.

        `slots` and `steps` have the shape [transitions], and `goals` [transitions, goal_size]. Each
        reward is computed from how the next state meets its goal, and keeps whatever else a
        Gymnasium environment paid. With `return_steps` above 1, the batch also holds the later
        steps of each n-step return. A task's waypoint replaces a goal.
        """
        stored, ends = buffer.episodes, buffer.lengths(slots)
        steps = steps % ends if stored.ending else steps  # Never a step of padding.

        def obs_at(times: jax.Array) -> Observation:
            seen = stored.observation[slots, times], stored.achieved_goal[slots, times]
            return Observation(*seen, goals)

        def reward_at(times: jax.Array) -> jax.Array:
            achieved = stored.achieved_goal[slots, times]
            return self.task.replay_reward(achieved, goals).astype(jnp.float32)

        if self.uses_waypoints:
            goals = self.task.waypoint_towards(*for_policy(self.task, obs_at(steps))[1:])
        after = steps + 1
        batch = Batch(obs_at(steps), stored.action[slots, steps], reward_at(after), obs_at(after))
        if self.gives_future:
            horizon = self.task.spec.horizon
            times = jnp.minimum(after[:, None] + jnp.arange(horizon), horizon)
            batch = batch._replace(future=stored.achieved_goal[slots[:, None], times])
        if self.return_steps > 1:
            ahead = jnp.arange(1, self.return_steps)
            length = jnp.minimum(self.return_steps - 1, ends - after)
            rewards = jax.vmap(reward_at, 1, 1)(after[:, None] + ahead)
            rewards = jnp.where(ahead <= length[:, None], rewards, 0)
            batch = batch._replace(sequel=NStep(rewards, length, obs_at(after + length)))
        if not stored.ending or stored.ending.reward_terms is None:
            return batch
        is_own_goal = (goals == stored.desired_goal[slots]).all(axis=1)
        return as_paid(batch, stored.ending, slots, steps, is_own_goal)


def feature_size(task: Task) -> int:
    """Return the length of the vector that the task's `goal_features` gives for one goal."""
    return jax.eval_shape(task.goal_features, jnp.zeros(task.spec.goal_size)).size
