"""Our box colliders against C MuJoCo's, on seeded random poses."""

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acdc_envs.physics import colliders

SCENE = """
<mujoco><worldbody><body><freejoint/><geom name="shape" type="{}" size="{}"/></body>
<geom name="box" type="box" size="0.03 0.02 0.04"/></worldbody>
<contact><pair geom1="shape" geom2="box"/></contact></mujoco>
"""
CASES = {
    "capsule": (colliders.capsule_box, "0.01 0.03"),
    "box": (colliders.box_box, "0.015 0.035 0.025"),
}


def touching_poses(model, tilt, depth, count=300):
    """The shape moves in from a random side until it is `depth` inside the box."""
    rng, data = np.random.default_rng(0), mujoco.MjData(model)
    for _ in range(count):
        square = Rotation.create_group("O")[rng.integers(24)]
        turn = Rotation.from_rotvec(tilt * rng.normal(size=3)) * square
        data.qpos[3:] = turn.as_quat(scalar_first=True)
        side = rng.normal(size=3)
        for reach in np.arange(0.11, 0, -depth / 2):
            data.qpos[:3] = reach * side / np.linalg.norm(side)
            mujoco.mj_kinematics(model, data)
            mujoco.mj_collision(model, data)
            if data.ncon and data.contact.dist.min() < -depth:
                yield data
                break


def edge_taken_for_corner(capsule, contact, box_size):
    """C MuJoCo does so if a capsule's end is on an edge, and their lines meet beyond that edge."""
    position, normal, axis = contact[1:4], contact[4:], capsule.axes[2]
    along_edge = np.abs(normal) < 1e-9
    if along_edge.sum() != 1 or abs(normal @ axis) < 1e-6:
        return False
    middle = np.where(along_edge, 0, np.sign(position) * box_size)
    meeting = np.linalg.lstsq(np.column_stack([along_edge, axis]), capsule.centre - middle)[0][0]
    return abs(meeting) > box_size @ along_edge


@pytest.mark.parametrize("depth", [0.001, 0.012])
@pytest.mark.parametrize("tilt", [0.02, 2.0])
@pytest.mark.parametrize("kind", CASES)
def test_contacts_are_those_of_c_mujoco(kind, tilt, depth):
    collider, size = CASES[kind]
    model = mujoco.MjModel.from_xml_string(SCENE.format(kind, size))
    poses = 0
    for data in touching_poses(model, tilt, depth):
        poses += 1
        geom, contact = data.geom("shape"), data.contact
        shape = colliders.Shape(geom.xpos, geom.xmat.reshape(3, 3).T, model.geom("shape").size)
        points = jax.jit(collider)(shape, model.geom("box").size)
        ours = np.column_stack(points)[np.asarray(points.distance) < 0]
        towards_box = np.where(contact.geom[:, :1] == geom.id, 1, -1) * contact.frame[:, :3]
        theirs = np.column_stack([contact.dist, contact.pos, towards_box])
        close = np.abs(ours[:, None] - theirs) < [1e-5] * 4 + [1e-3] * 3
        if kind == "capsule" and edge_taken_for_corner(shape, theirs[0], model.geom("box").size):
            assert close[0, 0].all()
        else:
            assert len(ours) == len(theirs) and close.all(axis=-1).any(axis=0).all()
    assert poses > 250
