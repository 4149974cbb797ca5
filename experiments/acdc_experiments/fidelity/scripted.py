"""Scripted Fetch controllers. They show that a port can be solved, and they make contacts."""

import numpy as np

from acdc_envs.task import Observation

_METRES_PER_ACTION = 0.03  # What the gripper really travels, of the 5 cm commanded.


def push(obs: Observation) -> np.ndarray:
    """Return actions for the batch `obs` that push the block to the goal.

    The gripper goes over the block to its far side, descends, and pushes along the line to the
    goal.
    """
    grip, block, goal = _positions(obs)
    remaining = _length((goal - block)[:, :2])
    heading = np.pad((goal - block)[:, :2], ((0, 0), (0, 1))) / np.maximum(remaining, 1e-6)
    along = np.sum((grip - block) * heading, axis=1, keepdims=True)
    aside = _length((grip - block - along * heading)[:, :2])
    in_line = (along < -0.025) & (aside < 0.02)
    is_low = grip[:, 2:] < block[:, 2:] + 0.015
    is_clear = grip[:, 2:] > block[:, 2:] + 0.05
    behind, up = block - 0.065 * heading, np.array([0, 0, 1])
    target = np.select(
        [remaining < 0.02, in_line & is_low, in_line, is_clear],
        [
            grip,
            block + (np.minimum(remaining / 2, 0.02) - 0.035) * heading,
            behind,
            behind + 0.065 * up,
        ],
        grip + 0.03 * up,
    )
    return _towards(target, grip, opening=np.zeros_like(remaining))


def pick_and_place(obs: Observation) -> np.ndarray:
    """Return actions for the batch `obs` that carry the block to the goal.

    The gripper opens above the block, descends around it, closes, and moves to the goal.
    """
    grip, block, goal = _positions(obs)
    is_above = _length((block - grip)[:, :2]) < 0.01
    is_around = _length(block - grip) < 0.02
    is_closed = np.asarray(obs.observation)[:, 9:11].sum(axis=1, keepdims=True) < 0.055
    target = np.select(
        [is_around & is_closed, is_above],
        [goal + grip - block, block],
        block + np.array([0, 0, 0.06]),
    )
    return _towards(target, grip, opening=np.where(is_around, -1, 1))


CONTROLLERS = {"fetch_push": push, "fetch_slide": push, "fetch_pick_and_place": pick_and_place}


def _positions(obs: Observation) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return (
        np.asarray(obs.observation)[:, :3],
        np.asarray(obs.achieved_goal),
        np.asarray(obs.desired_goal),
    )


def _length(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=1, keepdims=True)


def _towards(target: np.ndarray, grip: np.ndarray, opening: np.ndarray) -> np.ndarray:
    move = 0.7 * (target - grip) / _METRES_PER_ACTION
    move /= np.maximum(np.abs(move).max(axis=1, keepdims=True), 1)
    return np.concatenate([move, opening], axis=1, dtype=np.float32)
