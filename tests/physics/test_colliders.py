"""Our colliders against C MuJoCo's, on seeded random poses."""

import jax
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acdc_envs.physics.mjx import colliders

SCENE = """
<mujoco><worldbody><body><freejoint/><geom name="shape" type="{}" size="{}"/></body>
<geom name="fixed" type="{}" size="{}"/></worldbody>
<option ccd_tolerance="1e-12" ccd_iterations="500"/>
<contact><pair geom1="shape" geom2="fixed"/></contact></mujoco>
"""
SIZES = {"capsule": "0.01 0.03", "box": "0.015 0.035 0.025", "ellipsoid": "0.03 0.03 0.04"}
FIXED_SIZES = SIZES | {"box": "0.03 0.02 0.04"}
# The last one refines a guess a fixed number of times, and docs/fidelity.md states its limit.
DEEPEST = {
    "capsule_capsule": 0.012,
    "capsule_box": 0.012,
    "box_box": 0.012,
    "capsule_ellipsoid": 0.012,
    "box_ellipsoid": 0.004,
}


def scene(pair, size=None):
    moving, fixed = pair.split("_")
    text = SCENE.format(moving, size or SIZES[moving], fixed, FIXED_SIZES[fixed])
    return mujoco.MjModel.from_xml_string(text)


def touching_poses(model, tilt, depth, count=300):
    """The shape moves in from a random side until it is `depth` inside the fixed one."""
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


def assert_same_contacts(pair, data):
    model, geom, contact = data.model, data.geom("shape"), data.contact
    size, rounding = model.geom("shape").size, 0
    if pair.startswith("capsule"):
        size, rounding = size[1] * np.array([0, 0, 1]), size[0]
    shape = colliders.Shape(geom.xpos, geom.xmat.reshape(3, 3).T, size, rounding)
    collide = getattr(colliders, "rounded_box_ellipsoid" if "ellipsoid" in pair else pair)
    points = np.column_stack(jax.jit(collide)(shape, model.geom("fixed").size))
    assert np.isfinite(points).all()
    ours = points[points[:, 0] < 0]
    towards_fixed = np.where(contact.geom[:, :1] == geom.id, 1, -1) * contact.frame[:, :3]
    theirs = np.column_stack([contact.dist, contact.pos, towards_fixed])
    close = (np.abs(ours[:, None] - theirs) < [1e-5] * 4 + [1e-3] * 3).all(axis=-1)
    assert len(ours) == len(theirs) > 0 and close.any(axis=0).all() and close.any(axis=1).all()


@pytest.mark.parametrize("deep", [False, True])
@pytest.mark.parametrize("tilt", [0.02, 2.0])
@pytest.mark.parametrize("pair", DEEPEST)
def test_contacts_are_those_of_c_mujoco(pair, tilt, deep):
    poses = touching_poses(scene(pair), tilt, DEEPEST[pair] if deep else 0.001)
    checked = [assert_same_contacts(pair, data) for data in poses]
    assert len(checked) > 250


def test_a_box_meets_a_plane_at_c_mujoco_s_corners():
    model = mujoco.MjModel.from_xml_string(
        f"""<mujoco><worldbody><body mocap="true"><geom name="shape" type="plane" size="1 1 1"/>
        </body><body><freejoint/><geom name="fixed" type="box" size="{SIZES["box"]}"/></body>
        </worldbody></mujoco>"""
    )
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    for turn in Rotation.random(100, rng):
        data.mocap_pos = turn.apply([0, 0, -rng.uniform(0, 0.014)])
        data.mocap_quat = turn.as_quat(scalar_first=True)
        mujoco.mj_forward(model, data)
        assert_same_contacts("plane_box", data)


@pytest.mark.parametrize(
    ("kind", "size", "position", "degrees"),
    [
        ("box", "0.03 0.02 0.04", [0, 0, 0.079], [0, 0, 0]),
        ("box", "0.03 0.02 0.04", [0.01, 0, 0.079], [0, 0, 0]),
        ("capsule", "0.01 0.02", [0, 0.029, 0], [0, 0, 0]),
        ("capsule", "0.01 0.02", [0.036, 0.026, 0], [0.1, 0.3, 0]),
        ("capsule", "0.01 0.06", [0.036, 0.026, 0], [0.1, 0.3, 0]),
    ],
)
def test_flush_sides_and_capsules_along_a_face_or_an_edge(kind, size, position, degrees):
    model = scene(f"{kind}_box", size)
    data = mujoco.MjData(model)
    turn = Rotation.from_rotvec(degrees, degrees=True)
    data.qpos = [*position, *turn.as_quat(scalar_first=True)]
    mujoco.mj_forward(model, data)
    assert data.ncon > 1
    assert_same_contacts(f"{kind}_box", data)
