"""Diversity-based trajectory and goal selection with hindsight (Dai et al. 2021)."""

import dataclasses
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_jax.core.data import Batch, Episodes, Metrics, Progress
from acdc_jax.core.trees import take
from acdc_jax.replay.baselines.groups import in_groups
from acdc_jax.replay.baselines.kdpp import sample_k_dpp
from acdc_jax.replay.buffer import Buffer, sampling_metrics
from acdc_jax.replay.hindsight import Hindsight
from acdc_jax.replay.scores import diversity_score

CANDIDATES = 100
GROUP = 64


def goal_kernel(goals: jax.Array, width: float) -> jax.Array:
    """Return the matrix of a Gaussian kernel of this `width` between all pairs of `goals`."""
    chex.assert_rank(goals, 2)
    return jnp.exp(-jnp.sum(jnp.square(goals[:, None] - goals), axis=-1) / (2 * width**2))


class DtgshState(NamedTuple):
    """Each episode's sampling weight, their running sum, and a batch's share of uniform picks."""

    weights: jax.Array
    cumulative: jax.Array
    uniform_share: jax.Array  # Of the latest batch.


class Dtgsh(Hindsight):
    """`dtgsh`: draws candidates from diverse episodes, and replays a subset with diverse goals."""

    dtgsh_cap: float = setting(1e30, "highest diversity of an episode", above=0, at_most=1e30)
    dtgsh_width: float = setting(0.1, "width of the kernel between goals", above=0)

    def init(self, capacity: int, key: jax.Array) -> DtgshState:
        return DtgshState(jnp.zeros(capacity), jnp.zeros(capacity), jnp.zeros(()))

    def observe(
        self,
        state: DtgshState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> DtgshState:
        diversity = jax.vmap(diversity_score)(self.goal_features(episodes.achieved_goal))
        weights = state.weights.at[slots].set(jnp.minimum(diversity, self.dtgsh_cap))
        return state._replace(weights=weights, cumulative=buffer.cumulate(weights))

    def sample(
        self, state: DtgshState, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[DtgshState, Batch]:
        # The candidates hold as many original goals as a group would under plain hindsight.
        rate = 1 - (1 - self.relabel_rate) * GROUP / CANDIDATES
        relabeller = dataclasses.replace(self, relabel_rate=rate)

        def select(key: jax.Array) -> tuple[Batch, jax.Array]:
            slot_key, transition_key, subset_key = jax.random.split(key, 3)
            slots = buffer.draw(state.cumulative, CANDIDATES, slot_key)
            batch = relabeller.transitions(buffer, slots, transition_key)
            kernel = goal_kernel(self.goal_features(batch.obs.desired_goal), self.dtgsh_width)
            chosen, exact = sample_k_dpp(kernel, GROUP, subset_key)
            return take(batch, chosen), jnp.arange(GROUP) >= exact

        batch, is_uniform = in_groups(select, GROUP, size, key)
        return state._replace(uniform_share=is_uniform.mean()), batch

    def metrics(self, state: DtgshState, buffer: Buffer) -> Metrics:
        return {"uniform_share": state.uniform_share} | sampling_metrics(buffer, state.weights)
