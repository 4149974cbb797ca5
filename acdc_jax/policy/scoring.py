"""Scoring a policy from the host, in a port or in the stock environment."""

import itertools
from typing import Any, NamedTuple, cast

import gymnasium
import jax
import numpy as np

from acdc_envs.adapters.sensed_env import TRUE_GOAL, as_sensed
from acdc_envs.adapters.stock import make_stock
from acdc_envs.faults import summed_faults
from acdc_envs.sensing import sensing_of
from acdc_envs.task import State, Task
from acdc_envs.tasks.gym.playing import Ending, play_episodes
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.episodes.evaluation import evaluate_policy
from acdc_jax.episodes.playing import UNTRAINED, episode_keys, play
from acdc_jax.episodes.rollout import is_valid
from acdc_jax.policy.agent_policy import AgentPolicy
from acdc_jax.policy.numpy_policy import NumpyPolicy, Policy, as_fields

_WIDEST = 1024


class Outcomes(NamedTuple):
    """Whether each episode ended at its goal, and how far from it.

    An episode that turned non-finite or exploded is dropped: it failed, and its distance is NaN.
    """

    success: np.ndarray
    distance: np.ndarray
    faults: dict[str, int]  # Summed over the episodes.


def evaluate(task: Task, policy: Policy, episodes: int, seed: int = 0) -> Outcomes:
    """Play `episodes` of a task with goals under `policy`, and return how each ended."""
    # Equal batches, so that one compilation serves all.
    batches = -(-episodes // _WIDEST)
    keys = episode_keys(batches * -(-episodes // batches), seed).reshape(batches, -1)
    finals = [_final_states(task, policy, batch) for batch in keys]
    last, valid = jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes], *finals)
    goals = last.obs.achieved_goal, last.obs.desired_goal
    faults = summed_faults(task, last)
    return _outcomes(jax.vmap(task.success)(*goals), jax.vmap(task.distance)(*goals), valid, faults)


def evaluate_returns(task: Task, policy: Policy, episodes: int, seed: int = 0) -> dict[str, Any]:
    """Score `policy` on a task without goals as training does, and return the scores by name."""

    def on_host(obs: Any, noise: Any) -> np.ndarray:
        is_noisy = task.return_with_noise
        return cast(NumpyPolicy, policy).with_noise(obs, noise) if is_noisy else policy(obs)

    def act(obs: Any, explore: jax.Array, key: jax.Array) -> jax.Array:
        if isinstance(policy, AgentPolicy):
            return policy.act(obs, explore, key)
        noise = explore * jax.random.normal(key, (task.spec.action_size,))
        return jax.pure_callback(on_host, noise, obs, noise, vmap_method="broadcast_all")

    evaluated = jax.jit(lambda keys: evaluate_policy(task, act, keys, _WIDEST))(
        episode_keys(episodes, seed)
    )
    scores: dict[str, Any] = {
        name: float(evaluated.scores[name]) for name in ("success_rate", "eval_return")
    }
    if task.test_contexts is not None:
        scores["test_returns"] = evaluated.scores["test_returns"].tolist()
    faults = {name: int(count) for name, count in evaluated.faults.items()}
    task.raise_on_faults(faults | {"steps": int(evaluated.live_steps)})
    return scores | faults


def evaluate_in_stock(task: Task, policy: Policy, episodes: int, seed: int = 0) -> Outcomes:
    """Return outcomes as `evaluate` does, but simulated and judged by stock Gymnasium-Robotics."""
    with make_stock(task, max_episode_steps=task.spec.horizon) as env:
        endings, valid = _endings(env, task, policy, episodes, seed)
    keys = TRUE_GOAL if sensing_of(task) else "achieved_goal", "desired_goal"
    achieved, desired = (jax.numpy.array([ending.obs[key] for ending in endings]) for key in keys)
    success = np.array([ending.success for ending in endings])
    return _outcomes(success, task.distance(achieved, desired), valid, {})


def evaluate_in_gymnasium(
    task: GymTask, policy: Policy, episodes: int, seed: int = 0
) -> dict[str, Any]:
    """Score `policy` in a user's Gymnasium environment, and return the scores by name."""
    with task.make_env() as env:
        endings, valid = _endings(env, task, policy, episodes, UNTRAINED + seed)
    kept = list(itertools.compress(endings, valid))
    return {
        "success_rate": sum(ending.success for ending in kept) / episodes,
        "eval_return": float(np.mean([ending.total_reward for ending in kept] or np.nan)),
        "dropped_episodes": episodes - len(kept),
    }


def _final_states(task: Task, policy: Policy, keys: jax.Array) -> tuple[State, np.ndarray]:
    """Each episode's last state, and whether all of its states were valid."""
    valid = np.ones(len(keys), bool)
    for state in play(task, policy, keys):
        valid = valid & _is_valid(state.obs, task)
    return state, valid


def _endings(
    env: gymnasium.Env, task: Task, policy: Policy, episodes: int, seed: int
) -> tuple[list[Ending], np.ndarray]:
    """How each episode ended, and whether its observations, actions and rewards were finite."""
    endings: list[Ending] = []
    valid = np.ones(episodes, bool)

    def check(obs: Any, other: Any) -> None:
        numbers = (*vars(as_fields(obs)).values(), other)
        valid[len(endings)] &= all(np.isfinite(part).all() for part in numbers)

    def checked_policy(obs: Any) -> np.ndarray:
        check(obs, action := policy(obs))
        return action

    env = as_sensed(env, task)
    for ending in play_episodes(env, checked_policy, episodes, task.spec.horizon, seed):
        check(ending.obs, ending.total_reward)
        endings.append(ending)
    return endings, valid


def _outcomes(success: Any, distance: Any, valid: Any, faults: dict[str, int]) -> Outcomes:
    valid = np.asarray(valid) & np.isfinite(distance)
    faults = faults | {"dropped_episodes": int(np.sum(~valid))}
    return Outcomes(np.logical_and(success, valid), np.where(valid, distance, np.nan), faults)


_is_valid = jax.jit(is_valid, static_argnums=1)
