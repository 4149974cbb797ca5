"""The paper's equations as it writes them, in float64 NumPy or exact fractions."""

from fractions import Fraction

import numpy as np
from scipy.special import expit, log_softmax


def diversity(goals, window=2):
    """Eq. 4 to 6. Fractions, since even float64 loses the determinant of five near rows."""
    rows = np.array([[Fraction(float(x)) for x in goal] for goal in goals])
    total = Fraction(0)
    for first in range(len(rows) - window + 1):
        gram = rows[first : first + window] @ rows[first : first + window].T
        total += _determinant(gram) / np.prod(np.diag(gram))
    return float(total)


def _determinant(matrix):
    if len(matrix) == 1 or matrix[0, 0] == 0:
        return matrix[0, 0]
    rest = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:]) / matrix[0, 0]
    return matrix[0, 0] * _determinant(rest)


def quality(final, desired, sigma=0.2):
    """Eq. 7."""
    return np.exp(-np.sum((np.float64(final) - desired) ** 2, axis=-1) / (2 * sigma**2))


def scaled_diversity(episodes, window=2):
    scores = np.array([diversity(goals, window) for goals in episodes])
    return (scores - scores.min()) / np.ptp(scores)


def contrastive(positives, negatives, temperature=0.1, margin=0.5, norm_weight=0.5):
    """Eq. 15 to 17."""
    everyone, count = np.vstack([positives, negatives]).astype(np.float64), len(positives)
    norms = np.linalg.norm(everyone, axis=1)
    units = everyone / norms[:, None]
    contrast = -np.diag(log_softmax(units[:count] @ units.T / temperature, axis=1)).mean()
    return contrast + norm_weight * max(0, norms[count:].mean() - norms[:count].mean() + margin)


def encoding(params, frames, quality_weight):
    """Eq. 14, with the textbook LSTM."""
    layers = params["params"]
    cell = layers["OptimizedLSTMCell_0"]

    def dense(layer, x):
        return x @ np.float64(layer["kernel"]) + np.float64(layer.get("bias", 0))

    hidden = memory = np.zeros((len(frames), 64))
    for frame in np.float64(frames).swapaxes(0, 1):
        i, f, g, o = (dense(cell["i" + x], frame) + dense(cell["h" + x], hidden) for x in "ifgo")
        memory = expit(f) * memory + expit(i) * np.tanh(g)
        hidden = expit(o) * np.tanh(memory)
    stage = dense(layers["stage"], np.full((len(frames), 1), quality_weight))
    return dense(layers["fusion"], np.hstack([hidden, stage]))
