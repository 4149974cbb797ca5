"""Measuring a port against stock Gymnasium-Robotics."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import mujoco
import numpy as np
from scipy import stats

from acdc_envs import rotations
from acdc_envs.adapters.stock import make_stock
from acdc_envs.faults import checked_faults
from acdc_envs.robot import MujocoTask
from acdc_envs.task import Observation, State
from acdc_envs.tasks.hand.model import FINGERTIPS, JOINTS
from acdc_jax.episodes.playing import episode_keys

_SIGNIFICANCE = 1e-3
_TRACKED_STEPS = 50
_WIDTH = 32
# Differences finer than this, in metres or radians, are not what the distribution tests are for.
_RESOLUTION = 5e-4


class Recording(NamedTuple):
    """Episodes of the stock task: their starts in the port's joints, actions and observations."""

    qpos: np.ndarray
    qvel: np.ndarray
    actions: np.ndarray
    obs: Observation  # Each field is [episodes, steps + 1, size].


class Comparison(NamedTuple):
    """The points that are tracked on one robot, their error limit, and what counts as a drop."""

    tracked_points: Callable[[MujocoTask, Any], np.ndarray]
    limit_mm: float
    fallen_below: float  # The height, in metres, under which the object has been dropped.


def _gripper(task: MujocoTask, observations: Any) -> np.ndarray:
    return observations[..., :3]


def _fingertips(task: MujocoTask, observations: Any) -> np.ndarray:
    data, tips = task.visual_data(), []
    sites = [data.model.site(f"robot0:S_{tip}").id for tip in FINGERTIPS]
    for joints in observations[..., :JOINTS].reshape(-1, JOINTS):
        data.qpos[:JOINTS] = joints
        mujoco.mj_kinematics(data.model, data)
        tips.append(data.site_xpos[sites])
    return np.array(tips)


# By the task's family.
COMPARISONS = {"fetch": Comparison(_gripper, 3, 0.3), "hand": Comparison(_fingertips, 5, 0.04)}


def open_loop_actions(kind: str, shape: tuple[int, int, int], seed: int) -> np.ndarray:
    """Return actions of `shape` [episodes, steps, size], of the `kind` "random" or "smooth".

    Random actions are uniform. Smooth ones follow a sine in each dimension, with a period of 10 to
    50 steps and an amplitude of 0.3 to 1.
    """
    rng, (episodes, steps, size) = np.random.default_rng(seed), shape
    if kind == "random":
        return rng.uniform(-1, 1, shape).astype(np.float32)
    waves = rng.uniform([10, 0, 0.3], [50, 1, 1], (episodes, 1, size, 3))
    period, phase, height = np.moveaxis(waves, -1, 0)
    turns = np.arange(steps)[:, None] / period + phase
    return (height * np.sin(2 * np.pi * turns)).astype(np.float32)


def record_stock(task: MujocoTask, actions: np.ndarray, seed: int = 0) -> Recording:
    """Return a recording of stock `task` under `actions`, its episodes seeded from `seed` up."""
    joints = [task.model.joint(index).name for index in range(task.model.njnt)]
    qpos, qvel, episodes = [], [], []
    with make_stock(task) as env:
        data = env.unwrapped.data  # type: ignore[attr-defined]
        for index, plan in enumerate(actions):
            seen = [env.reset(seed=seed + index)[0]]
            qpos.append(np.concatenate([data.joint(name).qpos for name in joints]))
            qvel.append(np.concatenate([data.joint(name).qvel for name in joints]))
            episodes.append(seen + [env.step(action)[0] for action in plan])
    fields: Any = (
        np.array([[obs[key] for obs in seen] for seen in episodes]) for key in Observation._fields
    )
    return Recording(np.array(qpos), np.array(qvel), actions, Observation(*fields))


def replay(task: MujocoTask, recording: Recording) -> tuple[Observation, int]:
    """Return the port `task`'s observations from the starts and actions in `recording`.

    The second result is the number of contacts that the port dropped.
    """

    def begin(qpos: jax.Array, qvel: jax.Array, obs: Observation) -> State:
        return State(task.physics.initial(qpos=qpos, qvel=qvel), obs)

    start, step = jax.jit(jax.vmap(begin)), jax.jit(jax.vmap(task.step))
    batches, dropped = [], 0
    for first in range(0, len(recording.qpos), _WIDTH):
        rows = slice(first, first + _WIDTH)
        qpos, qvel, actions, obs = jax.tree.map(operator.itemgetter(rows), recording)
        states = [start(qpos, qvel, jax.tree.map(lambda field: field[:, 0], obs))]
        for action in actions.swapaxes(0, 1):
            states.append(step(states[-1], action))
        dropped += checked_faults(task, states[-1], actions[..., 0].size)["dropped_contacts"]
        batches.append(jax.tree.map(lambda *steps: np.stack(steps, 1), *[s.obs for s in states]))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches), dropped


