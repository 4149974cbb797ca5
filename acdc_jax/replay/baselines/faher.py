"""Failed-goal-aware hindsight experience replay (Kim et al. 2024)."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.core.data import Batch, Episodes, Metrics, Progress
from acdc_jax.replay.base import feature_size
from acdc_jax.replay.baselines.groups import in_groups
from acdc_jax.replay.baselines.kmeans import k_means, nearest_centre
from acdc_jax.replay.buffer import Buffer, sampling_metrics
from acdc_jax.replay.hindsight import Hindsight

GROUP = 256
_DRAWS_PER_MEMBER = 4


class FaherState(NamedTuple):
    """The latest failed goals, their clusters' centres, and the episodes in each cluster."""

    failed_goals: jax.Array  # A ring.
    failures: jax.Array
    centres: jax.Array
    by_cluster: jax.Array  # Slots, sorted by cluster.
    members: jax.Array  # For each cluster. All are zero until the first fit.


class Faher(Hindsight):
    """`faher`: replays equally many episodes from each cluster of the lately missed goals."""

    faher_goals: int = setting(150, "failed goals that are clustered, and between fits", at_least=1)
    faher_clusters: int = setting(8, "clusters of failed goals", at_least=1, at_most=GROUP)

    def check(self) -> None:
        if self.faher_clusters > self.faher_goals:
            raise UsageError(
                f"faher_clusters ({self.faher_clusters}) exceeds faher_goals ({self.faher_goals})"
            )

    def init(self, capacity: int, key: jax.Array) -> FaherState:
        return FaherState(
            failed_goals=jnp.zeros((self.faher_goals, feature_size(self.task))),
            failures=jnp.zeros((), jnp.int32),
            centres=jnp.zeros((self.faher_clusters, feature_size(self.task))),
            by_cluster=jnp.arange(capacity),
            members=jnp.zeros(self.faher_clusters, jnp.int32),
        )

    def observe(
        self,
        state: FaherState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> FaherState:
        fits_before = self._fits(state)
        state = self._remember_failures(state, episodes, slots < buffer.capacity)
        fresh = k_means(state.failed_goals, self.faher_clusters, key)
        centres = jnp.where(self._fits(state) > fits_before, fresh, state.centres)
        finals = self.goal_features(buffer.episodes.achieved_goal[:, -1])
        is_assigned = buffer.filled & (self._fits(state) > 0)
        cluster = jnp.where(is_assigned, nearest_centre(finals, centres), self.faher_clusters)
        members = jnp.bincount(cluster, length=self.faher_clusters)
        return state._replace(centres=centres, by_cluster=jnp.argsort(cluster), members=members)

    def sample(
        self, state: FaherState, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[FaherState, Batch]:
        turn, cluster = jnp.divmod(jnp.arange(GROUP), self.faher_clusters)
        first = (jnp.cumsum(state.members) - state.members)[cluster]
        is_supplied = turn < self._quotas(state)[cluster]

        def draw(key: jax.Array) -> jax.Array:
            member_key, filler_key = jax.random.split(key)
            place = jax.random.randint(member_key, (GROUP,), first, first + state.members[cluster])
            return jnp.where(
                is_supplied, state.by_cluster[place], buffer.draw_evenly(GROUP, filler_key)
            )

        slot_key, transition_key = jax.random.split(key)
        return state, self.transitions(
            buffer, in_groups(draw, GROUP, size, slot_key), transition_key
        )

    def metrics(self, state: FaherState, buffer: Buffer) -> Metrics:
        quotas = self._quotas(state)
        each = jnp.append(quotas / jnp.maximum(state.members, 1), 0)
        cluster = jnp.searchsorted(jnp.cumsum(state.members), jnp.arange(buffer.capacity), "right")
        # In the order of `by_cluster`, which the effective sample size does not depend on.
        weights = each[cluster] + (GROUP - quotas.sum()) / buffer.size
        shares = {"cluster_fits": self._fits(state), "uniform_share": 1 - quotas.sum() / GROUP}
        return shares | sampling_metrics(buffer, weights)

    def _fits(self, state: FaherState) -> jax.Array:
        return state.failures // self.faher_goals

    def _quotas(self, state: FaherState) -> jax.Array:
        return jnp.minimum(GROUP // self.faher_clusters, _DRAWS_PER_MEMBER * state.members)

    def _remember_failures(
        self, state: FaherState, episodes: Episodes, is_stored: jax.Array
    ) -> FaherState:
        failed = is_stored & ~self.task.success(
            episodes.achieved_goal[:, -1], episodes.desired_goal
        )
        counts = state.failures + jnp.cumsum(failed)
        stays = failed & (counts > counts[-1] - self.faher_goals)  # A wide cycle laps the ring.
        places = jnp.where(stays, (counts - 1) % self.faher_goals, self.faher_goals)
        goals = state.failed_goals.at[places].set(self.goal_features(episodes.desired_goal))
        return state._replace(failed_goals=goals, failures=counts[-1])
