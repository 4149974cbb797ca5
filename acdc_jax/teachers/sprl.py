"""Self-paced RL (Klink et al. 2021): a Gaussian creeps towards the target. SciPy steps it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Its slow submodules load on first use.

from acdc_envs.settings import setting
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.teachers.base import PacedTeacher, Student

_TARGET_SAMPLES = 64
_KL_SAMPLES = 64
_INITIAL_STD, _STD_FLOOR = 1 / 4, 1 / 40
_FLOOR_HOLDS_ABOVE_KL = 8000
_SMALLEST_STD = 1e-4


class SprlState(NamedTuple):
    """The Gaussian and the latest contexts, in the unit cube of contexts, with their returns."""

    gaussian: jax.Array  # The mean, and the logarithm of each coordinate's deviation.
    points: jax.Array
    scores: jax.Array
    episodes: jax.Array


class Problem(NamedTuple):
    """The inputs of the constrained optimisation by which `next_gaussian` takes one step."""

    state: SprlState
    targets: Any
    target_std: Any
    noise: Any  # Fixed standard normal draws, so that the estimate of a KL is smooth.
    threshold: Any
    kl_step: Any


class Sprl(PacedTeacher):
    """`sprl`: draws contexts from a Gaussian that nears the task's own in steps of bounded KL."""

    sprl_kl_step: float = setting(0.25, "largest KL between one Gaussian and the next", above=0)
    sprl_target_std: float = setting(
        0.01, "the target's density is that of its samples, each blurred by this", above=0
    )

    def init(self, key: jax.Array) -> SprlState:
        points = jnp.zeros((self.episodes_per_update, len(self.space.free)))
        gaussian = jnp.array([[0.5], [np.log(_INITIAL_STD)]]) + points[:2]
        return SprlState(gaussian, points, points[:, 0], jnp.zeros((), int))

    def propose(self, state: SprlState, number: jax.Array, key: jax.Array) -> jax.Array:
        mean, std = state.gaussian[0], jnp.exp(state.gaussian[1])
        noise = jax.random.truncated_normal(key, -mean / std, (1 - mean) / std)
        return self.space.from_unit(mean + std * noise)

    def observe(
        self, state: SprlState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[SprlState, Metrics]:
        slot, score = state.episodes % self.episodes_per_update, self.score(attempt)
        points = state.points.at[slot].set(self.space.to_unit(attempt.context))
        state = SprlState(
            state.gaussian, points, state.scores.at[slot].set(score), state.episodes + 1
        )
        is_due = slot == self.episodes_per_update - 1
        gaussian = jax.lax.cond(is_due, lambda: self._step(state, key), lambda: state.gaussian)
        return state._replace(gaussian=gaussian), {}

    def _step(self, state: SprlState, key: jax.Array) -> jax.Array:
        target_key, noise_key = jax.random.split(key)
        problem = Problem(
            state,
            self.space.to_unit(self.targets(_TARGET_SAMPLES, target_key)),
            self.sprl_target_std / self.space.extent[self.space.free],
            jax.random.normal(noise_key, (_KL_SAMPLES, len(self.space.free))),
            self.return_threshold,
            self.sprl_kl_step,
        )
        return jax.pure_callback(next_gaussian, state.gaussian, problem, vmap_method="sequential")


def gaussian_kl(first: np.ndarray, second: np.ndarray) -> float:
    """Return KL(`first` ‖ `second`) of diagonal Gaussians, each a mean and a log deviation."""
    (mean, log_std), (other_mean, other_log_std) = first, second
    spread = (np.exp(2 * log_std) + (mean - other_mean) ** 2) / np.exp(2 * other_log_std)
    return float(np.sum(other_log_std - log_std + (spread - 1) / 2))


def next_gaussian(problem: Problem) -> np.ndarray:
    """Return the mean and log deviation of the next Gaussian, within `kl_step` of the last.

    While the mean return is below the threshold δ, the step raises the importance-weighted return.
    From δ on, it nears the target distribution and keeps that return at δ or above.
    """
    state, targets, target_std, noise, threshold, kl_step = jax.tree.map(np.float64, problem)
    old = state.gaussian

    def expected_score(new: np.ndarray) -> float:
        logs = [
            scipy.stats.norm.logpdf(state.points, g[0], np.exp(g[1])).sum(1) for g in (new, old)
        ]
        return scipy.special.softmax(logs[0] - logs[1]) @ state.scores

    def target_kl(new: np.ndarray) -> float:
        gaps = (new[0] + np.exp(new[1]) * noise)[:, None] - targets
        log_target = scipy.special.logsumexp(
            -np.sum((gaps / target_std) ** 2, -1) / 2, 1, 1 / len(targets)
        )
        return np.sum(np.log(target_std) - new[1] - 0.5) - log_target.mean()

    bounds: list[Callable[[np.ndarray], float]] = [lambda new: 1 - gaussian_kl(old, new) / kl_step]
    distance, spread = target_kl(old), max(state.scores.std(), 1e-6)
    floor = _STD_FLOOR if distance > _FLOOR_HOLDS_ABOVE_KL else _SMALLEST_STD
    if state.scores.mean() < threshold:
        return _minimise(lambda new: -expected_score(new) / spread, bounds, old, floor)
    bounds.append(lambda new: (expected_score(new) - threshold) / spread)
    return _minimise(lambda new: target_kl(new) / max(distance, 1), bounds, old, floor)


def _minimise(cost: Callable, bounds: list[Callable], old: np.ndarray, floor: float) -> np.ndarray:
    """Keeping each of `bounds` at or above 0. If the solver fails to, nothing moves."""
    # In units of the old deviation, a step is of order one however narrow the Gaussian is.
    units = np.stack([np.exp(old[1]), np.ones_like(old[1])])
    lowest = np.stack([-old[0], np.minimum(np.log(floor) - old[1], 0)]) / units
    highest = np.stack([1 - old[0], -old[1]]) / units

    def moved(step: np.ndarray) -> np.ndarray:
        return old + units * step.reshape(old.shape)

    step = scipy.optimize.minimize(
        lambda step: cost(moved(step)),
        np.zeros(old.size),
        method="SLSQP",
        bounds=scipy.optimize.Bounds(lowest.ravel(), highest.ravel()),
        constraints={"type": "ineq", "fun": lambda step: [f(moved(step)) for f in bounds]},
    ).x
    is_allowed = all(bound(moved(step)) >= -1e-3 for bound in bounds)
    return (moved(step) if is_allowed else old).astype(np.float32)
