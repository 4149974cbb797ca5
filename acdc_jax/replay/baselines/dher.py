"""Dynamic hindsight experience replay (Fang et al. 2018), on goals that stand still."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_jax.core.data import Batch, Episodes, Metrics, Progress
from acdc_jax.replay.base import Strategy
from acdc_jax.replay.baselines.groups import in_groups
from acdc_jax.replay.buffer import Buffer

GROUP = 256
_MATCHED_SHARE = 0.8
_RECENT_EPISODES = 100
# Cells this many apart on an axis share an entry. A match is checked against the stored episode,
# so sharing can hide one but never makes one up.
_WRAP = 128
_ENTRIES = _WRAP**3


class DherState(NamedTuple):
    """DHER's tables of visited and desired cells, and the matches between episodes in them."""

    latest_visit: jax.Array  # For each cell: slot × horizon + step.
    latest_wish: jax.Array  # For each cell: the slot whose goal it holds.
    succeeded: jax.Array  # For each slot: at any step.
    visit: jax.Array  # For each slot: the latest visit to its goal's cell.
    is_match: jax.Array
    cumulative: jax.Array
    matched_share: jax.Array


class Dher(Strategy):
    """`dher`: gives a failed episode's goal to another episode that passed through it."""

    dher_cell: float = setting(0.01, "side of the cells in which goals count as equal", above=0)

    def init(self, capacity: int, key: jax.Array) -> DherState:
        table, never = jnp.zeros(_ENTRIES, jnp.int32), jnp.zeros(capacity, bool)
        visit = jnp.zeros(capacity, jnp.int32)
        return DherState(table, table, never, visit, never, jnp.zeros(capacity), jnp.zeros(()))

    def observe(
        self,
        state: DherState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> DherState:
        horizon, is_stored = self.task.spec.horizon, slots < buffer.capacity
        visited = jnp.where(
            is_stored[:, None], self._entry(episodes.achieved_goal[:, :-1]), _ENTRIES
        )
        visits = slots[:, None] * horizon + jnp.arange(horizon)
        wished = jnp.where(is_stored, self._entry(episodes.desired_goal), _ENTRIES)
        reached = self.task.success(episodes.achieved_goal[:, 1:], episodes.desired_goal[:, None])
        state = state._replace(
            latest_visit=_set_in_order(state.latest_visit, visited.ravel(), visits.ravel()),
            latest_wish=_set_in_order(state.latest_wish, wished, slots),
            succeeded=state.succeeded.at[slots].set(reached.any(axis=1)),
        )
        return self._match(state, buffer)

    def sample(
        self, state: DherState, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[DherState, Batch]:
        horizon = self.task.spec.horizon

        def draw(key: jax.Array) -> Batch:
            match_key, slot_key, step_key = jax.random.split(key, 3)
            wisher = buffer.draw(state.cumulative, GROUP, match_key)
            visitor, visit_step = jnp.divmod(state.visit[wisher], horizon)
            plain = buffer.draw_evenly(GROUP, slot_key)
            matched = jnp.arange(GROUP) < state.matched_share * GROUP
            steps = jax.random.randint(
                step_key, (GROUP,), 0, jnp.where(matched, visit_step + 1, horizon)
            )
            goals = buffer.episodes.desired_goal[jnp.where(matched, wisher, plain)]
            return self.batch(buffer, jnp.where(matched, visitor, plain), steps, goals)

        return state, in_groups(draw, GROUP, size, key)

    def metrics(self, state: DherState, buffer: Buffer) -> Metrics:
        return {"matches": state.is_match.sum(), "matched_share": state.matched_share}

    def _match(self, state: DherState, buffer: Buffer) -> DherState:
        goals, slots = buffer.episodes.desired_goal, jnp.arange(buffer.capacity)
        entries = self._entry(goals)
        visit = state.latest_visit[entries]
        visitor, step = jnp.divmod(visit, self.task.spec.horizon)
        # The visitor's slot may hold a newer episode by now.
        achieved = buffer.episodes.achieved_goal[visitor, step]
        is_match = jnp.all(self._cell(achieved) == self._cell(goals), axis=1) & (visitor != slots)
        is_match &= buffer.filled & ~state.succeeded & (state.latest_wish[entries] == slots)

        recent = buffer.filled & (buffer.ages < _RECENT_EPISODES)
        failure_rate = jnp.sum(recent & ~state.succeeded) / jnp.maximum(recent.sum(), 1)
        share = jnp.floor(_MATCHED_SHARE * GROUP * failure_rate) / GROUP * is_match.any()
        cumulative = buffer.cumulate(is_match.astype(jnp.float32))
        return state._replace(
            visit=visit, is_match=is_match, cumulative=cumulative, matched_share=share
        )

    def _cell(self, goals: jax.Array) -> jax.Array:
        return jnp.round(goals[..., :3] / (self.dher_cell * self.goal_unit)).astype(jnp.int32)

    def _entry(self, goals: jax.Array) -> jax.Array:
        cell = self._cell(goals) % _WRAP
        return jnp.sum(cell * _WRAP ** jnp.arange(cell.shape[-1]), axis=-1)


def _set_in_order(table: jax.Array, indices: jax.Array, values: jax.Array) -> jax.Array:
    """`table[indices] = values`, where the last of equal indices wins on every device."""
    order = jnp.arange(len(indices))
    table = table.at[indices].set(-1).at[indices].max(order)
    return table.at[indices].set(values[table[indices]])
