"""ALP-GMM (Portelas et al. 2019): practise where returns change. scikit-learn fits the mixture."""

import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.settings import setting
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.teachers.base import Student, Teacher

_HISTORY = 500
_MOST_COMPONENTS = 10


class Mixture(NamedTuple):
    """A Gaussian mixture over the unit cube of contexts. Spare components have zero `progress`."""

    progress: jax.Array
    means: jax.Array
    factors: jax.Array  # Cholesky factors of the covariances.


class AlpState(NamedTuple):
    """The fitted mixture, past contexts with their returns, and the rows for the next fit."""

    mixture: Mixture
    points: jax.Array
    scores: jax.Array
    recent: jax.Array  # Each row is a point, then its progress.
    episodes: jax.Array


class AlpGmm(Teacher):
    """`alp_gmm`: draws contexts from a Gaussian mixture, by absolute learning progress."""

    alp_period: int = setting(100, "episodes between fits, and in each", at_least=3)
    alp_uniform_share: float = setting(0.1, "share of uniform contexts", at_least=0, at_most=1)

    def init(self, key: jax.Array) -> AlpState:
        size = len(self.space.free)
        mixture = Mixture(*(jnp.zeros((_MOST_COMPONENTS, *[size] * rank)) for rank in range(3)))
        history = jnp.zeros((_HISTORY, size)), jnp.zeros(_HISTORY)
        return AlpState(
            mixture, *history, jnp.zeros((self.alp_period, size + 1)), jnp.zeros((), int)
        )

    def propose(self, state: AlpState, number: jax.Array, key: jax.Array) -> jax.Array:
        component_key, noise_key, choice_key, uniform_key = jax.random.split(key, 4)
        progress, means, factors = state.mixture
        chosen = jax.random.categorical(component_key, jnp.log(progress))
        point = means[chosen] + factors[chosen] @ jax.random.normal(noise_key, means.shape[1:])
        is_uniform = jax.random.bernoulli(choice_key, self.alp_uniform_share) | ~progress.any()
        return jnp.where(is_uniform, self.space.uniform(uniform_key), self.space.from_unit(point))

    def observe(
        self, state: AlpState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[AlpState, Metrics]:
        point, score = self.space.to_unit(attempt.context), self.score(attempt)
        seen = state.episodes
        distances = jnp.linalg.norm(state.points - point, axis=1)
        nearest = jnp.where(jnp.arange(_HISTORY) < seen, distances, jnp.inf).argmin()
        progress = jnp.where(seen > 0, jnp.abs(score - state.scores[nearest]), 0)
        recent = state.recent.at[seen % self.alp_period].set(jnp.append(point, progress))

        def refit() -> Mixture:
            seed = jax.random.bits(key)
            return jax.pure_callback(fit, state.mixture, recent, seed, vmap_method="sequential")

        return AlpState(
            jax.lax.cond((seen + 1) % self.alp_period == 0, refit, lambda: state.mixture),
            state.points.at[seen % _HISTORY].set(point),
            state.scores.at[seen % _HISTORY].set(score),
            recent,
            seen + 1,
        ), {"learning_progress": progress}


def fit(recent: jax.Array, seed: jax.Array) -> Mixture:
    """Fit mixtures of two to ten full-covariance Gaussians, and return the one of lowest AIC.

    Each row of `recent` is a point of the unit cube, and then its learning progress.
    """
    from sklearn.exceptions import ConvergenceWarning  # Slow to load, and used only here.
    from sklearn.mixture import GaussianMixture

    rows = np.asarray(recent, np.float64)
    sizes = range(2, min(_MOST_COMPONENTS, len(rows)) + 1)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fits = [GaussianMixture(size, random_state=int(seed)).fit(rows) for size in sizes]
    best = min(fits, key=lambda mixture: mixture.aic(rows))
    factors = np.linalg.cholesky(best.covariances_[:, :-1, :-1])
    fields = best.means_[:, -1].clip(0), best.means_[:, :-1], factors
    spare = [np.zeros((_MOST_COMPONENTS - len(field), *field.shape[1:])) for field in fields]
    return Mixture._make(
        np.concatenate(pair, dtype="f") for pair in zip(fields, spare, strict=True)
    )
