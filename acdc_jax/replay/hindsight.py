"""Hindsight experience replay (Andrychowicz et al. 2017), which other strategies build on."""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.settings import setting
from acdc_jax.core.data import Batch
from acdc_jax.replay.base import Strategy
from acdc_jax.replay.buffer import Buffer


class Hindsight(Strategy):
    """`her`: replays uniform transitions, most with a goal that their episode went on to achieve.

    Subclass it to choose the episodes and keep the relabelling: override `sample`, and pass the
    chosen slots to `transitions`.
    """

    relabel_rate: float = setting(
        0.8, "share of transitions given an achieved goal: k / (k + 1)", at_least=0, at_most=1
    )
    relabel_with: Literal["future", "final", "episode"] = setting(
        "future", "the achieved goal of any later state, of the last, or of any after the first"
    )
    relabel_tries: int = setting(
        1, "draws of a step and a goal, until one whose goal is not met already", at_least=1
    )

    other_goal_rate: float = setting(
        0.0,
        "share of all transitions given another episode's desired goal",
        static=True,
        at_least=0,
        at_most=1,
    )

    def transitions(self, buffer: Buffer, slots: jax.Array, key: jax.Array) -> Batch:
        """Return one transition from each episode in `slots`, relabelled in hindsight (Eq. 2).

        `slots` has the shape [transitions]. With the probability `relabel_rate`, a transition's
        goal becomes one that its episode achieved later, and its reward is computed for that goal.
        """
        step_key, time_key, choice_key = jax.random.split(key, 3)
        shape = self.relabel_tries, len(slots)
        steps = jax.random.randint(step_key, shape, 0, buffer.lengths(slots))
        return self.relabelled(buffer, slots, steps, time_key, choice_key)

    def relabelled(
        self, buffer: Buffer, slots: jax.Array, steps: jax.Array, *keys: jax.Array
    ) -> Batch:
        """Return what `transitions` does at `steps`, of shape [tries, transitions], by two keys."""
        time_key, choice_key = keys
        horizon, achieved = buffer.lengths(slots), buffer.episodes.achieved_goal
        earliest = {"future": steps + 1, "final": horizon, "episode": 1}[self.relabel_with]
        goals = achieved[slots, jax.random.randint(time_key, steps.shape, earliest, horizon + 1)]
        relabelled = jax.random.bernoulli(choice_key, self.relabel_rate, slots.shape)
        starts, is_lost = achieved[slots, steps], self.task.is_beyond_recovery
        # The first of the least flawed tries wins. A lost object teaches less than a goal met.
        flaws = relabelled * (self.task.success(starts, goals) + 2 * is_lost(goals))
        rows = (flaws + 4 * is_lost(starts)).argmin(axis=0), jnp.arange(len(slots))
        goals = jnp.where(relabelled[:, None], goals[rows], buffer.episodes.desired_goal[slots])
        if self.other_goal_rate:  # The slots are random already, and a new draw costs launches.
            swapped = np.diff(np.floor(np.arange(len(slots) + 1) * self.other_goal_rate)) > 0
            others = buffer.episodes.desired_goal[jnp.roll(slots, len(slots) // 2)]
            goals = jnp.where(swapped[:, None], others, goals)
        return self.batch(buffer, slots, steps[rows], goals)
