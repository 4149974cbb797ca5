"""Trying an environment once, to learn its sizes and habits, and to refuse what cannot work."""

import contextlib
import copy
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces

from acdc_envs.errors import UsageError
from acdc_envs.task import Observation
from acdc_envs.tasks.gym.effector import find_effector
from acdc_envs.tasks.gym.rewards import Judge, differ

KEYS = ("observation", "achieved_goal", "desired_goal")
_SUCCESS_KEYS = ("is_success", "success")
_EPISODES, _STEPS = 4, 10
# How long to wait for a success that only an episode's last step reports.
_MOST_EPISODES, _MOST_STEPS = 50, 10_000


class Probe(NamedTuple):
    """What a few short episodes of random actions showed of an environment."""

    observation_size: int
    goal_size: int
    actions: spaces.Box
    step_limit: int | None
    verdict_step: int  # The one step that reports success, or 0 if it is not always the same.
    seconds_per_step: float
    repeats_starts: bool  # Whether a seed decides how an episode starts.
    repeats_episodes: bool  # Whether it and the actions decide the rest.
    batches_rewards: bool  # Whether `compute_reward` seems right on many goals at once.
    plain_info: Mapping  # The `info` with which replay calls `compute_reward`.
    goals: list[np.ndarray]
    goal_distance: float  # The median from an achieved goal to the desired one.
    effector: str  # As `find_effector` gives it.
    other_keys: tuple[str, ...]
    uses_jax: bool = False

    def judge(self, env: gymnasium.Env) -> Judge:
        """Return the judge of rewards that `env` makes, which must then never be stepped."""
        env.reset(seed=0)
        return Judge(env, self.plain_info, self.goals, self.batches_rewards)


class _Step(NamedTuple):
    obs: dict[str, np.ndarray]
    reward: float
    info: dict
    seconds: float
    action: Any = None  # Measured from the middle of its range.


def probe(env: gymnasium.Env) -> Probe:
    """Try `env`, and raise `UsageError` with the cause if it cannot be trained on."""
    seen, actions = _checked_spaces(env)
    if not env.has_wrapper_attr("compute_reward"):
        raise UsageError("it has no compute_reward, with which hindsight replay judges other goals")
    # The first seed comes again last, when other episodes have had the chance to leave a trace.
    *episodes, again = (_play(env, seed, _STEPS) for seed in [*range(_EPISODES), 0])
    first, second = (np.array([flatten(s.obs) for s in one], "f") for one in (episodes[0], again))
    steps = [step for episode in episodes for step in episode[1:]]
    verdict_step = 0 if all(_has_verdict(step.info) for step in steps) else _verdict_step(env)
    achieved, desired = (np.array([step.obs[key] for step in steps]) for key in KEYS[1:])
    goals = [*np.unique(desired, axis=0), *achieved[::_STEPS]]
    if desired.dtype.kind == "f":  # One far away, in case that those are all met.
        goals.append(desired[0] + 1e3 * (1 + abs(desired).max()))
    env.reset(seed=0)
    plain_info = _plain_info(env, steps, goals)
    judge = Judge(env, plain_info, goals)
    _require_goal_free_rest(env, judge, steps)
    # As in hindsight, some goals are met, some are near and some are far.
    wishes = [achieved, np.roll(achieved, -1, axis=0), np.roll(achieved, -4, axis=0), desired]
    judge.rewards(np.tile(achieved, (len(wishes), 1)), np.concatenate(wishes), quiet=True)
    return Probe(
        observation_size=seen["observation"].shape[0],
        goal_size=seen["desired_goal"].shape[0],
        actions=actions,
        step_limit=env.spec.max_episode_steps if env.spec else None,
        verdict_step=verdict_step,
        seconds_per_step=float(np.median([step.seconds for step in steps])),
        repeats_starts=np.array_equal(first[0], second[0], equal_nan=True),
        repeats_episodes=np.array_equal(first, second, equal_nan=True),
        batches_rewards=judge.batches,
        plain_info=plain_info,
        goals=goals,
        goal_distance=float(np.median(_distances(steps))),
        effector=find_effector(
            _rows([episode[0] for episode in episodes for _ in episode[1:]]),
            np.vstack([np.cumsum([step.action for step in one[1:]], axis=0) for one in episodes]),
            _rows(steps),
        ),
        other_keys=tuple(key for key in seen if key not in KEYS),
    )


def flatten(obs: Mapping[str, Any]) -> np.ndarray:
    """Return the observation and its two goals as one vector."""
    return np.concatenate([obs[key] for key in KEYS])


def success_in(info: Mapping[str, Any]) -> bool:
    """Say whether a step's `info` reports success, under either of its usual names."""
    return next((bool(info[key]) for key in _SUCCESS_KEYS if key in info), False)


def _has_verdict(info: Mapping[str, Any]) -> bool:
    return any(key in info for key in _SUCCESS_KEYS)


