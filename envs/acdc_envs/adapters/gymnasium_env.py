"""A task as a Gymnasium environment, with the interface of Gymnasium-Robotics."""

import functools
import numbers
import os
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec

from acdc_envs.adapters.rendering import Renderer, Sketcher, renderer_for
from acdc_envs.errors import UsageError, choose
from acdc_envs.faults import checked_counts
from acdc_envs.physics import resolve_backend
from acdc_envs.plugins.loading import GYM
from acdc_envs.registry import first_process_to_make, make, task_class
from acdc_envs.settings import settings_of
from acdc_envs.task import Observation, Outcome, State, Task


class TaskEnv(gymnasium.Env):
    """A Gymnasium environment that runs the task called `name`, one episode at a time.

    A copy or a pickle continues exactly as its original would. `make_gymnasium` describes the
    arguments, and adds the time limit.
    """

    metadata: dict[str, Any] = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(
        self, name: str, backend: str, render_mode: str | None = None, **settings: Any
    ) -> None:
        self._frame_size = [take_option(name, settings, key) for key in ("width", "height")]
        self.task = task = make(name, resolve_backend(backend, width=1), **settings)
        self._recipe = name, task.backend, settings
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
        self._state: State
        self._renderer: Renderer | Sketcher | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Physics and OpenGL cannot be pickled, and hold nothing of an episode."""
        return vars(self) | {"task": None, "_renderer": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, backend, settings = state["_recipe"]
        vars(self).update(state, task=make(name, backend, **settings))

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        """Start an episode, and return its first observation and info. `options` is ignored."""
        super().reset(seed=seed)
        draw = self.np_random.integers(2**32)
        self._state, outcome, _ = self._compiled("start")(jax.random.key(draw))
        obs, *_, info = self._observe(outcome)
        return obs, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """Apply `action`, and return the observation, reward, terminated, truncated and info.

        Truncated is always False, because a wrapper enforces the time limit. Info holds
        `is_success`.
        """
        action = np.asarray(action, np.float32)
        if action.shape != self.action_space.shape:
            raise ValueError(
                f"expected an action of shape {self.action_space.shape}, not {action.shape}"
            )
        self._state, outcome, faults = self._compiled("step")(self._state, action)
        checked_counts(self.task, faults)
        return self._observe(outcome)

    def compute_reward(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> np.ndarray:
        """Return the reward for one achieved and desired goal, or for each pair in a batch.

        A batch of shape `(batch, goal_size)` gets the task's `replay_reward`. `info` is ignored.
        """
        achieved, desired = (np.asarray(goal, np.float32) for goal in (achieved_goal, desired_goal))
        reward = self._compiled("replay_reward" if achieved.ndim == 2 else "reward")
        return np.array(reward(achieved, desired))[()]

    def compute_terminated(self, achieved_goal: Any, desired_goal: Any, info: Any = None) -> bool:
        """Return False for any goals, because a task with goals never ends before its horizon."""
        return False

    compute_truncated = compute_terminated

    def render(self) -> Any:
        """Return the current state as an RGB image, or None if no `render_mode` was chosen."""
        return None if self.render_mode is None else self.frame(self._state)

    def frame(self, state: State) -> np.ndarray:
        """Return an RGB image of any `state` of the task."""
        self._renderer = self._renderer or renderer_for(self.task, *self._frame_size)
        return self._renderer.frame(state)

    def close(self) -> None:
        """Release the renderer, if one was made."""
        if self._renderer:
            self._renderer.close()
        self._renderer = None

    def _compiled(self, method: str) -> Callable[..., Any]:
        # Raised here and not on creation, because a vector environment passes only this on.
        if first_process_to_make() != os.getpid():
            raise UsageError(
                "JAX would hang in this process, which was forked after JAX had started. Pass "
                'context="spawn" to AsyncVectorEnv or start_method="spawn" to SubprocVecEnv, or '
                "use SyncVectorEnv"
            )
        return _jit(self.task, method)

    def _observe(self, outcome: Outcome) -> tuple[Any, float, bool, bool, dict]:
        reward, success, terminated = map(np.asarray, outcome)
        obs = {key: np.array(value, np.float64) for key, value in self._state.obs._asdict().items()}
        seen = obs if self.task.has_goals else obs["observation"]
        return seen, float(reward), bool(terminated), False, {"is_success": np.float32(success)}


def make_gymnasium(
    name: str, backend: str = "auto", render_mode: str | None = None, **settings: Any
) -> gymnasium.Env:
    """Return the task called `name` as a Gymnasium environment.

    `backend="auto"` is native physics, the quickest for one episode. `render_mode` may be
    `rgb_array`. Besides the task's own settings, `settings` may hold Gymnasium-Robotics' options
    `max_episode_steps` (by default the task's horizon, and -1 for no limit), and the `width` and
    `height` of a frame in pixels.
    """
    steps = take_option(name, settings, "max_episode_steps", unlimited=-1)
    env = TaskEnv(name, backend, **settings)
    spec = EnvSpec(
        id=f"acdc/{type(env.task).__name__}-v0",
        entry_point=f"{__name__}:TaskEnv",
        max_episode_steps=None if steps == -1 else steps or env.task.spec.horizon,
        disable_env_checker=True,
        kwargs={"name": name, "backend": env.task.backend, **settings},
    )
    return gymnasium.make(spec, render_mode=render_mode)


def take_option(
    name: str, settings: dict[str, Any], key: str, unlimited: int | None = None
) -> int | None:
    """Remove one of stock's options from `settings`, and return its value or None."""
    if (value := settings.pop(key, None)) is None:
        return None
    if key in settings_of(task_class(name)):
        if not name.startswith(GYM):
            raise UsageError(f"{key} is both Gymnasium's option and a setting of {name}: rename it")
        settings[key] = value  # A `gym:` task's time limit is the same thing.
    return value if value == unlimited else positive(key, value)


def positive(key: str, value: Any) -> int:
    """Return `value` of the argument `key`, or raise `UsageError` unless it is a count above 0."""
    if not (isinstance(value, numbers.Integral) and int(value) > 0):
        raise UsageError(f"{key} must be a whole number above 0, not {value!r}")
    return int(value)


@functools.cache
def _jit(task: Task, method: str) -> Callable[..., Any]:
    """Environments of one task, and their copies, share each compiled function."""
    work = getattr(task, method)

    def with_outcome(*arguments: Any) -> tuple:  # A call costs as much as the physics.
        return (state := work(*arguments)), task.outcome(state), task.faults(state)

    return jax.jit(with_outcome if method in ("start", "step") else work)
