"""Prioritised level replay (Jiang et al. 2021), scored by regret against the best return seen."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.teachers.base import Student, Teacher


class Levels(NamedTuple):
    """The contexts kept for replay, each with its regret, best return and latest episode."""

    contexts: jax.Array
    regrets: jax.Array  # -∞ where a slot is empty.
    best_returns: jax.Array
    last_played: jax.Array


class PlrState(NamedTuple):
    """The levels kept for replay, and the count of episodes seen."""

    levels: Levels
    episodes: jax.Array


class Plr(Teacher):
    """`plr`: replays contexts that have high regret or are stale, and tries uniform new ones."""

    needs_values = True

    plr_levels: int = setting(100, "contexts kept for replay", at_least=1)
    plr_replay_rate: float = setting(0.85, "share of replayed contexts", at_least=0, at_most=1)
    plr_temperature: float = setting(0.45, "a level's weight is rank^(-1 / this)", above=0)
    plr_staleness: float = setting(0.15, "share drawn by staleness", at_least=0, at_most=1)

    def init(self, key: jax.Array) -> PlrState:
        count, zeros = self.plr_levels, jnp.zeros(self.plr_levels)
        contexts = jnp.zeros((count, len(self.space.low)))
        return PlrState(
            Levels(contexts, zeros - jnp.inf, zeros, zeros.astype(int)), jnp.array(0, int)
        )

    def probabilities(self, state: PlrState) -> jax.Array:
        """Return the probability of replaying each level, by its regret's rank and staleness."""
        filled = jnp.isfinite(state.levels.regrets)
        ranks = 1 + jnp.argsort(jnp.argsort(-state.levels.regrets))
        by_rank = filled * ranks ** (-1 / self.plr_temperature)
        by_age = filled * (state.episodes - state.levels.last_played)
        shares = jnp.array([1 - self.plr_staleness, self.plr_staleness])
        return shares @ jnp.stack([by_rank / by_rank.sum(), by_age / by_age.sum()])

    def propose(self, state: PlrState, number: jax.Array, key: jax.Array) -> jax.Array:
        level_key, choice_key, uniform_key = jax.random.split(key, 3)
        level = jax.random.choice(level_key, state.levels.contexts, p=self.probabilities(state))
        replays = jax.random.bernoulli(choice_key, self.plr_replay_rate) & (state.episodes > 0)
        return jnp.where(replays, level, self.space.uniform(uniform_key))

    def observe(
        self, state: PlrState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[PlrState, Metrics]:
        levels = state.levels
        matches = (levels.contexts == attempt.context).all(axis=1) & jnp.isfinite(levels.regrets)
        is_known = matches.any()
        slot = jnp.where(is_known, matches.argmax(), levels.regrets.argmin())
        # Under the student's discount, as its values are.
        achieved = attempt.discounted_return(student.discount)
        best = jnp.where(is_known, jnp.maximum(levels.best_returns[slot], achieved), achieved)
        values = jax.vmap(student.value)(attempt.obs)[:-1]
        regret = jnp.maximum(best - values, 0).mean(where=attempt.live)
        slot = jnp.where(is_known | (regret > levels.regrets[slot]), slot, self.plr_levels)
        entry = attempt.context, regret, best, state.episodes
        levels = Levels(*(old.at[slot].set(new) for old, new in zip(levels, entry, strict=True)))
        metrics = {"level_regret": regret}
        return PlrState(levels, state.episodes + 1), metrics
