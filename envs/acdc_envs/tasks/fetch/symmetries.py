"""Testing whether the Fetch's mirrors still hold in a subclass.

A probe sets the object down somewhere, and sweeps the gripper past it with one action. Its image
does the same in a mirror. The two never touch, since contact would magnify rounding. An obstacle
then shows by pushing the object or stopping the gripper.
"""

import functools
from typing import Any

import jax
import numpy as np

from acdc_envs.physics.base import Sim
from acdc_envs.robot import sims_in
from acdc_envs.symmetry import Reflection
from acdc_envs.task import State
from acdc_envs.tasks.fetch.model import OBJECT_JOINT
from acdc_envs.tasks.fetch.tasks import FetchWithObject

_PROBES, _STEPS = 384, 6
# In metres: how near the gripper may pass the object's surface, how much the arm's own asymmetry
# may change the gripper's move, and the least move of the object that counts.
_CLEARANCE, _ARM_ASYMMETRY, _LEAST_MOVE = 0.04, 0.02, 0.002


@functools.cache
def broken_mirror(task: FetchWithObject) -> str | None:
    """Return the reason why one of the task's mirrors does not hold, or None if all do."""
    if task.spec.observation_size != task.built_in.spec.observation_size:
        return "The mirrors do not say how to reflect the entries that it appends"
    if task.spec.action_size != task.built_in.spec.action_size:
        return "Its actions have another length than those of its parent"
    keys = jax.random.split(jax.random.key(0), _PROBES)
    first = jax.jit(jax.vmap(task.start))(keys).obs
    starts, goals = np.asarray(first.achieved_goal), np.asarray(first.desired_goal)
    rng = np.random.default_rng(0)
    places = starts + rng.uniform(size=(_PROBES, 1)) * (goals - starts)
    actions = rng.uniform(-1, 1, (_PROBES, task.spec.action_size))
    # From well within the tolerance to well beyond it.
    near = goals + rng.normal(size=goals.shape) * np.geomspace(0.005, 0.2, _PROBES)[:, None]

    for image in (mirror.goal for mirror in task.symmetry.mirrors):
        pairs, when = np.stack([near, goals]), f"when mirrored in {'xy'[image.signs.argmin()]}"
        rewards = [task.replay_reward(*one) for one in (pairs, image.signs * pairs + image.offsets)]
        if np.sum(abs(rewards[0] - rewards[1]) > 1e-3) > 1:  # One may lie on the tolerance.
            return f"Its reward differs {when}"
        if _moves_differ(task, image, places, actions):
            return f"The gripper or the object moves otherwise {when}"
    return None


def _moves_differ(
    task: FetchWithObject, image: Reflection, places: np.ndarray, actions: np.ndarray
) -> bool:
    """Whether probes differ from their images more often than from repeats with other keys.

    So a task may be random. Probes that differ on the parent too, as at the table's edge, are left
    out.
    """
    mapped = image.signs * places + image.offsets, np.r_[image.signs, 1] * actions
    paths = _paths(task, places, actions, 0)
    differs = _differ(task, paths, _paths(task, *mapped, 1), image.signs)
    if not _is_more_often(differs, np.zeros_like(differs)):
        return False
    by_chance = _differ(task, paths, _paths(task, places, actions, 1), 1)
    parent = _on_native(task.built_in)
    of_parent = _paths(parent, places, actions, 0), _paths(parent, *mapped, 1)
    holds = ~_differ(parent, *of_parent, image.signs, strictness=2)
    return _is_more_often(differs & holds, by_chance & holds)


def _is_more_often(these: np.ndarray, those: np.ndarray) -> bool:
    """McNemar's test of paired outcomes, at three standard errors."""
    return bool(these.sum() - those.sum() > 3 * np.sqrt(np.sum(these != those)))


def _differ(
    task: FetchWithObject, paths: np.ndarray, others: np.ndarray, signs: Any, strictness: int = 1
) -> np.ndarray:
    """Which probes move otherwise than the `others`, of those that keep clear of the object."""
    both = np.stack([paths, others])
    gaps = np.linalg.norm(both[..., 0, :2] - both[:, :, :1, 1, :2], axis=-1)
    is_clear = gaps.min(axis=(0, 2)) > _CLEARANCE + task.model.geom("object0").rbound
    moves = both[:, :, -1] - both[:, :, 0]
    gripper, thing = strictness * np.linalg.norm(moves[0] - signs * moves[1], axis=-1).T
    # An obstacle throws the object, and its mirror image does so only roughly alike.
    thrown = np.linalg.norm(moves[:, :, 1], axis=-1).max(axis=0)
    return is_clear & ((gripper > _ARM_ASYMMETRY) | (thing > _LEAST_MOVE + 0.75 * thrown))


def _paths(task: FetchWithObject, places: np.ndarray, actions: np.ndarray, seed: int) -> np.ndarray:
    """The positions of the gripper and the object, with the shape (probe, step, 2, 3)."""
    keys = jax.random.split(jax.random.key(seed), _PROBES)
    return np.asarray(_probe(task, keys, places.astype("f"), actions.astype("f")))


@functools.partial(jax.jit, static_argnums=0)
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0))
def _probe(task: FetchWithObject, key: jax.Array, place: jax.Array, action: jax.Array) -> jax.Array:
    at = task.model.joint(OBJECT_JOINT).qposadr[0]

    def placed(part: Any) -> Any:
        if not isinstance(part, Sim):
            return part
        return task.physics.forward(part._replace(qpos=part.qpos.at[at : at + 2].set(place[:2])))

    def step(state: State, _: None) -> tuple[State, jax.Array]:
        sim = sims_in(state)[0]
        positions = [task.physics.sensor(sim, name) for name in ("grip_pos", "object_pos")]
        return task.step(state, action), jax.numpy.stack(positions)

    first = jax.tree.map(placed, task.start(key), is_leaf=lambda part: isinstance(part, Sim))
    return jax.lax.scan(step, first, length=_STEPS + 1)[1]


@functools.cache
def _on_native(cls: type) -> Any:
    return cls(backend="native")
