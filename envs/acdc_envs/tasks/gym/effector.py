"""Which entries of a Gymnasium environment's observation say where its effector is."""

import re

import jax
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.task import Observation

# A position follows the sum of its actions more closely than this, and a velocity does not.
_LEAST_CORRELATION = 0.55


class Entries(str):
    """Text such as `0:3`, or `none`. Called with an observation, it returns those entries."""

    def __call__(self, obs: Observation) -> jax.Array | None:
        return None if self == "none" else obs.observation[slice(*map(int, self.split(":")))]


def checked_entries(text: str, observation_size: int, goal_size: int) -> Entries:
    """Return `text` as entries, or raise `UsageError` if they cannot be an effector's position."""
    bounds = re.fullmatch(r"(\d+):(\d+)", text, re.ASCII)
    start, stop = map(int, bounds.groups()) if bounds else (0, 0)
    if text != "none" and not start < stop <= min(observation_size, start + goal_size):
        raise UsageError(
            f"effector must be none, or START:STOP for 1 to {goal_size} of the observation's "
            f"{observation_size} entries, such as 0:{min(goal_size, 3)}, not {text!r}"
        )
    return Entries(text)


def find_effector(first: Observation, summed: np.ndarray, later: Observation) -> str:
    """Return the entries that go where the first actions say, beside an object that lies still.

    Each row holds an episode's `first` observation, the sum of some random actions, and the
    observation after those. If no entries do that, the result is `none`.
    """
    size = min(3, summed.shape[1], first.achieved_goal.shape[1])
    if size < 2 or first.observation.shape[1] < size:
        return "none"
    starts, ends = (
        np.lib.stride_tricks.sliding_window_view(obs.observation, size, axis=1)
        for obs in (first, later)
    )
    moves, objects = ends - starts, first.achieved_goal[:, None, :size]
    follows = (_standard(moves) * _standard(summed[:, None, :size])).mean(axis=(0, 2))
    is_alone = _usual(moves) > 50 * _usual(later.achieved_goal - first.achieved_goal)
    is_near = _usual(starts - objects) < 5 * _usual(first.desired_goal - first.achieved_goal)
    start = np.argmax(follows := follows * (is_alone & is_near))
    return f"{start}:{start + size}" if follows[start] > _LEAST_CORRELATION else "none"


def _standard(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-30)


def _usual(vectors: np.ndarray | jax.Array) -> np.ndarray:
    return np.median(np.linalg.norm(vectors, axis=-1), axis=0)
