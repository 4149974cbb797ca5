"""The fingers' inputs against C MuJoCo's kinematics."""

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acdc_envs import Observation, make
from acdc_envs.tasks.hand.fingers import LINKS


def seen(task, qpos):
    obs = Observation(np.r_[qpos[:24], np.zeros(30), qpos[24:]], qpos[24:], qpos[24:])
    return np.asarray(jax.jit(task.network_inputs)(obs)[0][-45:])


def posed(task, seed):
    rng, model = np.random.default_rng(seed), task.model
    data = mujoco.MjData(model)
    data.qpos[:24] = rng.uniform(*model.jnt_range[:24].T) / 2
    data.qpos[27:] = Rotation.random(rng=rng).as_quat(scalar_first=True)
    mujoco.mj_kinematics(model, data)
    return data


@pytest.mark.parametrize("name", ["hand_block_full", "hand_pen_rotate"])
def test_each_link_knows_its_way_to_the_nearest_point_of_the_object(name):
    task = make(name, pose_inputs=True, finger_inputs=True)
    size = task.model.geom("object").size
    core, radius = (size, 0) if "block" in name else (np.array([0, 0, size[1]]), size[0])
    for seed in range(3):
        data = posed(task, seed)
        centres = np.array([data.geom(link).xpos for link in LINKS])
        turn = data.geom("object").xmat.reshape(3, 3)
        local = (centres - data.geom("object").xpos) @ turn
        ways = (local - local.clip(-core, core)) @ turn.T
        gaps = np.tanh((np.hypot(np.linalg.norm(ways, axis=1), 1e-4) - radius - 0.01) / 0.015)
        expected = np.r_[(ways[5:].T / 0.08).clip(-1, 1).ravel(), gaps]
        assert (np.abs(expected) < 0.9).sum() > 0
        np.testing.assert_allclose(seen(task, data.qpos), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "angles"), [("hand_block_full", [90, 0, 180]), ("hand_egg_full", [180, 0, 37])]
)
def test_a_symmetry_of_the_shape_changes_nothing(name, angles):
    task = make(name, pose_inputs=True, finger_inputs=True)
    qpos = posed(task, 0).qpos.copy()
    turned = Rotation.from_quat(qpos[27:], scalar_first=True) * Rotation.from_euler(
        "xyz", angles, degrees=True
    )
    alike = np.r_[qpos[:27], turned.as_quat(scalar_first=True)]
    np.testing.assert_allclose(seen(task, alike), seen(task, qpos), atol=1e-4)
