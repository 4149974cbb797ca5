"""A task as a Brax environment."""

import inspect
import traceback
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from brax import envs
from brax.envs.wrappers.training import EpisodeWrapper
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from acdc_envs.errors import UsageError
from acdc_envs.registry import make
from acdc_envs.task import State, Task


class TaskBraxEnv(envs.Env):
    """A Brax environment that runs `task`, with actions in [-1, 1].

    An observation is the task's observation, followed by the desired goal.

    It starts each new episode itself, from a key kept in `info`. Brax's auto-reset wrapper puts
    back the first `pipeline_state`, which would freeze the goal, so the task's state is in `info`.

    Under Brax's episode wrapper an episode lasts that wrapper's `episode_length`. One that ends
    within a repeated action stands still, with no reward, until the repeats are over.
    """

    def __init__(self, task: Task) -> None:
        self.task = task

    def reset(self, rng: jax.Array) -> envs.State:
        """Return the Brax state at the start of an episode drawn with the random key `rng`."""
        rng, start_key = jax.random.split(rng)
        state, zero = self.task.start(start_key), jnp.zeros(())
        length, repeat = _wrapper_timing() or (self.task.spec.horizon, 1)
        info = {
            "task_state": state,
            "task_key": rng,
            "task_steps": jnp.zeros((), jnp.int32),
            "task_ended": jnp.zeros((), bool),
            "task_timing": jnp.array([length, repeat], jnp.int32),
        }
        return envs.State(None, _flatten(state), zero, zero, {"success": zero}, info)

    def step(self, state: envs.State, action: jax.Array) -> envs.State:
        """Return the Brax state after `action`, starting a new episode if this one has ended."""
        task, info = self.task, dict(state.info)
        before, had_ended = info["task_state"], info["task_ended"]
        length, repeat = info["task_timing"]
        moved = task.step(before, task.spec.action_limit * action)
        moved = jax.tree.map(lambda old, new: jnp.where(had_ended, old, new), before, moved)
        reward, success, terminated = task.outcome(moved)
        steps = info["task_steps"] + 1
        has_ended = had_ended | terminated | (steps >= length)
        restarts = has_ended & (steps % repeat == 0)
        key, start_key = jax.random.split(info["task_key"])
        following = jax.lax.cond(restarts, lambda: task.start(start_key), lambda: moved)
        info |= {"task_state": following, "task_key": key}
        info |= {"task_steps": ~restarts * steps, "task_ended": has_ended & ~restarts}
        if "first_obs" in info:  # The auto-reset wrapper shows this when an episode ends.
            info["first_obs"] = _flatten(following)
        # The episode wrapper reports a time limit as a truncation, unless it is reported here.
        done = restarts & (terminated | ("truncation" not in info))
        return state.replace(
            obs=_flatten(following),
            reward=jnp.where(had_ended, 0, reward).astype(float),
            done=done.astype(float),
            metrics=state.metrics | {"success": (success & restarts).astype(float)},
            info=info,
        )

    @property
    def observation_size(self) -> int:
        """The length of an observation, including the desired goal."""
        return self.task.spec.observation_size + self.task.spec.goal_size

    @property
    def action_size(self) -> int:
        """The length of an action."""
        return self.task.spec.action_size

    @property
    def backend(self) -> str:
        """The name of the task's physics backend."""
        return self.task.backend


def _wrapper_timing() -> tuple[int, int] | None:
    """The `episode_length` and `action_repeat` of the episode wrapper that is resetting us.

    Brax's trainers add it themselves, and it tells the environment neither number. Success counts
    at an episode's last step, so we must know both, and find the wrapper among our callers.
    """
    stack = traceback.walk_stack(inspect.currentframe())
    callers = (frame.f_locals.get("self") for frame, _ in stack)
    wrappers = {id(one): one for one in callers if isinstance(one, EpisodeWrapper)}
    if len(wrappers) > 1:
        raise UsageError("this environment has two episode wrappers: Brax's trainers add their own")
    return next(((one.episode_length, one.action_repeat) for one in wrappers.values()), None)


def _flatten(state: State) -> jax.Array:
    return jnp.concatenate([state.obs.observation, state.obs.desired_goal])


def _replicate(tree: Any, devices: Sequence[jax.Device]) -> Any:
    """Put a copy of `tree` on each device, along a new first axis, as `jax.pmap` takes it."""
    sharding = NamedSharding(Mesh(np.array(devices), "copies"), PartitionSpec("copies"))
    return jax.device_put(jax.tree.map(lambda x: jnp.stack([x] * len(devices)), tree), sharding)


def make_brax(name: str, backend: str = "auto", **settings: Any) -> envs.Env:
    """Return the task called `name` as a Brax environment.

    The arguments are as for `make`. Every episode has a fresh start state and goal. An observation
    is the task's observation followed by the desired goal, and actions lie in [-1, 1].
    """
    # Brax's trainers still call this function, which JAX removed in 0.10.
    vars(jax).setdefault("device_put_replicated", _replicate)
    return TaskBraxEnv(make(name, backend, **settings))
