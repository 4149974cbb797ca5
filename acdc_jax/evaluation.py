"""Scoring a policy from the host, in a port or in the stock environment."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from acdc_envs.stock import make_stock
from acdc_envs.task import State, Task

Controller = Callable[[Any], np.ndarray]
_WIDEST = 1024


class Outcomes(NamedTuple):
    """For each episode, at its last step."""

    success: np.ndarray
    distance: np.ndarray


def play(task: Task, policy: Controller, keys: jax.Array) -> Iterator[State]:
    """Every state of the episodes that `keys` start. Each backend gets the same starts."""
    state = jax.jit(jax.vmap(task.start))(keys)
    yield state
    step = jax.jit(jax.vmap(task.step))
    for _ in range(task.spec.horizon):
        state = step(state, policy(state.obs))
        yield state
    task.raise_on_faults({name: float(count.sum()) for name, count in task.faults(state).items()})


def episode_keys(episodes: int, seed: int) -> jax.Array:
    """Keys that training never uses, whatever its seed."""
    return jax.random.split(jax.random.key(2**31 + seed), episodes)


def evaluate(task: Task, policy: Controller, episodes: int, seed: int = 0) -> Outcomes:
    # Equal batches, so that one compilation serves all.
    batches = -(-episodes // _WIDEST)
    keys = episode_keys(batches * -(-episodes // batches), seed).reshape(batches, -1)
    finals = []
    for batch in keys:
        for state in play(task, policy, batch):
            last = state.obs
        finals.append((last.achieved_goal, last.desired_goal))
    achieved, desired = np.concatenate(finals, axis=1)[:, :episodes]
    return Outcomes(
        np.asarray(task.success(achieved, desired)), np.asarray(task.distance(achieved, desired))
    )


def evaluate_in_stock(task: Task, policy: Controller, episodes: int, seed: int = 0) -> Outcomes:
    """The same, with stock Gymnasium-Robotics as the simulator and the judge of success."""
    successes, finals = [], []
    with make_stock(task) as env:
        for episode in range(episodes):
            obs, info = env.reset(seed=seed if episode == 0 else None)
            for _ in range(task.spec.horizon):
                obs, _, _, _, info = env.step(policy(obs))
            successes.append(bool(info["is_success"]))
            finals.append((obs["achieved_goal"], obs["desired_goal"]))
    achieved, desired = jax.numpy.array(finals).swapaxes(0, 1)
    return Outcomes(np.array(successes), np.asarray(task.distance(achieved, desired)))
