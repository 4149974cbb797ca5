"""Adaptive curriculum planning (Algorithm 1), and the ablations that sample from it directly."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting, settings_of
from acdc_jax.core.data import Batch, Episodes, Metrics, Progress
from acdc_jax.replay import scores, travel
from acdc_jax.replay.base import feature_size
from acdc_jax.replay.buffer import Buffer, sampling_metrics
from acdc_jax.replay.hindsight import Hindsight

# λ's clock counts the paper's cycles, whatever the width of ours.
EPISODES_PER_TICK = 20
_SCALINGS = {
    "minmax": scores.min_max_scale,
    "rank": scores.rank_scale,
    "travel": travel.travel_scale,
}


class CurriculumState(NamedTuple):
    """Each episode's scores and sampling weight, λ (the weight of quality) and its growth η."""

    diversity: jax.Array  # Unscaled. A travel has an entry for each coordinate.
    quality: jax.Array
    eta: jax.Array
    quality_weight: jax.Array
    weights: jax.Array
    cumulative: jax.Array
    learner: Any = ()  # For a subclass that learns its weights.


class Curriculum(Hindsight):
    """`ac`: replays episodes in proportion to their combined score, F = diversity + λ·quality."""

    window: int = setting(2, "goals in each window of the diversity score", at_least=2)
    diversity_scaling: Literal["minmax", "rank", "none", "pair", "travel"] = setting(
        "minmax", "minmax or rank over the buffer, the authors' none or pair, or our score, travel"
    )
    quality_sigma: float = setting(0.2, "σ of the quality score", above=0)
    quality_floor: float = setting(0.0, "lowest quality score", at_least=0, at_most=1)
    lambda_initial: float = setting(0.1, "λ₀, the first weight of quality", above=0)
    lambda_max: float = setting(1e30, "λ is held below this", above=0, at_most=1e30)
    fixed_lambda: float = setting(
        0.0, "if above 0, λ stays at this value", at_least=0, at_most=1e30
    )
    eta_base: float = setting(0.01, "η_base, λ's growth every 20 episodes", at_least=0)
    eta_smoothing: float = setting(
        0.7, "weight of η's target in its average", at_least=0, at_most=1
    )
    threshold_low: float = setting(
        0.3, "success rate below which the agent struggles", at_least=0, at_most=1
    )
    threshold_high: float = setting(
        0.65, "success rate above which it masters", at_least=0, at_most=1
    )
    growth_struggling: float = setting(0.5, "factor on η_base while struggling", at_least=0)
    growth_learning: float = setting(1.0, "factor on η_base while learning", at_least=0)
    growth_mastering: float = setting(2.0, "factor on η_base while mastering", at_least=0)
    recency: float = setting(
        0.0, "weights are multiplied by this power of how new an episode is", at_least=0
    )

    def check(self) -> None:
        if self.window > feature_size(self.task) and "window" not in self.ignores:
            raise UsageError(
                f"window {self.window} always scores zero on this task's goals: "
                f"use at most their dimension, {feature_size(self.task)}"
            )
        if self._by_travel and self.window != Curriculum.window:
            raise UsageError("window has no effect on travel: give another diversity_scaling too")
        if self.lambda_initial > self.lambda_max:
            raise UsageError(
                f"lambda_initial ({self.lambda_initial}) exceeds lambda_max ({self.lambda_max})"
            )
        if self.threshold_low > self.threshold_high:
            raise UsageError(
                f"threshold_low ({self.threshold_low}) exceeds "
                f"threshold_high ({self.threshold_high})"
            )

    def init(self, capacity: int, key: jax.Array) -> CurriculumState:
        zeros = jnp.zeros(capacity)
        eta = jnp.asarray(self.eta_base, jnp.float32)
        diversity = jnp.zeros((capacity, feature_size(self.task))) if self._by_travel else zeros
        return CurriculumState(diversity, zeros, eta, self._quality_weight(eta, 0), zeros, zeros)

    def observe(
        self,
        state: CurriculumState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> CurriculumState:
        diversity, quality = self._diversity(buffer, episodes), self._quality(episodes)
        state = state._replace(
            diversity=state.diversity.at[slots].set(diversity),
            quality=state.quality.at[slots].set(quality),
            quality_weight=self._quality_weight(state.eta, progress.episodes),
        )
        state = self.reweigh(state, buffer, episodes, slots, progress, key)
        return state._replace(cumulative=buffer.cumulate(self.sampling_weights(state, buffer)))

    def reweigh(
        self,
        state: CurriculumState,
        buffer: Buffer,
        episodes: Episodes,
        slots: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> CurriculumState:
        """Return the state with this cycle's sampling weights, once the new episodes are scored."""
        return state._replace(weights=self.priorities(state, buffer))

    def sampling_weights(self, state: CurriculumState, buffer: Buffer) -> jax.Array:
        """Return each slot's weight, less what `recency` takes from the older episodes."""
        return state.weights * buffer.newness**self.recency

    def priorities(self, state: CurriculumState, buffer: Buffer) -> jax.Array:
        """Return the priority of each slot of `buffer`, which here is the combined score F."""
        diversity = self.scaled_diversity(state, buffer)
        return scores.combined_score(diversity, state.quality, state.quality_weight)

    def scaled_diversity(self, state: CurriculumState, buffer: Buffer) -> jax.Array:
        """Return each slot's diversity score, scaled as `diversity_scaling` says."""
        scale = _SCALINGS.get(self.diversity_scaling)
        return scale(state.diversity, buffer.filled) if scale else state.diversity

    def sample(
        self, state: CurriculumState, buffer: Buffer, size: int, progress: Progress, key: jax.Array
    ) -> tuple[CurriculumState, Batch]:
        return state, self.draw(buffer, state.cumulative, size, key)

    def end_epoch(self, state: CurriculumState, success_rate: jax.Array) -> CurriculumState:
        target = scores.growth_rate(
            success_rate,
            self.eta_base,
            (self.threshold_low, self.threshold_high),
            (self.growth_struggling, self.growth_learning, self.growth_mastering),
        )
        return state._replace(eta=scores.smooth_growth_rate(state.eta, target, self.eta_smoothing))

    def metrics(self, state: CurriculumState, buffer: Buffer) -> Metrics:
        curriculum = {"lambda": state.quality_weight, "eta": state.eta}
        return curriculum | sampling_metrics(buffer, self.sampling_weights(state, buffer))

    def travel_so_far(self, buffer: Buffer, episodes: Episodes) -> jax.Array:
        """Return the travel of `episodes` up to each step, within the stored starts and goals."""
        stored, filled = buffer.episodes, buffer.filled[:, None]
        ends = self.goal_features(jnp.stack([stored.achieved_goal[:, 0], stored.desired_goal]))
        low = ends.min((0, 1), where=filled, initial=jnp.inf)
        high = ends.max((0, 1), where=filled, initial=-jnp.inf)
        goals = self.goal_features(episodes.achieved_goal)
        return jax.vmap(travel.travel_so_far, (0, None, None))(goals, low, high)

    @property
    def _by_travel(self) -> bool:
        return self.diversity_scaling == "travel"

    def _diversity(self, buffer: Buffer, episodes: Episodes) -> jax.Array:
        if self._by_travel:
            return self.travel_so_far(buffer, episodes)[:, -1]
        achieved = self.goal_features(episodes.achieved_goal)
        diversity = jax.vmap(lambda goals: scores.diversity_score(goals, self.window))(achieved)
        if self.diversity_scaling != "pair":
            return diversity
        # Min-max over the two episodes that one worker stores together.
        partner = diversity[jnp.minimum(jnp.arange(len(diversity)) ^ 1, len(diversity) - 1)]
        return (1 + jnp.nan_to_num(jnp.sign(diversity - partner))) / 2

    def _quality(self, episodes: Episodes) -> jax.Array:
        achieved = self.goal_features(episodes.achieved_goal)
        desired = self.goal_features(episodes.desired_goal)
        quality = jax.vmap(scores.quality_score, (0, 0, None))(
            achieved[:, -1], desired, self.quality_sigma
        )
        return jnp.maximum(quality, self.quality_floor)

    def _quality_weight(self, eta: jax.Array, episodes: jax.Array | int) -> jax.Array:
        ticks = episodes / EPISODES_PER_TICK
        adaptive = scores.quality_weight(self.lambda_initial, eta, ticks, self.lambda_max)
        return jnp.where(self.fixed_lambda > 0, self.fixed_lambda, adaptive)


_CURRICULUM_SETTINGS = frozenset(settings_of(Curriculum).keys() - settings_of(Hindsight).keys())
_CURRICULUM_SETTINGS -= {"recency"}


class DiversityOnly(Curriculum):
    """`ac_d`: replays episodes in proportion to their scaled diversity score."""

    ignores = _CURRICULUM_SETTINGS - {"window", "diversity_scaling"}

    def priorities(self, state: CurriculumState, buffer: Buffer) -> jax.Array:
        """Return each slot's scaled diversity score as its priority."""
        return self.scaled_diversity(state, buffer)


class QualityOnly(Curriculum):
    """`ac_q`: replays episodes in proportion to their quality score."""

    ignores = _CURRICULUM_SETTINGS - {"quality_sigma", "quality_floor"}

    def priorities(self, state: CurriculumState, buffer: Buffer) -> jax.Array:
        """Return each slot's quality score as its priority."""
        return state.quality
