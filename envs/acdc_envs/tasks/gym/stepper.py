"""Environments behind a pure function, from an episode's seed and actions to its latest step.

A request is a row: the digits of the seed, the number of actions so far, a ticket and the latest
action. The ticket is a hash of the seed and the earlier actions, and an environment waits under the
one that it gave out last. If none waits, as after a resume, the answer's ticket is `UNKNOWN`. The
request then comes again with all the actions, and the episode is played again from its seed.
"""

import collections
import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from acdc_envs.tasks.gym.factories import Factory, make_env
from acdc_envs.tasks.gym.probe import Probe, flatten, success_in
from acdc_envs.tasks.gym.rewards import Judge, Terms

# A float32 holds each digit of a seed or a ticket exactly.
SEED_DIGITS, SEED_BASE = 3, 1024
TICKET_DIGITS, UNKNOWN = 4, -1
# In place of the number of actions, for an episode that is over.
NO_REQUEST = -1
# One episode in this many is played twice, to see whether it repeats.
_REPEAT_PERIOD = 64


class Status(NamedTuple):
    """What follows the observation and the goals in an answer's row. The ticket comes last."""

    reward: float = 0.0
    scale: float = 1.0  # These three are the reward's `Terms`.
    offset: float = 0.0
    bonus: float = 0.0
    lingering: float = 0.0  # What staying in this state would pay at each step.
    success: float = 0.0
    stopped: float = 0.0  # The episode is over, for any reason.
    failed: float = 0.0  # It terminated without success.
    goal_moved: float = 0.0


@dataclasses.dataclass
class _Episode:
    env: gymnasium.Env
    obs: Any
    goal: np.ndarray
    ticket: bytes
    actions: list[np.ndarray] = dataclasses.field(default_factory=list)
    status: Status = dataclasses.field(default_factory=Status)
    usual_rest: float = 0.0  # The most that a step without success paid beyond `compute_reward`.


def answer_size(probe: Probe) -> int:
    """Return the length of the row that answers a request."""
    return probe.observation_size + 2 * probe.goal_size + len(Status._fields) + TICKET_DIGITS


def seeds_in(requests: np.ndarray) -> np.ndarray:
    """Return the seed of each row of `requests`."""
    return requests[:, :SEED_DIGITS].astype(int) @ SEED_BASE ** np.arange(SEED_DIGITS)


class Stepper:
    """The environments of one process, of which it makes as many as are needed at once."""

    def __init__(self, factory: Factory, probe: Probe, horizon: int) -> None:
        self._factory, self._probe, self._horizon = factory, probe, horizon
        self._free: list[gymnasium.Env] = []
        # The oldest is first. The runs of a wave may play equal episodes.
        self._waiting: dict[bytes, list[_Episode]] = collections.defaultdict(list)
        self._widest = self._ended = 0
        self.repeats_episodes = probe.repeats_episodes

    def answer(self, requests: np.ndarray) -> np.ndarray:
        """Return a row for each request. It is NaN for `NO_REQUEST` or a non-finite action."""
        self._widest = max(self._widest, len(requests))
        answers = np.full((len(requests), answer_size(self._probe)), np.nan, np.float32)
        counts, seeds = requests[:, SEED_DIGITS], seeds_in(requests)
        tickets, actions = np.split(requests[:, SEED_DIGITS + 1 :], [TICKET_DIGITS], axis=1)
        for row in np.flatnonzero((counts != NO_REQUEST) & np.isfinite(requests).all(axis=1)):
            seed, count = int(seeds[row]), int(counts[row])
            given = actions[row].reshape(-1, *self._probe.actions.shape)[:count]
            ticket = tickets[row].astype(np.uint16).tobytes()
            if len(given) == 1 and ticket in self._waiting:
                answers[row] = self._play(self._take(ticket), seed, given)
            elif len(given) == min(count, self._horizon):
                answers[row] = self._play(self._begin(seed), seed, given)
            else:
                answers[row, -1] = UNKNOWN
        return answers

    def _begin(self, seed: int) -> _Episode:
        obs, _ = (env := self._spare()).reset(seed=seed)
        return _Episode(env, obs, np.array(obs["desired_goal"]), _hash(seed.to_bytes(4)))

    def _play(self, episode: _Episode, seed: int, actions: np.ndarray) -> np.ndarray:
        for action in actions:
            self._step(episode, action)
        seen, count = flatten(episode.obs), len(episode.actions)
        if count >= self._horizon or episode.status.stopped:
            self._check_repeat(episode, seed, seen)
            self._free.append(episode.env)
        elif not count and self._probe.repeats_starts:  # Many starts are never played.
            self._free.append(episode.env)
        else:
            self._waiting[episode.ticket].append(episode)
        return np.concatenate([seen, episode.status, np.frombuffer(episode.ticket, np.uint16)])

    def _step(self, episode: _Episode, action: np.ndarray) -> None:
        obs, paid, terminated, truncated, info = episode.env.step(self._scaled(action))
        paid, success = float(paid), success_in(info)
        plain, scale, offset, rest = self._judge.split(obs, paid, info)
        if not success:
            episode.usual_rest = max(episode.usual_rest, rest)
        # Meeting this goal earned any more than that, so no other goal would.
        bonus = max(0.0, rest - episode.usual_rest)
        terms = Terms(scale, offset - bonus, bonus)
        lingering = Terms(episode.status.scale, episode.status.offset).of(plain)
        moved = (obs["desired_goal"] != episode.goal).any()
        flags = success, terminated or truncated, terminated and not success, moved
        episode.obs, episode.status = obs, Status(paid, *terms, lingering, *flags)
        episode.ticket = _hash(episode.ticket + action.tobytes())
        episode.actions.append(action.copy())

    def _scaled(self, action: np.ndarray) -> np.ndarray:
        space = self._probe.actions
        scaled = space.low + (action + 1.0) / 2 * (space.high - space.low)
        return scaled.clip(space.low, space.high).astype(space.dtype)

    def _check_repeat(self, episode: _Episode, seed: int, last: np.ndarray) -> None:
        """What survives a reset may show only in episodes that the probe never reached."""
        self._ended += 1
        if not self.repeats_episodes or self._ended % _REPEAT_PERIOD != 1:
            return
        obs, _ = episode.env.reset(seed=seed)
        for action in episode.actions:
            obs, _, terminated, truncated, _ = episode.env.step(self._scaled(action))
            if terminated or truncated:
                break
        again = flatten(obs).astype("f")
        self.repeats_episodes = np.array_equal(again, last.astype("f"), equal_nan=True)

    @functools.cached_property
    def _judge(self) -> Judge:
        return self._probe.judge(make_env(self._factory))

    def _take(self, ticket: bytes) -> _Episode:
        episode = self._waiting[ticket].pop(0)
        if not self._waiting[ticket]:
            del self._waiting[ticket]
        return episode

    def _spare(self) -> gymnasium.Env:
        if self._free:
            return self._free.pop()
        # Training and evaluation may each have a batch under way. Any more were abandoned.
        if sum(map(len, self._waiting.values())) >= 2 * self._widest:
            return self._take(next(iter(self._waiting))).env
        return make_env(self._factory)


def _hash(history: bytes) -> bytes:
    return hashlib.blake2b(history, digest_size=2 * TICKET_DIGITS).digest()
