"""A task as a Brax environment."""

from typing import Any

import jax
import jax.numpy as jnp
from brax import envs

from acdc_envs.registry import make
from acdc_envs.task import State, Task


class TaskBraxEnv(envs.Env):
    """Observations are the task's, followed by the desired goal. Actions lie in [-1, 1].

    It starts each new episode itself, from a key kept in `info`. Brax's auto-reset wrapper puts
    back the first `pipeline_state`, which would freeze the goal, so the task's state is in `info`.
    """

    def __init__(self, task: Task) -> None:
        self.task = task

    def reset(self, rng: jax.Array) -> envs.State:
        rng, start_key = jax.random.split(rng)
        state, zero = self.task.start(start_key), jnp.zeros(())
        info = {"task_state": state, "task_key": rng, "task_steps": jnp.zeros((), jnp.int32)}
        return envs.State(None, _flatten(state), zero, zero, {"success": zero}, info)

    def step(self, state: envs.State, action: jax.Array) -> envs.State:
        moved = self.task.step(state.info["task_state"], self.task.spec.action_limit * action)
        reward, success, terminated = self.task.outcome(moved)
        steps = ~terminated * (state.info["task_steps"] + 1) % self.task.spec.horizon
        key, start_key = jax.random.split(state.info["task_key"])
        following = jax.lax.cond(steps == 0, lambda: self.task.start(start_key), lambda: moved)
        info = state.info | {"task_state": following, "task_key": key, "task_steps": steps}
        if "first_obs" in info:  # The auto-reset wrapper shows this when an episode ends.
            info["first_obs"] = _flatten(following)
        # The episode wrapper reports a time limit as a truncation, unless it is reported here.
        done = terminated | ((steps == 0) & ("truncation" not in info))
        return state.replace(
            obs=_flatten(following),
            reward=reward.astype(float),
            done=done.astype(float),
            metrics=state.metrics | {"success": (success & (steps == 0)).astype(float)},
            info=info,
        )

    @property
    def observation_size(self) -> int:
        return self.task.spec.observation_size + self.task.spec.goal_size

    @property
    def action_size(self) -> int:
        return self.task.spec.action_size

    @property
    def backend(self) -> str:
        return self.task.backend


def _flatten(state: State) -> jax.Array:
    return jnp.concatenate([state.obs.observation, state.obs.desired_goal])


def make_brax(name: str, backend: str = "auto", **settings: Any) -> envs.Env:
    """The task called `name`. Every episode has a fresh start and goal."""
    return TaskBraxEnv(make(name, backend, **settings))
