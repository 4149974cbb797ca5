"""Checks of a task. They run on native physics, so that a laptop needs seconds."""

import functools
from typing import Any

import jax
import mujoco
import numpy as np

from acdc_envs.plugins.inheritance import inheritance_problem
from acdc_envs.plugins.locations import adds_nothing, expect
from acdc_envs.plugins.shapes import check_batches, shape_problem
from acdc_envs.registry import make
from acdc_envs.robot import MujocoTask
from acdc_envs.sensing import unwrapped
from acdc_envs.task import Task
from acdc_envs.tasks.ported import PortedTask
from acdc_experiments.checks import SHAPES, Check
from acdc_jax.core.data import Attempt
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.episodes.rollout import is_valid, run_episode

_EPISODES = 32
_BATCH_SIZES = (1, 2, 3, 256)
_MOST_HULL_VERTICES = 200


def task_checks(name: str, backend: str = "mjx", **settings: Any) -> dict[str, Check]:
    """Return the checks that apply to the task `name` if it is to train on `backend`, in order."""
    task = unwrapped(make(name, "native", **settings))
    on_mjx: Any = functools.partial(make, name, "mjx", **settings)
    episodes = functools.cache(lambda: _roll_out(task))
    checks: dict[str, Check] = {SHAPES: lambda: _shapes(task)}
    checks["finite episodes"] = lambda: _finite(task, episodes())
    if task.has_goals:
        checks["batched rewards"] = lambda: _batched_rewards(task, episodes())
    checks["reset variety"] = lambda: _varied(task, episodes())
    checks["repeatable episodes"] = lambda: _repeatable(episodes(), _roll_out(task))
    if isinstance(task, PortedTask) and not adds_nothing(type(task)):
        checks["what it inherits"] = lambda: _refuse(inheritance_problem(task))
    if space := task.context_space:
        problem = "sample_context leaves the context_space, so no teacher could reach it"
        checks["contexts within bounds"] = lambda: expect(
            space.holds(episodes().context), problem, task, "sample_context"
        )
    if isinstance(task, MujocoTask) and backend == "mjx":
        checks["mjx support"] = lambda: on_mjx().physics  # It refuses any feature that MJX lacks.
        checks["light meshes"] = lambda: _light_meshes(on_mjx().model)
    return checks


def _refuse(problem: str | None) -> None:
    expect(not problem, str(problem))


def _shapes(task: Task) -> None:
    advice = "training never calls start: override sample_context and reset instead"
    expect(type(task).start is Task.start, advice, task, "start")
    _refuse(shape_problem(task))
    if task.has_goals:  # Some settings and strategies ask about goals along two batch axes.
        check_batches(task, "success", axes=2)
        check_batches(task, "replay_reward", axes=2)


def _finite(task: Task, episodes: Attempt) -> None:
    invalid = int(np.sum(~is_valid(episodes, task)))
    problem = f"{invalid} of {_EPISODES} random episodes were non-finite or exploded"
    expect(not invalid, problem, task, "step")


def _batched_rewards(task: Task, episodes: Attempt) -> None:
    """Batching must change no reward or success, and `reward_range` must hold."""
    achieved, desired = _goal_pairs(np.asarray(episodes.obs.achieved_goal), max(_BATCH_SIZES))
    for name in ("reward", "success"):
        compiled = jax.jit(getattr(task, name))
        singly = np.array([compiled(*pair) for pair in zip(achieved, desired, strict=True)], float)
        for size in _BATCH_SIZES:
            batched = np.asarray(compiled(achieved[:size], desired[:size]), float)
            agree = batched.shape == (size,) and np.allclose(batched, singly[:size], atol=1e-4)
            expect(agree, f"{name} of a batch of {size} differs from its rows'", task, name)
    lowest, highest = task.reward_range
    rewards = np.asarray(jax.jit(task.reward)(achieved, desired), float)
    problem = (
        f"rewards from {rewards.min():g} to {rewards.max():g} leave reward_range, "
        f"({lowest:g}, {highest:g}): set the task's reward_range to bounds that hold them"
    )
    expect(np.all((lowest <= rewards) & (rewards <= highest)), problem, task, "reward")


def _varied(task: Task, episodes: Attempt) -> None:
    distinct = len(np.unique(episodes.context, axis=0))
    noun = "goals" if task.has_goals else "contexts"
    problem = f"{_EPISODES} keys gave only {distinct} distinct {noun}"
    expect(distinct > _EPISODES // 2, problem, task, "sample_context")


def _repeatable(first: Attempt, again: Attempt) -> None:
    agree = np.array_equal(first.obs.observation, again.obs.observation, equal_nan=True)
    expect(agree, "the same keys and actions gave other episodes")


def _light_meshes(model: mujoco.MjModel) -> None:
    collides = (model.geom_contype | model.geom_conaffinity).astype(bool)
    collides[[*model.pair_geom1, *model.pair_geom2]] = True
    meshes = model.geom_dataid[collides & (model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH))]
    heavy = [
        model.mesh(mesh).name
        for mesh in np.unique(meshes)
        if _hull_vertices(model, mesh) > _MOST_HULL_VERTICES
    ]
    problem = f"MJX compiles slowly with hulls over {_MOST_HULL_VERTICES} vertices: {heavy}"
    expect(not heavy, problem)


def _roll_out(task: Task) -> Attempt:
    def act(_: object, key: jax.Array) -> jax.Array:
        return task.spec.action_limit * jax.random.uniform(key, (task.spec.action_size,), minval=-1)

    episodes = jax.jit(jax.vmap(lambda key: run_episode(task, act, key)[0]))
    return jax.device_get(episodes(episode_keys(_EPISODES, seed=0)))


def _goal_pairs(goals: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """As hindsight makes them: each achieved goal with a later one, so that some succeed."""
    rng = np.random.default_rng(0)
    episode, step = rng.integers(0, goals.shape[:2], (count, 2)).T
    later = np.minimum(step + rng.geometric(0.2, count) - 1, goals.shape[1] - 1)
    return goals[episode, step], goals[episode, later]


def _hull_vertices(model: mujoco.MjModel, mesh: int) -> int:
    graph = model.mesh_graphadr[mesh]
    return int(model.mesh_graph[graph] if graph >= 0 else model.mesh_vertnum[mesh])