def tracking_error(task: MujocoTask, ours: Observation, stock: Observation) -> float:
    """Return the 95th percentile, in mm, of the distance between `ours` and `stock`.

    It is measured at the gripper or at each fingertip, over the first 50 steps.
    """
    tracked_points = COMPARISONS[task.family].tracked_points
    points = [
        tracked_points(task, obs.observation[:, 1 : _TRACKED_STEPS + 1]) for obs in (ours, stock)
    ]
    return 1000 * float(np.percentile(np.linalg.norm(points[0] - points[1], axis=-1), 95))


def same_distribution(ours: Any, stock: Any) -> float:
    """Return the p-value that the samples `ours` and `stock` come from one distribution.

    It is that of Kolmogorov-Smirnov tests on each column, with Bonferroni's correction. Noise of
    half a millimetre is added to both, so that rounding does not fail a shared constant.
    """
    rng = np.random.default_rng(0)
    blurred = [rng.normal(np.asarray(sample), _RESOLUTION) for sample in (ours, stock)]
    p_values = stats.ks_2samp(*blurred, axis=0, method="asymp").pvalue
    return min(1.0, float(p_values.min()) * p_values.size)


def compare_resets(task: MujocoTask, count: int) -> dict[str, float]:
    """Return p-values that `task`'s starts and goals match stock's, from `count` resets of each."""
    stock = record_stock(task, np.zeros((count, 0, task.spec.action_size))).obs
    ours = jax.jit(jax.vmap(task.start))(episode_keys(count, seed=0)).obs
    start, goal = stock.achieved_goal[:, 0], stock.desired_goal[:, 0]
    ours_joined = np.hstack([ours.desired_goal, ours.desired_goal - ours.achieved_goal])
    return {
        "start_p": same_distribution(ours.achieved_goal, start),
        "goal_p": same_distribution(ours_joined, np.hstack([goal, goal - start])),
    }


def compare_objects(task: MujocoTask, ours: Observation, stock: Observation) -> dict[str, float]:
    """Return p-values that the object travels, turns and falls alike in `ours` and in `stock`.

    The result also holds the share of each one's episodes in which the object falls.
    """
    lowest = COMPARISONS[task.family].fallen_below
    drops = [int((obs.achieved_goal[:, -1, 2] < lowest).sum()) for obs in (ours, stock)]
    episodes = len(ours.achieved_goal)
    return {
        "motion_p": same_distribution(_object_motion(ours), _object_motion(stock)),
        "drop_rate": drops[0] / episodes,
        "stock_drop_rate": drops[1] / episodes,
        "drop_p": float(stats.fisher_exact([[count, episodes - count] for count in drops]).pvalue),
    }


def measure(task: MujocoTask, episodes: int, resets: int) -> dict[str, Any]:
    """Compare `task` with stock, and return its row of the fidelity table.

    It plays `episodes` episodes of each kind of action, and draws `resets` starts and goals.
    """
    row: dict[str, Any] = {
        "episodes": episodes,
        "substitute": task.substitute,
        "dropped_contacts": 0,
    }
    for kind, steps in (("random", task.spec.horizon), ("smooth", _TRACKED_STEPS)):
        stock = record_stock(
            task, open_loop_actions(kind, (episodes, steps, task.spec.action_size), seed=0)
        )
        ours, dropped = replay(task, stock)
        row[f"{kind}_mm"] = tracking_error(task, ours, stock.obs)
        row["dropped_contacts"] += dropped
        if kind == "random" and mujoco.mjtJoint.mjJNT_FREE.value in task.model.jnt_type:
            row |= compare_objects(task, ours, stock.obs)
    row |= compare_resets(task, resets)
    limit = COMPARISONS[task.family].limit_mm
    tracks = row["random_mm"] <= limit and row["smooth_mm"] <= limit
    alike = all(row[key] > _SIGNIFICANCE for key in row if key.endswith("_p"))
    return row | {"passed": tracks and alike}


def _object_motion(obs: Observation) -> np.ndarray:
    """For each episode: the object's net distance and path length, and likewise its turning."""
    poses = obs.achieved_goal
    columns = []
    for before, after in ((poses[:, :1], poses[:, -1:]), (poses[:, :-1], poses[:, 1:])):
        columns.append(np.linalg.norm(after[..., :3] - before[..., :3], axis=-1).sum(axis=1))
        if poses.shape[-1] == 7:
            columns.append(rotations.angle_between(after[..., 3:], before[..., 3:]).sum(axis=1))
    return np.stack(columns, axis=1)
