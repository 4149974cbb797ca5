"""Environments behind a pure function, from an episode's seed and actions to its latest step.

A request is a row: the digits of the seed, the number of actions so far, and those actions. An
environment waits under the request that it answered last, so the next one takes a single step. If
none waits, as after a resume, the episode is played again from its seed.
"""

import collections
from typing import NamedTuple

import gymnasium
import numpy as np

from acdc_envs.gym.factories import Factory, make_env
from acdc_envs.gym.probe import Probe, flatten, success_in

# A float32 holds each digit of a seed exactly.
SEED_DIGITS, SEED_BASE = 3, 1024
# In place of the number of actions, for an episode that is over.
NO_REQUEST = -1


class Status(NamedTuple):
    """What follows the observation and the goals in an answer's row."""

    reward: float = 0.0
    success: float = 0.0
    stopped: float = 0.0  # The episode is over, for any reason.
    failed: float = 0.0  # It terminated without success.
    goal_moved: float = 0.0


class _Waiting(NamedTuple):
    env: gymnasium.Env
    goal: np.ndarray


def answer_size(probe: Probe) -> int:
    """Return the length of the row that answers a request."""
    return probe.observation_size + 2 * probe.goal_size + len(Status._fields)


def seeds_in(requests: np.ndarray) -> np.ndarray:
    """Return the seed of each row of `requests`."""
    return requests[:, :SEED_DIGITS].astype(int) @ SEED_BASE ** np.arange(SEED_DIGITS)


class Stepper:
    """The environments of one process, of which it makes as many as are needed at once."""

    def __init__(self, factory: Factory, probe: Probe) -> None:
        self._factory, self._probe = factory, probe
        self._free: list[gymnasium.Env] = []
        # The oldest is first. The runs of a wave may play equal episodes.
        self._waiting: dict[bytes, list[_Waiting]] = collections.defaultdict(list)
        self._widest = 0

    def answer(self, requests: np.ndarray) -> np.ndarray:
        """Return a row for each request. It is NaN for `NO_REQUEST` or a non-finite action."""
        self._widest = max(self._widest, len(requests))
        answers = np.full((len(requests), answer_size(self._probe)), np.nan, np.float32)
        counts, seeds = requests[:, SEED_DIGITS], seeds_in(requests)
        for row in np.flatnonzero((counts != NO_REQUEST) & np.isfinite(requests).all(axis=1)):
            actions = requests[row, SEED_DIGITS + 1 :].reshape(-1, *self._probe.actions.shape)
            count = int(counts[row])
            answers[row] = self._play(int(seeds[row]), actions[:count], count == len(actions))
        return answers

    def _play(self, seed: int, actions: np.ndarray, is_last: bool) -> np.ndarray:
        prefix, status = seed.to_bytes(4), Status()
        if len(actions) and (key := prefix + actions[:-1].tobytes()) in self._waiting:
            (env, goal), left = self._take(key), actions[-1:]
        else:
            env, left = self._spare(), actions
            obs, _ = env.reset(seed=seed)
            goal = np.array(obs["desired_goal"])
        space = self._probe.actions
        for action in left:
            scaled = space.low + (action + 1.0) / 2 * (space.high - space.low)
            obs, reward, terminated, truncated, info = env.step(
                scaled.clip(space.low, space.high).astype(space.dtype)
            )
            success, moved = success_in(info), (obs["desired_goal"] != goal).any()
            failed = terminated and not success
            status = Status(float(reward), success, terminated or truncated, failed, moved)
        # A start that can be made again holds no environment, since many are never played.
        if is_last or status.stopped or (not len(actions) and self._probe.is_repeatable):
            self._free.append(env)
        else:
            self._waiting[prefix + actions.tobytes()].append(_Waiting(env, goal))
        return np.concatenate([flatten(obs), status])

    def _take(self, key: bytes) -> _Waiting:
        waiting = self._waiting[key].pop(0)
        if not self._waiting[key]:
            del self._waiting[key]
        return waiting

    def _spare(self) -> gymnasium.Env:
        if self._free:
            return self._free.pop()
        # Training and evaluation may each have a batch under way. Any more were abandoned.
        if sum(map(len, self._waiting.values())) >= 2 * self._widest:
            return self._take(next(iter(self._waiting))).env
        return make_env(self._factory)
