"""Curriculum-guided hindsight experience replay (Fang et al. 2019)."""

import math
from typing import Any

import chex
import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.settings import setting
from acdc_jax.core.data import Batch, Metrics, Progress
from acdc_jax.core.trees import take
from acdc_jax.replay.baselines.groups import in_groups
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.hindsight import Hindsight

CANDIDATES = 128
GROUP = 64
_CONTENDERS = 3


def coverage_gain(goals: jax.Array) -> jax.Array:
    """Return what selecting each of `goals` adds: its similarity to those that it is nearest to.

    A goal is covered by its one nearest neighbour only, so no selection changes another's gain.
    """
    chex.assert_rank(goals, 2)
    squared = jnp.sum(jnp.square(goals[:, None] - goals), axis=-1)
    squared = jnp.where(jnp.eye(len(goals), dtype=bool), jnp.inf, squared)
    gap = jnp.sqrt(squared.min(axis=1))
    similarity = jnp.exp(-jnp.square(jnp.where(gap > 0, gap / gap.mean(), 0)))
    return jnp.zeros(len(goals)).at[squared.argmin(axis=1)].add(similarity)


def lazy_greedy(gain: jax.Array, count: int, key: jax.Array) -> jax.Array:
    """Return `count` indices, each the best by `gain` of three random ones not yet taken."""
    chex.assert_rank(gain, 1)
    # Each winner's rank among those left does not depend on the gains, so all are drawn at once.
    tails = _winning_rank_tails(len(gain), count)
    ranks = jnp.sum(jax.random.uniform(key, (count, 1)) < tails, axis=1)

    def count_in(ranks: jax.Array, turn: jax.Array) -> tuple[jax.Array, None]:
        return ranks + ((jnp.arange(count) > turn) & (ranks >= ranks[turn])), None

    ranks, _ = jax.lax.scan(count_in, ranks, jnp.arange(count), reverse=True)
    return jnp.argsort(-gain)[ranks]


def _winning_rank_tails(size: int, count: int) -> np.ndarray:
    """[turn, r]: the chance that no contender is among the r + 1 best of those left."""
    return np.array(
        [
            [
                math.comb(max(left - r - 1, 0), _CONTENDERS) / math.comb(left, _CONTENDERS)
                for r in range(size)
            ]
            for left in range(size, size - count, -1)
        ]
    )


class Cher(Hindsight):
    """`cher`: replays the hindsight transitions whose goals are varied and near those achieved."""

    cher_growth: float = setting(
        1e-4, "growth of the weight of proximity at each update of an epoch", at_least=0
    )

    def init(self, capacity: int, key: jax.Array) -> jax.Array:
        """Return the first weight of proximity. The state is always the latest such weight."""
        return jnp.ones(())

    def sample(
        self, state: Any, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[jax.Array, Batch]:
        log_weight = progress.updates_this_epoch * jnp.log1p(self.cher_growth)
        weight = jnp.exp(jnp.minimum(log_weight, jnp.log(1e30)))

        def select(key: jax.Array) -> Batch:
            slot_key, transition_key, greedy_key = jax.random.split(key, 3)
            slots = buffer.draw_evenly(CANDIDATES, slot_key)
            batch = self.transitions(buffer, slots, transition_key)
            goals = self.goal_features(batch.obs.desired_goal)
            remaining = goals - self.goal_features(batch.obs.achieved_goal)
            gain = coverage_gain(goals) - weight * jnp.linalg.norm(remaining, axis=1)
            return take(batch, lazy_greedy(gain, GROUP, greedy_key))

        return weight, in_groups(select, GROUP, size, key)

    def metrics(self, state: jax.Array, buffer: Buffer) -> Metrics:
        return {"proximity_weight": state}
