"""Prioritised experience replay (Schaul et al. 2016), in its proportional form."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from acdc_envs.settings import setting
from acdc_jax.core.data import Batch, Episodes, Metrics, Progress
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.hindsight import Hindsight

# A wide tree is a shallow one, and each level costs a gather.
_CHILDREN = 16


class SumTree(NamedTuple):
    """Masses that are drawn from and changed in logarithmic time.

    The first level holds them in rows, and each further level holds the sums of the last one's.
    """

    levels: list[jax.Array]

    @classmethod
    def empty(cls, size: int) -> "SumTree":
        """Return a tree of `size` masses of zero."""
        rows = -(-size // _CHILDREN)
        return cls([jnp.zeros((rows, _CHILDREN)), *(cls.empty(rows).levels if rows > 1 else [])])

    def set(self, indices: jax.Array, masses: jax.Array) -> "SumTree":
        """Return the tree with `masses` at `indices`. Of those at one index, the largest stays."""
        chex.assert_equal_shape([indices, masses])
        levels = []
        for level in self.levels:
            place = jnp.divmod(indices, _CHILDREN)
            levels.append(level.at[place].set(0).at[place].max(masses))
            indices = place[0]  # That of an episode that was not stored may be out of range.
            masses = levels[-1].at[indices].get(mode="fill", fill_value=0).sum(axis=-1)
        return SumTree(levels)

    def find(self, shares: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return the indices at which the running sum passes `shares` of all, and their masses."""
        points, rows = shares * self.levels[-1].sum(), jnp.arange(len(shares))
        indices = jnp.zeros(len(shares), int)
        for level in reversed(self.levels):
            masses = level[indices]
            starts = masses @ jnp.triu(jnp.ones((_CHILDREN, _CHILDREN)), 1)
            # However the sums round, a child without mass is never chosen.
            is_begun = (starts <= points[:, None]) & (masses > 0)
            child = jnp.max(is_begun * jnp.arange(_CHILDREN), axis=1)
            points, indices = points - starts[rows, child], indices * _CHILDREN + child
        return indices, masses[rows, child]


class PerState(NamedTuple):
    """Each transition's p^α, the highest there has been, and the latest batch's mean weight."""

    tree: SumTree
    highest: jax.Array
    mean_weight: jax.Array


class Per(Hindsight):
    """`per`: replays transitions by the size of their last error, and relabels as `her` does."""

    per_alpha: float = setting(0.6, "α, the power of a priority; 0 is uniform", at_least=0)
    per_beta: float = setting(
        0.4, "β, the power of the importance weights at the start", at_least=0, at_most=1
    )
    per_updates: int = setting(100_000, "gradient steps over which β rises to 1", at_least=1)
    per_epsilon: float = setting(1e-3, "ε, which a priority has beyond its error", above=0)

    def init(self, capacity: int, key: jax.Array) -> PerState:
        return PerState(SumTree.empty(capacity * self.task.spec.horizon), *jnp.ones(2))

    def observe(
        self,
        state: PerState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> PerState:
        """Give each new transition the highest priority so far, so that it is soon replayed."""
        steps = jnp.arange(horizon := self.task.spec.horizon)
        is_real = (slots < buffer.capacity)[:, None] & (steps < episodes.length[:, None])
        tree = state.tree.set(slots[:, None] * horizon + steps, is_real * state.highest)
        return state._replace(tree=tree)

    def sample(
        self, state: PerState, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[PerState, Batch]:
        """Draw one transition from each of `size` equal parts of the mass, with its weight."""
        draw_key, time_key, choice_key = jax.random.split(key, 3)
        shares = (jnp.arange(size) + jax.random.uniform(draw_key, (size,))) / size
        indices, masses = state.tree.find(shares)
        beta = optax.linear_schedule(self.per_beta, 1.0, self.per_updates)(progress.updates)
        weights = (masses.min() / masses) ** beta  # (N·P)^−β over the batch's largest.
        slots, steps = jnp.divmod(indices, self.task.spec.horizon)
        tries = jnp.tile(steps, (self.relabel_tries, 1))
        batch = self.relabelled(buffer, slots, tries, time_key, choice_key)
        state = state._replace(mean_weight=weights.mean())
        return state, batch._replace(weights=weights, origin=indices)

    def feedback(self, state: PerState, batch: Batch, errors: jax.Array) -> PerState:
        masses = (errors + self.per_epsilon) ** self.per_alpha
        highest = jnp.maximum(state.highest, masses.max())
        return state._replace(tree=state.tree.set(batch.origin, masses), highest=highest)

    def metrics(self, state: PerState, buffer: Buffer) -> Metrics:
        return {"importance_weight": state.mean_weight}
