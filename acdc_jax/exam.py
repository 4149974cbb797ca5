"""Scoring episodes of any length. A lane that ends one takes the next, so few steps are idle."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.task import Observation, State, Task
from acdc_jax.data import Metrics
from acdc_jax.rollout import is_sound
from acdc_jax.trees import take, where

# From an observation, whether to explore, and a key.
ActEitherWay = Callable[[Observation, jax.Array, jax.Array], jax.Array]


class Marks(NamedTuple):
    """Of each episode, so far."""

    total: jax.Array  # The return.
    success: jax.Array
    sound: jax.Array
    steps: jax.Array
    faults: Metrics


class Grades(NamedTuple):
    scores: Metrics
    faults: Metrics
    live_steps: jax.Array
    simulated_steps: jax.Array


def examine(task: Task, act: ActEitherWay, keys: jax.Array, width: int) -> Grades:
    """An episode for each key, on the task's test contexts if it has any.

    Success is that of the noise-free policy. So is the return, unless the task asks for noise.
    """
    count, modes = len(keys), jnp.arange(1 + task.return_with_noise) > 0
    contexts, states, action_keys = starts(task, keys)
    waiting, keys = jax.tree.map(lambda x: jnp.concatenate([x] * len(modes)), (states, action_keys))
    explore = jnp.repeat(modes, count)
    marks, simulated = _play(task, act, waiting, keys, explore, min(width, len(explore)))
    scores = {"success_rate": (marks.success & marks.sound)[:count].mean()}
    if not task.has_goals:
        scores["eval_return"] = marks.total[-count:].mean(where=marks.sound[-count:])
    if task.test_contexts is not None:
        scores["test_returns"] = jnp.column_stack([contexts, marks.total[-count:]])
    faults = marks.faults | {"dropped_episodes": ~marks.sound}
    return Grades(scores, jax.tree.map(jnp.sum, faults), marks.steps.sum(), simulated)


def starts(task: Task, keys: jax.Array) -> tuple[jax.Array, State, jax.Array]:
    """Each episode's context, first state and key for actions. Test contexts are shared evenly."""

    def begin(number: jax.Array, key: jax.Array) -> tuple:
        start_key, action_key = jax.random.split(key)
        context_key, reset_key = jax.random.split(start_key)
        if (tests := task.test_contexts) is None:
            context = task.sample_context(context_key)
        else:
            context = jnp.asarray(tests)[jnp.asarray(_spread(len(keys), len(tests)))[number]]
        return context, task.reset(reset_key, context), action_key

    return jax.vmap(begin)(jnp.arange(len(keys)), keys)


def _spread(count: int, among: int) -> np.ndarray:
    """Indices in golden-ratio order, so that a few do not line up along one side of a grid."""
    order = np.argsort(np.arange(among) * (5**0.5 - 1) / 2 % 1)
    return np.sort(np.resize(order, count))


def _play(
    task: Task, act: ActEitherWay, waiting: State, keys: jax.Array, explore: jax.Array, width: int
) -> tuple[Marks, jax.Array]:
    """Each episode's marks, and the steps that the lanes took in all."""
    count = len(explore)

    def step(state: State, before: Marks, number: jax.Array) -> tuple[State, Marks, jax.Array]:
        action = act(state.obs, explore[number], jax.random.fold_in(keys[number], before.steps))
        state = task.step(state, task.spec.clip_action(action))
        reward, success, terminated = task.outcome(state)
        total = before.total + task.return_discount**before.steps * reward
        sound = is_sound(jax.tree.map(lambda x: x[None], (state.obs, action, reward)))[0]
        marks = Marks(total, success, sound, before.steps + 1, task.faults(state))
        return state, marks, terminated | ~sound | (marks.steps == task.spec.horizon)

    def advance(carry: tuple) -> tuple:
        states, numbers, marks, simulated = carry
        states, own, ended = jax.vmap(step)(states, take(marks, numbers), numbers)
        marks = jax.tree.map(lambda old, new: old.at[numbers].set(new, mode="drop"), marks, own)
        numbers = jnp.where(ended, numbers.max() + jnp.cumsum(ended), numbers)
        states = where(ended, take(waiting, numbers), states)
        return states, numbers, marks, simulated + width

    no, numbers = jnp.zeros(count, bool), jnp.arange(width)
    marks = Marks(jnp.zeros(count), no, no, jnp.zeros(count, int), jax.vmap(task.faults)(waiting))
    start = take(waiting, numbers), numbers, marks, jnp.zeros((), int)
    return jax.lax.while_loop(lambda carry: carry[1].min() < count, advance, start)[2:]
