"""Checks of an agent, or of an actor or a critic inside DDPG, on made-up transitions."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.plugins.locations import at_method
from acdc_experiments.checks import SHAPES, Check, host_callback_problem
from acdc_jax.config.config import Config
from acdc_jax.core.data import Batch, Metrics, Progress, blank_observation
from acdc_jax.loop import stack
from acdc_jax.runs.shapes import trainer_problem, update_once, value_problem

_UPDATES = 12
_BATCH = 48
# The spread of each case's observations.
_CASES = {"varied": 1.0, "equal": 0.0}


class Trace(NamedTuple):
    """What an agent did around each of a few updates."""

    actions: Any
    explored: Any
    metrics: Metrics


class AgentChecks:
    """The checks of the class `name` in the `role` of agent, actor or critic, on `task`."""

    def __init__(self, role: str, name: str, task: str = "fetch_push", **settings: Any) -> None:
        settings |= {role: name, "backend": "native"}
        # It is checked at a tiny size, but with the critic that it would train with.
        if critic := Config(task, **settings).get("critic"):
            settings["critic"] = critic
        self._trainer = Config(task, preset="smoke", **settings).trainer()
        self._agent = self._trainer.agent

    def all(self) -> dict[str, Check]:
        """Return the checks in order, by the names under which they are reported."""
        return {
            SHAPES: lambda: trainer_problem(self._trainer),
            "values for teachers": self._values,
            "finite, with equal observations too": self._finite,
            "actions within bounds": self._within_bounds,
            "updates change the policy": self._learns,
            "no host callback": lambda: host_callback_problem(_exercise, self._agent, 1.0),
        }

    def _values(self) -> str | None:
        return value_problem(self._agent) if self._agent.estimates_returns else None

    def _finite(self) -> str | None:
        for case, trace in self._traces.items():
            named = {"an action": trace.actions, "an exploring action": trace.explored}
            for name, values in (named | trace.metrics).items():
                if not np.isfinite(values).all():
                    return f"{name} is not finite ({case} observations)"
        return None

    def _within_bounds(self) -> str | None:
        """An on-policy agent's actions may lie outside, since the loop clips them."""
        if self._agent.replays and np.abs(self._traces["varied"].actions).max() > 1:
            return at_method(self._agent, "action", "an action lies outside ±1")
        return None

    def _learns(self) -> str | None:
        actions = self._traces["varied"].actions
        if np.array_equal(actions[0], actions[-1]):
            problem = f"{_UPDATES} updates changed no action: no gradient reaches the actor"
            return at_method(self._agent, "update", problem)
        return None

    @functools.cached_property
    def _traces(self) -> dict[str, Trace]:
        """The cases run side by side under `vmap`, as the runs of a sweep would."""
        agents, spreads = stack([self._trainer] * len(_CASES)).agent, jnp.array([*_CASES.values()])
        traces = jax.device_get(jax.jit(jax.vmap(_exercise))(agents, spreads))
        return {case: jax.tree.map(lambda x, i=i: x[i], traces) for i, case in enumerate(_CASES)}


def _exercise(agent: Any, spread: Any) -> Trace:
    """Update on one batch again and again, and act on its observations after each update."""
    keys, blank = (
        iter(jax.random.split(jax.random.key(0), 9)),
        blank_observation(agent.task, _BATCH),
    )
    obs, next_obs = jax.tree.map(
        lambda x: spread * jax.random.normal(next(keys), x.shape), (blank, blank)
    )
    action = jax.random.uniform(next(keys), (_BATCH, agent.task.spec.action_size), minval=-1)
    reward = jnp.clip(-(jnp.arange(_BATCH) % 2.0), *agent.task.reward_range)
    batch, first = Batch(obs, action, reward, next_obs), agent.init(next(keys))
    # The inputs' statistics settle first, so that only the updates can change an action.
    first = agent.observe(first, batch) if agent.replays else first

    def update(state: Any, number: jax.Array) -> tuple[Any, Trace]:
        progress, key = Progress(10**6 * number, number, number), jax.random.key(number)
        step = agent.learn if agent.replays else functools.partial(update_once, agent)
        state, metrics = step(state, batch, progress, key)
        explored = jax.vmap(lambda one: agent.explore(state, one, progress, key))(obs)
        return state, Trace(
            jax.vmap(functools.partial(agent.action, state))(obs), explored, metrics
        )

    return jax.lax.scan(update, first, jnp.arange(_UPDATES))[1]
