"""The interface of every replay strategy, built in or a user's own."""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.core.component import Component
from acdc_jax.core.data import Batch, Episodes, Metrics, NStep, Progress
from acdc_jax.replay.buffer import Buffer


class Strategy(Component):
    """Chooses what to replay. As it stands: uniform transitions with their original goals.

    Methods are pure and describe one run. `state` is any pytree of arrays; it is checkpointed.
    """

    return_steps: int = setting(1, "rewards in a critic's target, before it bootstraps", at_least=1)

    def init(self, capacity: int, key: jax.Array) -> Any:
        """The state for an empty buffer of `capacity` episodes."""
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
        """Once a cycle, after `episodes` went into `slots` of `buffer` (see `Buffer.insert`)."""
        return state

    def sample(
        self, state: Any, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[Any, Batch]:
        """Once a gradient step: the next state, and `size` transitions."""
        slot_key, transition_key = jax.random.split(key)
        return state, self.transitions(buffer, buffer.draw_evenly(size, slot_key), transition_key)

    def update(self, state: Any, buffer: Buffer, progress: Progress, key: jax.Array) -> Any:
        """Once a gradient step, in the agent's compiled update: train what the strategy learns."""
        return state

    def after_updates(self, state: Any, buffer: Buffer, progress: Progress, keys: jax.Array) -> Any:
        """Once a cycle, after its gradient steps: train what no sample of the cycle depends on.

        `progress` is that of the first step, and `keys` holds the key that `update` got at each.
        Work that falls due every few steps belongs here, since a `lax.cond` in `update` makes a
        GPU wait for its host at every one.
        """
        return state

    def end_epoch(self, state: Any, success_rate: jax.Array) -> Any:
        """After each evaluation."""
        return state

    def metrics(self, state: Any, buffer: Buffer) -> Metrics:
        """Scalars to log at the end of an epoch."""
        return {}

    def _draw(self, buffer: Buffer, cumulative: jax.Array, size: int, key: jax.Array) -> Batch:
        """From episodes in proportion to the weights that `buffer.cumulate` was given."""
        slot_key, transition_key = jax.random.split(key)
        return self.transitions(buffer, buffer.draw(cumulative, size, slot_key), transition_key)

    def transitions(self, buffer: Buffer, slots: jax.Array, key: jax.Array) -> Batch:
        """One transition from each of `slots`, at a uniform step."""
        steps = jax.random.randint(key, slots.shape, 0, self.task.spec.horizon)
        return self.batch(buffer, slots, steps, buffer.episodes.desired_goal[slots])

    def batch(self, buffer: Buffer, slots: jax.Array, steps: jax.Array, goals: jax.Array) -> Batch:
        """The given transitions, rewarded for how the next state meets `goals`."""
        stored = buffer.episodes

        def obs_at(times: jax.Array) -> Observation:
            seen = stored.observation[slots, times], stored.achieved_goal[slots, times]
            return Observation(*seen, goals)

        def reward_at(times: jax.Array) -> jax.Array:
            achieved = stored.achieved_goal[slots, times]
            return self.task.replay_reward(achieved, goals).astype(jnp.float32)

        action, after = stored.action[slots, steps], steps + 1
        batch = Batch(obs_at(steps), action, reward_at(after), obs_at(after))
        if self.return_steps == 1:
            return batch
        ahead = jnp.arange(1, self.return_steps)
        length = jnp.minimum(self.return_steps - 1, self.task.spec.horizon - after)
        rewards = jax.vmap(lambda count: reward_at(after + count), out_axes=1)(ahead)
        rewards = jnp.where(ahead <= length[:, None], rewards, 0)
        return batch._replace(sequel=NStep(rewards, length, obs_at(after + length)))
