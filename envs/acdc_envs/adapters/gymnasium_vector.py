"""A task as a Gymnasium vector environment, whose episodes step in one compiled call."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.utils import seeding
from gymnasium.vector import AutoresetMode, VectorEnv, utils

from acdc_envs.adapters.gymnasium_env import TaskEnv, positive, take_option
from acdc_envs.errors import UsageError, choose
from acdc_envs.faults import checked_counts
from acdc_envs.physics import resolve_backend
from acdc_envs.task import Outcome, State, Task


class TaskVectorEnv(VectorEnv):
    """`num_envs` episodes of the task called `name`. `make_vector` describes the arguments."""

    def __init__(
        self,
        name: str,
        num_envs: int,
        backend: str = "auto",
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        **settings: Any,
    ) -> None:
        self.num_envs = positive("num_envs", num_envs)
        steps = take_option(name, settings, "max_episode_steps", unlimited=-1)
        self._single = TaskEnv(name, resolve_backend(backend, width=num_envs), **settings)
        self.task = self._single.task
        self._limit = np.inf if steps == -1 else steps or self.task.spec.horizon
        mode = str(getattr(autoreset_mode, "value", autoreset_mode))
        modes = [known.value for known in AutoresetMode]
        self.autoreset_mode = AutoresetMode(choose("autoreset_mode", mode, modes))
        self.metadata = self._single.metadata | {"autoreset_mode": self.autoreset_mode}
        self.render_mode = self._single.render_mode
        self.single_observation_space = self._single.observation_space
        self.single_action_space = self._single.action_space
        self.observation_space = utils.batch_space(self.single_observation_space, num_envs)
        self.action_space = utils.batch_space(self.single_action_space, num_envs)
        self.compute_reward = self._single.compute_reward
        self._generators = [seeding.np_random()[0] for _ in range(num_envs)]
        self._states: State | None = None
        self._outcomes: Outcome
        self._ages, self._ended = np.zeros(num_envs, int), np.zeros(num_envs, bool)

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[Any, dict]:
        """Start every episode, or those that `options["reset_mask"]` marks.

        A single `seed` gives environment i the seed `seed + i`, and a list gives each its own.
        """
        mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        seeds = seed if np.ndim(seed) else [seed] * self.num_envs
        if len(seeds) != self.num_envs or np.shape(mask) != (self.num_envs,):
            raise ValueError(f"seed and reset_mask need {self.num_envs} entries each")
        for index in np.flatnonzero(mask):
            if seeds[index] is not None:
                own = seeds[index] + (0 if np.ndim(seed) else index)
                self._generators[index] = seeding.np_random(int(own))[0]
        self._restart(np.asarray(mask, bool))
        obs, *_, info = self._observe()
        return obs, info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        """Apply a row of `actions` in each environment, and restart as `autoreset_mode` says."""
        actions, mode = np.asarray(actions, np.float32), self.autoreset_mode
        if actions.shape != self.action_space.shape:
            raise ValueError(
                f"expected actions of shape {self.action_space.shape}, not {actions.shape}"
            )
        if self._states is None or (mode is AutoresetMode.DISABLED and self._ended.any()):
            raise UsageError("call reset first: an episode has ended, or has not begun")
        restarting = self._ended.copy()
        self._states, self._outcomes, faults = _step(self.task, self._states, actions)
        self._ages += 1
        checked_counts(self.task, faults)
        self._restart(restarting)
        obs, rewards, terminated, info = self._observe()
        rewards[restarting], terminated[restarting] = 0, False
        truncated = self._ages >= self._limit
        self._ended = ended = terminated | truncated
        if mode is AutoresetMode.SAME_STEP and ended.any():
            finals = np.full(self.num_envs, None)
            for index in np.flatnonzero(ended):
                finals[index] = jax.tree.map(lambda field, row=index: field[row], obs)
            last = {"is_success": info["is_success"] * ended, "_is_success": ended.copy()}
            self._restart(ended := ended.copy())
            obs, *_, info = self._observe()
            info |= {"final_obs": finals, "final_info": last}
            info |= {"_final_obs": ended, "_final_info": ended.copy()}
        return obs, rewards, terminated, truncated, info

    def render(self) -> Any:
        """Return an RGB image of each environment, or None if no `render_mode` was chosen."""
        if self.render_mode is None:
            return None
        states = jax.device_get(self._states)
        rows = (jax.tree.map(lambda leaf, i=i: leaf[i], states) for i in range(self.num_envs))
        return tuple(map(self._single.frame, rows))

    def close_extras(self, **options: Any) -> None:
        """Release the renderer, if one was made."""
        self._single.close()

    def _restart(self, mask: np.ndarray) -> None:
        if not mask.any():
            return
        seeds = np.zeros(self.num_envs, np.uint32)
        seeds[mask] = [self._generators[index].integers(2**32) for index in np.flatnonzero(mask)]
        self._states, self._outcomes = _start(self.task, seeds, mask, self._states)
        self._ages[mask], self._ended[mask] = 0, False

    def _observe(self) -> tuple[Any, np.ndarray, np.ndarray, dict]:
        if self._states is None:
            raise UsageError("the first reset must start at least one episode")
        rewards, success, terminated = map(np.asarray, self._outcomes)
        obs = self._states.obs
        fields = {key: np.array(value, np.float64) for key, value in obs._asdict().items()}
        info = {"is_success": np.float32(success), "_is_success": np.ones(self.num_envs, bool)}
        seen = fields if self.task.has_goals else fields["observation"]
        return seen, np.array(rewards, np.float64), np.array(terminated, bool), info


def make_vector(name: str, num_envs: int, backend: str = "auto", **settings: Any) -> VectorEnv:
    """Return `num_envs` episodes of the task called `name` as one Gymnasium vector environment.

    It behaves as a `SyncVectorEnv` of `make_gymnasium` does, and takes that function's arguments.
    `autoreset_mode` may be any of Gymnasium's three, and is `NextStep` by default.
    """
    return TaskVectorEnv(name, num_envs, backend, **settings)


@functools.partial(jax.jit, static_argnums=0)
def _start(task: Task, seeds: jax.Array, mask: jax.Array, old: State | None) -> tuple:
    states = jax.vmap(lambda seed: task.start(jax.random.key(seed)))(seeds)
    if old is not None:
        states = jax.tree.map(functools.partial(jax.vmap(jnp.where), mask), states, old)
    return states, jax.vmap(task.outcome)(states)


@functools.partial(jax.jit, static_argnums=0)
def _step(task: Task, states: State, actions: jax.Array) -> tuple:
    states = jax.vmap(task.step)(states, actions)
    return states, jax.vmap(task.outcome)(states), task.faults(states)
