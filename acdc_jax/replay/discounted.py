"""Goals from the discounted future of each transition, which contrastive RL learns from."""

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_jax.core.data import Batch
from acdc_jax.replay.base import Strategy
from acdc_jax.replay.buffer import Buffer


class DiscountedFuture(Strategy):
    """`discounted`: replays uniform transitions, each with a goal that was achieved later.

    The goal achieved k steps later is drawn with the weight γ^k, where γ is `goal_discount`.
    """

    goal_discount: float = setting(0.99, "γ, by which later goals get rarer", above=0, below=1)

    def transitions(self, buffer: Buffer, slots: jax.Array, key: jax.Array) -> Batch:
        (step_key, offset_key), horizon = jax.random.split(key), buffer.lengths(slots)
        steps = jax.random.randint(step_key, slots.shape, 0, horizon)
        # The inverse of the distribution function of a geometric law, cut at the episode's end.
        log_discount = jnp.log(self.goal_discount)
        mass = jax.random.uniform(offset_key, slots.shape) * jnp.expm1(
            (horizon - steps) * log_discount
        )
        later = steps + 1 + (jnp.log1p(mass) / log_discount).astype(int)
        goals = buffer.episodes.achieved_goal[slots, later.clip(max=horizon)]
        return self.batch(buffer, slots, steps, goals)
