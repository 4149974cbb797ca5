"""What the loops note as they go, and the metrics that follow from it."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.loop.schedules import EpisodeSchedule
from acdc_jax.loop.teaching import TeachingLog


class RoundLog(NamedTuple):
    """What a round of whole episodes leaves for the metrics. Without updates, its losses are 0."""

    losses: Metrics
    reward_span: jax.Array
    success: jax.Array
    last: Observation
    teaching: TeachingLog
    faults: Metrics

    @classmethod
    def of(
        cls,
        attempts: Attempt,
        faults: Metrics,
        training: jax.Array,
        valid: jax.Array,
        losses: Metrics,
        span: jax.Array,
        teaching: TeachingLog,
    ) -> "RoundLog":
        """Return the log of a round. `span` is that of the rewards in a sample of the buffer."""
        faults = faults | {"dropped_episodes": ~valid}
        if attempts.reward_terms is not None:
            faults["padded_steps"] = training * (attempts.reward.shape[1] - attempts.length)
            # A sample could miss a Gymnasium environment's rare penalty.
            live = jax.vmap(lambda attempt: attempt.live)(attempts)
            low, high = reward_span(attempts.reward, valid[:, None] & live)
            span = jnp.stack([jnp.minimum(span[0], low), jnp.maximum(span[1], high)])
        last = jax.tree.map(lambda field: field[:, -1], attempts.obs)
        return cls(losses, span, attempts.success, last, teaching, faults)

    def metrics(self, schedule: EpisodeSchedule, epoch: jax.Array, of_parts: Metrics) -> Metrics:
        """Return the metrics of an epoch's stacked logs, with those `of_parts` among them."""
        cycles = schedule.cycles
        learned = jnp.maximum(cycles - schedule.overlap * (epoch == 0), 1)

        def evaluated(values: jax.Array) -> jax.Array:
            return jax.lax.collapse(values[cycles:], 0, 2)[: schedule.eval_episodes]

        return {
            **schedule.task.evaluation_metrics(jax.tree.map(evaluated, self.last)),
            **of_parts,
            "success_rate": evaluated(self.success).mean(),
            "train_success_rate": self.success[:cycles].mean(),
            **{name: values[:cycles].sum() / learned for name, values in self.losses.items()},
            **reward_metrics(self.reward_span[:cycles]),
            **{name: counts.sum() for name, counts in self.faults.items()},
        }


def reward_span(rewards: jax.Array, present: jax.Array | None = None) -> jax.Array:
    """Return the lowest and the highest of the `rewards` that are `present`."""
    lowest = rewards.min(where=present, initial=jnp.inf)
    return jnp.stack([lowest, rewards.max(where=present, initial=-jnp.inf)])


def reward_metrics(spans: jax.Array) -> Metrics:
    """Return an epoch's extremes from its cycles' spans, to check the task's `reward_range`."""
    return {"lowest_reward": spans[:, 0].min(), "highest_reward": spans[:, 1].max()}
