"""A replay strategy of your own: prefer episodes that travelled far and were seldom replayed.

acdc check examples.travel:Travel
acdc train fetch_push --replay examples.travel:Travel --travel-power 2
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs import setting
from acdc_jax import Batch, Buffer, Episodes, Hindsight, Progress


class TravelState(NamedTuple):
    travel: jax.Array  # One entry for each slot of the buffer.
    replays: jax.Array
    cumulative: jax.Array


class Travel(Hindsight):
    travel_power: float = setting(1.0, "exponent on the distance travelled", at_least=0)

    def init(self, capacity: int, key: jax.Array) -> TravelState:
        return TravelState(jnp.zeros(capacity), jnp.zeros(capacity), jnp.zeros(capacity))

    def observe(
        self,
        state: TravelState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> TravelState:
        # These slots may have held older episodes, so every entry for them is set anew.
        steps = jnp.linalg.norm(jnp.diff(episodes.achieved_goal, axis=1), axis=-1)
        travel = state.travel.at[slots].set(steps.sum(axis=1))
        replays = state.replays.at[slots].set(0)
        weights = travel**self.travel_power / jnp.sqrt(1 + replays)
        return TravelState(travel, replays, buffer.cumulate(weights))

    def sample(
        self, state: TravelState, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[TravelState, Batch]:
        slot_key, transition_key = jax.random.split(key)
        slots = buffer.draw(state.cumulative, size, slot_key)
        state = state._replace(replays=state.replays.at[slots].add(1))
        return state, self.transitions(buffer, slots, transition_key)

    def metrics(self, state: TravelState, buffer: Buffer) -> dict[str, jax.Array]:
        return {
            "mean_travel": state.travel.mean(where=buffer.filled),
            "most_replays": state.replays.max(),
        }
