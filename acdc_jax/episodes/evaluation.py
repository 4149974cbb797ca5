"""Scoring episodes of any length. An environment that ends one takes the next, so few idle."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.task import Observation, State, Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.core.data import Metrics
from acdc_jax.core.trees import take
from acdc_jax.episodes.rollout import checked_step, is_valid, restarted

# From an observation, whether to explore, and a key.
ActEitherWay = Callable[[Observation, jax.Array, jax.Array], jax.Array]


class EpisodeTotals(NamedTuple):
    """The running totals of every evaluated episode, along the first axis."""

    discounted_return: jax.Array
    success: jax.Array
    valid: jax.Array
    steps: jax.Array
    faults: Metrics


class Evaluation(NamedTuple):
    """A policy's scores, the faults that its episodes met, and the steps that they took."""

    scores: Metrics
    faults: Metrics
    live_steps: jax.Array
    simulated_steps: jax.Array


def evaluate_policy(task: Task, act: ActEitherWay, keys: jax.Array, width: int) -> Evaluation:
    """Play an episode for each key, `width` at once, on the task's test contexts if it has any.

    Success is that of the noise-free policy. So is the return, unless the task asks for noise.
    """
    count, modes = len(keys), jnp.arange(1 + task.return_with_noise) > 0
    contexts, states, action_keys = starts(task, keys)
    waiting, keys = jax.tree.map(lambda x: jnp.concatenate([x] * len(modes)), (states, action_keys))
    explore = jnp.repeat(modes, count)
    totals, simulated = _play(task, act, waiting, keys, explore, min(width, len(explore)))
    scores = {"success_rate": (totals.success & totals.valid)[:count].mean()}
    if not task.has_goals:
        scores["eval_return"] = totals.discounted_return[-count:].mean(where=totals.valid[-count:])
    if task.test_contexts is not None:
        scores["test_returns"] = jnp.column_stack([contexts, totals.discounted_return[-count:]])
    faults = totals.faults | {"dropped_episodes": ~totals.valid}
    return Evaluation(scores, jax.tree.map(jnp.sum, faults), totals.steps.sum(), simulated)


def starts(task: Task, keys: jax.Array) -> tuple[jax.Array, State, jax.Array]:
    """Return each episode's context, first state and key for actions, one for each of `keys`."""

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
) -> tuple[EpisodeTotals, jax.Array]:
    """Each episode's totals, and the steps that the environments took in all."""
    count = len(explore)

    def step(
        state: State, before: EpisodeTotals, number: jax.Array
    ) -> tuple[State, EpisodeTotals, jax.Array]:
        action = act(state.obs, explore[number], jax.random.fold_in(keys[number], before.steps))
        state = checked_step(task, state, task.spec.clip_action(action))
        reward, success, terminated = task.outcome(state)
        total = before.discounted_return + task.return_discount**before.steps * reward
        valid = is_valid(jax.tree.map(lambda x: x[None], (state.obs, action, reward)), task)[0]
        totals = EpisodeTotals(total, success, valid, before.steps + 1, task.faults(state))
        return state, totals, terminated | ~valid | (totals.steps == task.spec.horizon)

    def advance(carry: tuple) -> tuple:
        states, numbers, totals, simulated = carry
        states, own, ended = jax.vmap(step)(states, take(totals, numbers), numbers)
        totals = jax.tree.map(lambda old, new: old.at[numbers].set(new, mode="drop"), totals, own)
        numbers = jnp.where(ended, numbers.max() + jnp.cumsum(ended), numbers)
        states = restarted(task, ended, waiting, numbers, states)
        return states, numbers, totals, simulated + width

    no, numbers = jnp.zeros(count, bool), jnp.arange(width)
    totals = EpisodeTotals(
        jnp.zeros(count), no, no, jnp.zeros(count, int), jax.vmap(task.faults)(waiting)
    )
    start = take(waiting, numbers), numbers, totals, jnp.zeros((), int)
    if isinstance(task, GymTask):  # It fills the horizon. Under `vmap` a `while` copies its state.
        steps = -(-count // width) * task.spec.horizon
        return jax.lax.fori_loop(0, steps, lambda _, carry: advance(carry), start)[2:]
    return jax.lax.while_loop(lambda carry: carry[1].min() < count, advance, start)[2:]
