"""The report's statistics. A curve has a value for each epoch, and a score one for each seed."""

import chex
import numpy as np
from scipy import integrate

# Success rates are stored to float32's precision, and a median or a mean rounds again.
DECIMALS = 6


def window_length(epochs: int, window: int) -> int:
    """Return how many of `epochs` a final score averages: `window`, or about a fifth if it is 0."""
    return min(epochs, window or max(1, round(epochs / 5)))


def deviation(scores: np.ndarray) -> float | None:
    """Return the sample standard deviation of `scores`, or None if there are fewer than two."""
    return float(scores.std(ddof=1)) if len(scores) > 1 else None


def time_to_threshold(curve: np.ndarray, threshold: float) -> int | None:
    """Return the first epoch, from 1, when `curve` reaches `threshold`, or None (Appendix B.2)."""
    chex.assert_rank(curve, 1)
    reached = np.flatnonzero(curve.round(DECIMALS) >= threshold)
    return int(reached[0]) + 1 if reached.size else None


def steps_to_reach(curve: np.ndarray, steps: np.ndarray, threshold: float) -> float:
    """Return the steps at which `curve` first crosses `threshold`, or infinity if it never does.

    The curve runs straight from 0 through each evaluation, so the result is finer than an epoch.
    """
    chex.assert_equal_shape([curve, steps])
    if (epoch := time_to_threshold(curve, threshold)) is None:
        return np.inf
    crossing = slice(epoch - 1, epoch + 1)
    return float(np.interp(threshold, np.append(0, curve)[crossing], np.append(0, steps)[crossing]))


def cumulative_regret(curve: np.ndarray) -> float:
    """Return the sum over epochs of one minus the success rate in `curve` (Eq. 19)."""
    chex.assert_rank(curve, 1)
    return float(np.sum(1 - curve))


def regret_in_steps(curve: np.ndarray, steps: np.ndarray, budget: int) -> float:
    """Return the area above `curve`, evaluated at `steps`, over the first `budget` steps.

    The curve runs straight from 0 through each evaluation. Eq. 19 credits a whole epoch with the
    success at its end, which would flatter long epochs.
    """
    chex.assert_equal_shape([curve, steps])
    times = np.concatenate([[0], steps[steps < budget], [budget]])
    success = np.interp(times, np.append(0, steps), np.append(0, curve))
    return float(integrate.trapezoid(1 - success, times))
