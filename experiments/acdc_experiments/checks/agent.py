"""Checks of an agent, or of an actor or a critic inside DDPG, on made-up transitions."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.plugins.locations import expect
from acdc_experiments.checks import SHAPES, Check, Exercise
from acdc_jax.config.config import Config
from acdc_jax.core.data import Batch, Progress, blank_observation
from acdc_jax.runs.shapes import check_agent, check_value, update_once

_UPDATES = 12
_BATCH = 48
_USUAL = "varied observations"
# The spread of each case's observations.
_CASES = {_USUAL: (1.0,), "equal observations": (0.0,)}


def agent_checks(role: str, name: str, task: str = "fetch_push", **given: Any) -> dict[str, Check]:
    """Return, in order, the checks of the class `name` in the `role` of agent, actor or critic."""
    given |= {role: name, "backend": "native"}
    # It is checked at a tiny size, but with the critic that it would train with.
    if "critic" in (usual := Config(task, **given)).parts.usable:
        given["critic"] = usual["critic"]
    trainer = Config(task, preset="smoke", **given).trainer()
    exercise = Exercise(agent := trainer.agent, _exercise, _CASES)

    def within_bounds() -> None:
        if agent.replays:  # The loop clips an on-policy agent's actions.
            is_outside = np.abs(exercise.results[_USUAL]["action"]).max() > 1
            expect(not is_outside, "an action lies outside ±1", agent, "action")

    def learns() -> None:
        actions = exercise.results[_USUAL]["action"]
        problem = f"{_UPDATES} updates changed no action: no gradient reaches the actor"
        expect(not np.array_equal(actions[0], actions[-1]), problem, agent, "update")

    return {
        SHAPES: lambda: check_agent(trainer),
        "values for teachers": lambda: check_value(agent) if agent.estimates_returns else None,
        "finite, with equal observations too": exercise.finite,
        "actions within bounds": within_bounds,
        "updates change the policy": learns,
        "no host callback": exercise.no_host_callback,
    }


def _exercise(agent: Any, spread: Any) -> dict[str, Any]:
    """Update on one batch again and again, and act on its observations after each update."""
    keys = iter(jax.random.split(jax.random.key(0), 9))
    blank = blank_observation(agent.task, _BATCH)
    obs, next_obs = jax.tree.map(
        lambda x: spread * jax.random.normal(next(keys), x.shape), (blank, blank)
    )
    action = jax.random.uniform(next(keys), (_BATCH, agent.task.spec.action_size), minval=-1)
    reward = jnp.clip(-(jnp.arange(_BATCH) % 2.0), *agent.task.reward_range)
    batch, first = Batch(obs, action, reward, next_obs), agent.init(next(keys))
    # The inputs' statistics settle first, so that only the updates can change an action.
    first = agent.observe(first, batch) if agent.replays else first

    def update(state: Any, number: jax.Array) -> tuple[Any, dict[str, Any]]:
        progress, key = Progress(10**6 * number, number, number), jax.random.key(number)
        step = agent.learn if agent.replays else functools.partial(update_once, agent)
        state, metrics = step(state, batch, progress, key)
        explored = jax.vmap(lambda one: agent.explore(state, one, progress, key))(obs)
        actions = jax.vmap(lambda one: agent.action(state, one))(obs)
        return state, {"action": actions, "exploring action": explored, "metrics": metrics}

    return jax.lax.scan(update, first, jnp.arange(_UPDATES))[1]
