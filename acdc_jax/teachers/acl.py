"""Automated curriculum learning (Graves et al. 2017): an Exp3.S bandit over a grid of contexts."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.teachers.base import Student, Teacher


class AclState(NamedTuple):
    """The bandit's weight and latest return for each cell, and the range of changes in return."""

    log_weights: jax.Array
    scores: jax.Array  # Each cell's latest.
    least_change: jax.Array
    most_change: jax.Array
    episodes: jax.Array


def share_weights(log_weights: jax.Array, share: jax.Array) -> jax.Array:
    """Return `log_weights` after each arm passes `share` of its weight evenly to the others.

    This is the mixing step of Exp3.S.
    """
    chex.assert_rank(log_weights, 1)
    weights = jax.nn.softmax(log_weights)
    mixed = (1 - share) * weights + share * (1 - weights) / (len(weights) - 1)
    return jnp.log(jnp.maximum(mixed, jnp.finfo(float).tiny))


class Acl(Teacher):
    """`acl`: a bandit that favours the cells of a grid of contexts where returns change most."""

    acl_cells: int = setting(2500, "about how many cells the grid has in all", at_least=2)
    acl_lr: float = setting(0.025, "η, the bandit's step size", above=0)
    acl_exploration: float = setting(0.2, "share of uniform cells", above=0, at_most=1)

    def init(self, key: jax.Array) -> AclState:
        zeros = jnp.zeros(self._grid).ravel()
        return AclState(zeros, zeros, jnp.array(jnp.inf, float), jnp.zeros(()), jnp.zeros((), int))

    def probabilities(self, state: AclState) -> jax.Array:
        """Return the probability of drawing each cell of the grid, with exploration included."""
        even = self.acl_exploration / len(state.scores)
        return (1 - self.acl_exploration) * jax.nn.softmax(state.log_weights) + even

    def propose(self, state: AclState, number: jax.Array, key: jax.Array) -> jax.Array:
        cell_key, inside_key = jax.random.split(key)
        cell = jax.random.choice(cell_key, len(state.scores), p=self.probabilities(state))
        corner = jnp.array(jnp.unravel_index(cell, self._grid))
        inside = jax.random.uniform(inside_key, corner.shape)
        return self.space.from_unit((corner + inside) / self._grid[0])

    def observe(
        self, state: AclState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[AclState, Metrics]:
        corner = (self.space.to_unit(attempt.context) * self._grid[0]).astype(int)
        cell, score = jnp.ravel_multi_index(tuple(corner), self._grid, "clip"), self.score(attempt)
        change = jnp.abs(score - state.scores[cell])
        least = jnp.minimum(state.least_change, change)
        most = jnp.maximum(state.most_change, change)
        payoff = jnp.where(most > least, 2 * (change - least) / (most - least) - 1, 0)
        gain = self.acl_lr * payoff / self.probabilities(state)[cell]
        episodes = state.episodes + 1
        log_weights = share_weights(state.log_weights.at[cell].add(gain), 1 / episodes)
        state = AclState(log_weights, state.scores.at[cell].set(score), least, most, episodes)
        return state, {}

    @property
    def _grid(self) -> tuple[int, ...]:
        dimensions = len(self.space.free)
        return (max(2, round(self.acl_cells ** (1 / dimensions))),) * dimensions