def _play(env: gymnasium.Env, seed: int, most_steps: int) -> list[_Step]:
    """The start of an episode, and its steps under random actions that `seed` decides."""
    rng, space = np.random.default_rng(seed), env.action_space
    assert isinstance(space, spaces.Box)
    middle = (space.low + space.high) / 2
    steps = [_Step(copy.deepcopy(env.reset(seed=seed)[0]), 0.0, {}, 0.0)]
    for _ in range(most_steps):
        action = rng.uniform(space.low, space.high).astype(space.dtype)
        started = time.perf_counter()
        obs, reward, terminated, truncated, info = env.step(action)
        seconds = time.perf_counter() - started
        steps.append(_Step(copy.deepcopy(obs), float(reward), dict(info), seconds, action - middle))
        if terminated or truncated:
            break
    return steps


def _verdict_step(env: gymnasium.Env) -> int:
    """Also refuse an environment that never reports success."""
    found, left = [], _MOST_STEPS
    for seed in range(_MOST_EPISODES):
        steps = _play(env, seed, left)
        found += [number for number, step in enumerate(steps) if _has_verdict(step.info)]
        if len(found) >= 3 or (left := left - len(steps)) <= 0:
            break
    if not found:
        raise UsageError("the info of its steps has neither is_success nor success")
    return found[0] if len(found) > 1 == len(set(found)) else 0


def _plain_info(env: gymnasium.Env, steps: list[_Step], goals: list[np.ndarray]) -> Mapping:
    """An empty `info` if that serves, or else the first under which the goals matter."""
    places = [step.obs["achieved_goal"] for step in steps]
    with contextlib.suppress(Exception):  # It comes from the user's code, which may raise anything.
        if _reads_goals(Judge(env, {}, goals), places):
            return {}
    for step in steps:
        if _reads_goals(Judge(env, step.info, goals), places):
            return step.info
    raise UsageError("its compute_reward gives every goal the same reward")


def _reads_goals(judge: Judge, places: list[np.ndarray]) -> bool:
    return any(judge.unmet_goal(place) is not None for place in places)


def _require_goal_free_rest(env: Any, judge: Judge, steps: list[_Step]) -> None:
    """Refuse a reward beyond `compute_reward` that visibly depends on the goal."""
    steps = [step for step in steps if not success_in(step.info)]
    splits = [judge.split(step.obs, step.reward, step.info) for step in steps]
    rest, plain = [one.rest for one in splits], [one.plain for one in splits]
    is_rescaled = False
    while isinstance(env, gymnasium.Wrapper):
        if isinstance(env, gymnasium.RewardWrapper):
            is_rescaled |= differ(float(env.reward(0.0)) - float(env.reward(-1.0)), 1)
        env = env.env
    if any(rest) and (is_rescaled or _follows(rest, plain) or _follows(rest, _distances(steps))):
        raise UsageError(
            "its steps give other rewards than its compute_reward, by an amount that depends on "
            "the goal. Replay cannot tell what they would give for other goals"
        )


def _follows(values: list[float], others: list[float]) -> bool:
    """Whether one varied series is close to a linear function of another."""
    is_varied = min(len({*np.round(values, 4)}), len({*others})) > _STEPS
    return is_varied and abs(np.corrcoef(values, others)[0, 1]) > 0.99


def _rows(steps: list[_Step]) -> Observation:
    rows: list[Any] = [np.array([step.obs[key] for step in steps], float) for key in KEYS]
    return Observation(*rows)


def _distances(steps: list[_Step]) -> list[float]:
    gaps = (np.subtract(*(step.obs[key] for key in KEYS[1:]), dtype=float) for step in steps)
    return [float(np.linalg.norm(gap)) for gap in gaps]


def _checked_spaces(env: Any) -> tuple[dict[str, Any], spaces.Box]:
    if not isinstance(env, gymnasium.Env):
        raise UsageError(f"it must be a gymnasium.Env, and is a {type(env).__name__}")
    seen, actions = env.observation_space, env.action_space
    if not (isinstance(seen, spaces.Dict) and set(KEYS) <= seen.keys()):
        raise UsageError(f"it is no goal environment, whose observations hold {', '.join(KEYS)}")
    for key, space in [*((key, seen[key]) for key in KEYS), ("action", actions)]:
        is_counted = key != "action" and isinstance(
            space, spaces.MultiBinary | spaces.MultiDiscrete
        )
        if not (is_counted or isinstance(space, spaces.Box)):
            kind = "discrete, " if "Discrete" in str(space) or "Binary" in str(space) else ""
            raise UsageError(f"its {key} is {kind}{space}, and must be a Box of real numbers")
        if len(space.shape or ()) != 1:
            raise UsageError(
                f"its {key} has the shape {space.shape}, and must be a vector. Images are not "
                "supported"
            )
    assert isinstance(actions, spaces.Box)
    if not np.issubdtype(actions.dtype, np.floating):
        raise UsageError(f"its actions are discrete, of the type {actions.dtype}")
    if not actions.is_bounded():
        raise UsageError("its actions are unbounded: give its action_space finite bounds")
    if seen["achieved_goal"].shape != seen["desired_goal"].shape:
        raise UsageError("its achieved_goal and desired_goal differ in size")
    return dict(seen), actions
