"""What an environment's steps would have paid for other goals.

Replay keeps no `info`. It asks `compute_reward` about the two goals alone, which gives the *plain*
reward, and each step keeps the `Terms` that turn that into what the environment pays.
"""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from acdc_envs.errors import SimulationError

ROW_BY_ROW = "compute_reward is wrong on batches, so it is called once for each goal, which is slow"
# Single calls check every row until this many have agreed, and then a few rows of each batch.
_CHECKED_AT_FIRST, _CHECKED_LATER = 8192, 8
_ROUNDING = 1e-5


class Terms(NamedTuple):
    """A step pays `scale` × the plain reward + `offset`, and for its own goal a `bonus` too."""

    scale: float = 1.0
    offset: float = 0.0
    bonus: float = 0.0

    def of(self, plain: Any, is_own_goal: Any = False) -> Any:
        """Return what the step pays for a goal whose plain reward is `plain`."""
        return self.scale * plain + self.offset + is_own_goal * self.bonus


class Split(NamedTuple):
    """A step's plain reward, two of its `Terms`, and what it paid beyond `compute_reward`."""

    plain: float
    scale: float = 1.0
    offset: float = 0.0
    rest: float = 0.0


class Judge:
    """The `compute_reward` of an environment that is never stepped, so that its state is fixed.

    `info` is what the plain reward is given. `goals` are some that differ from one another.
    Unless it `batches`, it is called once for each goal.
    """

    def __init__(
        self, env: gymnasium.Env, info: Mapping, goals: Sequence[np.ndarray], batches: bool = True
    ) -> None:
        self._compute, self._info, self._goals = env.get_wrapper_attr("compute_reward"), info, goals
        self._lock, self._rng, self._agreed = threading.Lock(), np.random.default_rng(0), 0
        # A batch's `info` is one dictionary in Gymnasium-Robotics, and an array of them in SB3.
        self._batch_infos: list[Callable] = [lambda _: info, lambda rows: np.full(rows, info)]
        self._batch_infos *= batches

    @property
    def batches(self) -> bool:
        """Whether `compute_reward` has been right on batches so far."""
        return bool(self._batch_infos)

    def reward(self, achieved: Any, desired: Any, info: Mapping | None = None) -> float:
        """Return the reward for one pair of goals, which is the plain one unless given `info`."""
        found = self._compute(achieved, desired, self._info if info is None else info)
        return float(np.asarray(found).item())

    def rewards(self, achieved: np.ndarray, desired: np.ndarray, quiet: bool = False) -> np.ndarray:
        """Return the plain reward for each row, from one call for as long as that proves right."""
        with self._lock:
            while self._batch_infos:
                if (found := self._checked_batch(achieved, desired)) is not None:
                    return found
                del self._batch_infos[0]
                if not (self._batch_infos or quiet):
                    logging.getLogger(__name__).warning(ROW_BY_ROW)
            return np.array([*map(self.reward, achieved, desired)])

    def unmet_goal(self, achieved: np.ndarray) -> np.ndarray | None:
        """Return a goal for which `achieved` earns another reward than for itself, or None."""
        best = self.reward(achieved, achieved)
        return next((g for g in self._goals if differ(self.reward(achieved, g), best)), None)

    def split(self, obs: Mapping, paid: float, info: Mapping) -> Split:
        """Return the parts of the reward that a step `paid`, along with `obs` and `info`."""
        achieved, desired = obs["achieved_goal"], obs["desired_goal"]
        plain, best = self.reward(achieved, desired), self.reward(achieved, achieved)
        told_best = self.reward(achieved, achieved, info)
        if differ(plain, best) and abs(paid - plain) + abs(told_best - best) < _ROUNDING:
            return Split(plain)
        told, scale = self.reward(achieved, desired, info), 1.0
        if (other := self.unmet_goal(achieved)) is not None:
            gap = self.reward(achieved, other) - best
            told_gap = self.reward(achieved, other, info) - told_best
            scale = told_gap / gap if differ(told_gap, gap, 1e-3) else 1.0
        if differ(told - told_best, scale * (plain - best), 1e-2, 1e-4 * (1 + abs(told))):
            raise SimulationError(
                "what compute_reward reads from info changes how it compares the goals. Replay "
                "can keep a factor and an added term for each step, and no more"
            )
        return Split(plain, scale, _excess(paid, scale * plain), _excess(paid, told))

    def _checked_batch(self, achieved: np.ndarray, desired: np.ndarray) -> np.ndarray | None:
        count = len(achieved)
        try:
            # Copies, since a function that misreads a batch may also write to it.
            found = self._compute(achieved.copy(), desired.copy(), self._batch_infos[0](count))
            found = np.asarray(found, float).reshape(count)
        except Exception:  # It comes from the user's code, which may raise anything.
            return None
        is_trusted = self._agreed >= _CHECKED_AT_FIRST
        rows = self._rng.integers(count, size=_CHECKED_LATER) if is_trusted else np.arange(count)
        singly = [*map(self.reward, achieved[rows], desired[rows])]
        if not np.allclose(found[rows], singly, rtol=1e-4, atol=_ROUNDING, equal_nan=True):
            return None
        self._agreed += len(rows)
        return found


def differ(one: float, other: float, share: float = _ROUNDING, amount: float = _ROUNDING) -> bool:
    """Say whether two rewards differ by more than rounding. NaN differs from nothing."""
    return abs(one - other) > amount + share * abs(other)


def _excess(paid: float, expected: float) -> float:
    """Rounding is none, and a NaN stays one."""
    return (paid - expected) * differ(paid, expected)
