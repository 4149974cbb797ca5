"""A task's noise, delay and history around a Gymnasium environment, such as stock's."""

from typing import Any

import gymnasium
import jax
import numpy as np

from acdc_envs.sensing import Sensing, seen_in, sensing_of
from acdc_envs.task import Observation, State, Task

# Where an observation keeps the achieved goal without its noise.
TRUE_GOAL = "true_achieved_goal"


def as_sensed(env: gymnasium.Env, task: Task) -> gymnasium.Env:
    """Return the goal environment `env` as a policy would meet it under the settings of `task`."""
    return _SensedEnv(env, sensing) if (sensing := sensing_of(task)) else env


class _SensedEnv(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, sensing: Sensing) -> None:
        super().__init__(env)
        self._sensing, self._rng = sensing, np.random.default_rng(0)
        self._first, self._later = jax.jit(sensing.first), jax.jit(sensing.later)
        self._state: State

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        obs, info = self.env.reset(seed=seed, options=options)
        # The environment's own generator is left alone, so its starts are those without noise.
        self._rng = self._rng if seed is None else np.random.default_rng(seed)
        return self._seen(self._first(_true(obs), jax.random.key(self._rng.integers(2**31)))), info

    def step(self, action: Any) -> Any:
        # The delay and the history hold actions within ±1, as a task's are.
        box: Any = self.action_space
        middle, reach = (box.high + box.low) / 2, (box.high - box.low) / 2
        action = (action - middle) / reach
        obs, *rest = self.env.step(middle + reach * self._sensing.due(self._state, action))
        return self._seen(self._later(self._state, action, _true(obs))), *rest

    def _seen(self, state: State) -> dict[str, Any]:
        self._state = state = jax.device_get(state)
        return seen_in(state)._asdict() | {TRUE_GOAL: state.obs.achieved_goal}


def _true(obs: dict[str, Any]) -> State:
    fields: list[Any] = [np.asarray(obs[name], np.float32) for name in Observation._fields]
    return State((), Observation(*fields))
