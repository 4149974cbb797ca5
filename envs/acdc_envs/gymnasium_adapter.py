"""A task as a Gymnasium environment, with the interface of Gymnasium-Robotics."""

from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec

from acdc_envs.errors import choose
from acdc_envs.registry import make
from acdc_envs.rendering import Renderer, Sketcher, renderer_for
from acdc_envs.task import Observation, State


class TaskEnv(gymnasium.Env):
    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, name: str, backend: str, render_mode: str | None = None, **settings: Any
    ) -> None:
        self.task = task = make(name, backend, **settings)
        self.metadata = self.metadata | {"render_fps": round(1 / task.spec.step_seconds)}
        self.render_mode = render_mode and choose(
            "render_mode", render_mode, self.metadata["render_modes"]
        )
        spec = task.spec
        sizes = spec.observation_size, spec.goal_size, spec.goal_size
        boxes: dict[str, Any] = {
            key: gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64)
            for key, size in zip(Observation._fields, sizes, strict=True)
        }
        self.observation_space = (
            gymnasium.spaces.Dict(boxes) if task.has_goals else boxes["observation"]
        )
        self.action_space = gymnasium.spaces.Box(
            -spec.action_limit, spec.action_limit, (spec.action_size,), np.float32
        )
        self._start, self._step = jax.jit(task.start), jax.jit(task.step)
        self._reward, self._outcome = jax.jit(task.reward), jax.jit(task.outcome)
        self._replay_reward = jax.jit(task.replay_reward)
        self._state: State
        self._renderer: Renderer | Sketcher | None = None

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self._state = self._start(jax.random.key(self.np_random.integers(2**32)))
        obs, *_, info = self._observe()
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        action = np.asarray(action, np.float32)
        if action.shape != self.action_space.shape:
            raise ValueError(
                f"expected an action of shape {self.action_space.shape}, not {action.shape}"
            )
        self._state = self._step(self._state, action)
        self.task.raise_on_faults(jax.device_get(self.task.faults(self._state)))
        return self._observe()

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        """The reward of one pair of goals, or of a batch of them."""
        achieved, desired = (np.asarray(goal, np.float32) for goal in (achieved_goal, desired_goal))
        reward = self._replay_reward if achieved.ndim == 2 else self._reward
        return np.array(reward(achieved, desired))[()]

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> bool:
        return False

    compute_truncated = compute_terminated

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        self._renderer = self._renderer or renderer_for(self.task)
        return self._renderer.frame(self._state)

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()
        self._renderer = None

    def _observe(self) -> tuple[Any, float, bool, bool, dict]:
        reward, success, terminated = self._outcome(self._state)
        obs = {key: np.array(value, np.float64) for key, value in self._state.obs._asdict().items()}
        seen = obs if self.task.has_goals else obs["observation"]
        return seen, float(reward), bool(terminated), False, {"is_success": np.float32(success)}


def make_gymnasium(
    name: str, backend: str = "auto", render_mode: str | None = None, **settings: Any
) -> gymnasium.Env:
    """The task called `name`, truncated at its horizon. `render_mode` may be `rgb_array`."""
    spec = EnvSpec(
        id=f"acdc/{type(task := make(name, backend, **settings)).__name__}-v0",
        entry_point=f"{__name__}:TaskEnv",
        max_episode_steps=task.spec.horizon,
        disable_env_checker=True,
        kwargs={"name": name, "backend": backend, **settings},
    )
    return gymnasium.make(spec, render_mode=render_mode)
