"""Checks of a task. They run on native physics, so that a laptop needs seconds."""

import functools
from typing import Any

import jax
import mujoco
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.plugins.inheritance import inheritance_problem
from acdc_envs.plugins.locations import adds_nothing, at_method
from acdc_envs.plugins.shapes import batch_problem, shape_problem
from acdc_envs.registry import make
from acdc_envs.robot import MujocoTask
from acdc_envs.task import Task
from acdc_envs.tasks.ported import PortedTask
from acdc_experiments.checks import SHAPES, Check
from acdc_jax.core.data import Attempt
from acdc_jax.episodes.rollout import is_valid, run_episode
from acdc_jax.policy.scoring import episode_keys

_EPISODES = 32
_BATCH_SIZES = (1, 2, 3, 256)
_MOST_HULL_VERTICES = 200


class TaskChecks:
    """The checks of the task `name`. Each returns a problem, or None."""

    def __init__(self, name: str, **settings: Any) -> None:
        self._make = functools.partial(make, name, **settings)
        self._task = self._make(backend="native")

    def all(self) -> dict[str, Check]:
        """Return the checks that apply, in order, by the names under which they are reported."""
        checks = {
            SHAPES: self.shapes,
            "finite episodes": self.finite_episodes,
            **({"batched rewards": self.batched_rewards} if self._task.has_goals else {}),
            "reset variety": self.reset_variety,
            "repeatable episodes": self.repeatable_episodes,
        }
        if isinstance(self._task, PortedTask) and not adds_nothing(type(self._task)):
            checks |= {"what it inherits": lambda: inheritance_problem(self._task)}
        if self._task.context_space:
            checks |= {"contexts within bounds": self.contexts_within_bounds}
        if isinstance(self._task, MujocoTask):
            checks |= {"mjx support": self.mjx_support, "light meshes": self.light_meshes}
        return checks

    def shapes(self) -> str | None:
        """Check that the task's methods give the right shapes, and that `start` is not replaced."""
        task = self._task
        if type(task).start is not Task.start:
            advice = "training never calls start: override sample_context and reset instead"
            return at_method(task, "start", advice)
        if (problem := shape_problem(task)) or not task.has_goals:
            return problem
        # Some settings and strategies ask about goals along two batch axes.
        axes = task.spec.goal_size + 1, task.spec.goal_size + 2
        problems = (batch_problem(task, name, axes) for name in ("success", "replay_reward"))
        return next(filter(None, problems), None)

    def finite_episodes(self) -> str | None:
        """Check that episodes of random actions stay finite and do not explode."""
        if invalid := int(np.sum(~is_valid(self._episodes, self._task))):
            problem = f"{invalid} of {_EPISODES} random episodes were non-finite or exploded"
            return at_method(self._task, "step", problem)
        return None

    def batched_rewards(self) -> str | None:
        """Check that batching changes no reward or success, and that `reward_range` holds."""
        achieved, desired = self._goal_pairs(max(_BATCH_SIZES))
        for function in (self._task.reward, self._task.success):
            compiled = jax.jit(function)
            singly = np.array(
                [compiled(*pair) for pair in zip(achieved, desired, strict=True)], float
            )
            for size in _BATCH_SIZES:
                batched = np.asarray(compiled(achieved[:size], desired[:size]), float)
                if batched.shape != (size,) or not np.allclose(batched, singly[:size], atol=1e-4):
                    problem = f"{function.__name__} of a batch of {size} differs from its rows'"
                    return at_method(self._task, function.__name__, problem)
        lowest, highest = self._task.reward_range
        rewards = np.asarray(jax.jit(self._task.reward)(achieved, desired), float)
        if not np.all((lowest <= rewards) & (rewards <= highest)):
            problem = (
                f"rewards from {rewards.min():g} to {rewards.max():g} leave reward_range, "
                f"({lowest:g}, {highest:g}): set the task's reward_range to bounds that hold them"
            )
            return at_method(self._task, "reward", problem)
        return None

    def reset_variety(self) -> str | None:
        """Check that resets give more than half as many distinct goals or contexts as episodes."""
        distinct = len(np.unique(self._episodes.context, axis=0))
        if distinct <= _EPISODES // 2:
            noun = "goals" if self._task.has_goals else "contexts"
            problem = f"{_EPISODES} keys gave only {distinct} distinct {noun}"
            return at_method(self._task, "sample_context", problem)
        return None

    def contexts_within_bounds(self) -> str | None:
        """Check that the sampled contexts lie within the task's `context_space`."""
        space, contexts = self._task.context_space, self._episodes.context
        if space and not space.holds(contexts):
            problem = "sample_context leaves the context_space, so no teacher could reach it"
            return at_method(self._task, "sample_context", problem)
        return None

    def repeatable_episodes(self) -> str | None:
        """Check that the same keys and actions give exactly the same observations again."""
        first, again = self._episodes.obs.observation, self._roll_out().obs.observation
        if not np.array_equal(first, again, equal_nan=True):
            return "the same keys and actions gave other episodes"
        return None

    def mjx_support(self) -> str | None:
        """Check that the task's model uses no feature that MJX lacks."""
        try:
            self._on_mjx.physics  # noqa: B018
        except UsageError as refusal:
            return str(refusal)
        return None

    def light_meshes(self) -> str | None:
        """Check that no colliding mesh has a hull so large that MJX would compile slowly."""
        model = self._on_mjx.model
        collides = (model.geom_contype | model.geom_conaffinity).astype(bool)
        collides[[*model.pair_geom1, *model.pair_geom2]] = True
        meshes = model.geom_dataid[collides & (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))]
        heavy = [
            model.mesh(mesh).name
            for mesh in np.unique(meshes)
            if _hull_vertices(model, mesh) > _MOST_HULL_VERTICES
        ]
        if heavy:
            return f"MJX compiles slowly with hulls over {_MOST_HULL_VERTICES} vertices: {heavy}"
        return None

    @property
    def _on_mjx(self) -> MujocoTask:
        task = self._make(backend="mjx")
        assert isinstance(task, MujocoTask)
        return task

    @functools.cached_property
    def _episodes(self) -> Attempt:
        return self._roll_out()

    def _roll_out(self) -> Attempt:
        def act(_: object, key: jax.Array) -> jax.Array:
            spec = self._task.spec
            return spec.action_limit * jax.random.uniform(key, (spec.action_size,), minval=-1)

        episodes = jax.jit(jax.vmap(lambda key: run_episode(self._task, act, key)[0]))
        return jax.device_get(episodes(episode_keys(_EPISODES, seed=0)))

    def _goal_pairs(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """As hindsight makes them: each achieved goal with a later one, so that some succeed."""
        rng, goals = np.random.default_rng(0), np.asarray(self._episodes.obs.achieved_goal)
        episode, step = rng.integers(0, goals.shape[:2], (count, 2)).T
        later = np.minimum(step + rng.geometric(0.2, count) - 1, goals.shape[1] - 1)
        return goals[episode, step], goals[episode, later]


def _hull_vertices(model: mujoco.MjModel, mesh: int) -> int:
    graph = model.mesh_graphadr[mesh]
    return int(model.mesh_graph[graph] if graph >= 0 else model.mesh_vertnum[mesh])
