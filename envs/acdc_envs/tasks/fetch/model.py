"""The Fetch model and its start pose. docs/fidelity.md gives the reason for each change."""

import dataclasses
import functools
import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs.tasks import edits, lean

SUBSTEPS = 10
FINGER_JOINTS = ("robot0:r_gripper_finger_joint", "robot0:l_gripper_finger_joint")
OBJECT_JOINT = "object0:joint"
# Added to the gripper's quaternion to give the mocap target. MuJoCo normalises the sum.
POINTING_DOWN = np.array([1.0, 0.0, 1.0, 0.0])
# With 4 ms steps the gripper would answer an action 1 mm further than with stock's 2 ms, and coast
# less into the next. A slower weld (stock: 0.02) and a target that leads the motion cancel both.
_WELD_SOLREF = (0.0208, 1.0)
TARGET_LEAD_SECONDS = 0.0012
# The slower weld would sag further under the arm's weight, so it is harder (stock: 0.9, 0.95).
_WELD_IMPEDANCE = (0.91, 0.955)

_HAND = "robot0:gripper_link"
_FINGERS = ("robot0:r_gripper_finger_link", "robot0:l_gripper_finger_link")
_WRIST = "robot0:wrist_flex_link"
_UPPER_ARM, _HEAD = "robot0:upperarm_roll_link", "robot0:head_tilt_link"
# Capsules that stand in for meshes: the radius, and the two ends in the link's frame.
_CAPSULES = {
    _WRIST: (0.052, [0, 0, 0, 0.13, 0, 0]),
    _UPPER_ARM: (0.052, [0.013, -0.015, 0, 0.013, 0, 0]),  # Only its shoulder end.
    _HEAD: (0.055, [0, -0.105, 0, 0, 0.105, 0]),
}
_WELDED_JOINTS = ("slide0", "slide1", "slide2", "torso_lift_joint", "head_tilt_joint")
_PUCK_SIDES = 16
# The puck would rest 0.6 µm deep, where float32 loses the contact. This softens the spring alone.
_FOOT_DAMPING_RATIO = 9
_TABLE_MARGIN = 0.001
_RESTING_DEPTH = 0.001


@dataclasses.dataclass(frozen=True)
class Scene:
    """A Gymnasium-Robotics model file for Fetch, and its setup before the first episode."""

    file: str
    base_x: float
    gripper_lift: float
    object_position: tuple[float, float, float] | None = None
    edit: edits.Edit | None = None


@functools.cache
def settled_stock(scene: Scene) -> mujoco.MjData:
    """Return the data of the stock model of `scene`, settled in the pose that episodes start from.

    It has run for ten control steps, which move the gripper over the table. What an edit added is
    not in their way, and starts where the edit put it.
    """
    spec = stock_scene(scene)
    for geom in filter(edits.is_added, spec.geoms):
        if geom.parent.name != "object0":
            geom.contype = geom.conaffinity = 0
    model = spec.compile()
    data = mujoco.MjData(model)
    data.joint("robot0:slide0").qpos = scene.base_x
    data.joint("robot0:slide1").qpos = 0.48
    if scene.object_position:
        data.joint(OBJECT_JOINT).qpos[:3] = scene.object_position
    mujoco.mj_forward(model, data)
    offset = np.array([-0.498, 0.005, scene.gripper_lift - 0.431])
    data.mocap_pos[0], data.mocap_quat[0] = data.site("robot0:grip").xpos + offset, POINTING_DOWN
    mujoco.mj_step(model, data, nstep=200)
    at_rest = mujoco.MjData(model)
    for name in (joint.name for joint in spec.joints if edits.is_added(joint)):
        data.joint(name).qpos, data.joint(name).qvel = at_rest.joint(name).qpos, 0
    return data


def build(scene: Scene, faceted_puck: bool = False, on_margin: bool = False) -> mujoco.MjModel:
    """Return the lean Fetch model of `scene`, with simpler shapes and only the contacts it needs.

    `faceted_puck` builds the puck from boxes, for a backend that cannot collide a cylinder.
    `on_margin` rests the object on a contact margin, for a backend that misses shallow overlaps.
    """
    settled = settled_stock(scene)
    spec = stock_scene(scene)
    weld = spec.equalities[0]
    weld.solref, weld.solimp[:2] = _WELD_SOLREF, _WELD_IMPEDANCE
    _weld_joints(spec, settled)
    _simplify_arm_shapes(spec)
    for geom in (*_FINGERS, _HAND, _WRIST):
        lean.add_contact_pair(spec, geom, "table0")
    lean.add_contact_pair(spec, _UPPER_ARM, _HEAD)
    spec.body(_HAND).add_site(name="hand")
    lean.add_frame_sensors(spec, "hand", "hand", "pos", "quat", "linvel", "angvel")
    lean.add_frame_sensors(spec, "grip", "robot0:grip", "pos", "linvel")
    solids = [*_FINGERS, _HAND, _WRIST, "table0", "floor0"]
    if scene.object_position:
        foot, parts = _facet_puck(spec) if faceted_puck else ("object0", ["object0"])
        for geom, part in itertools.product((*_FINGERS, _HAND), parts):
            lean.add_contact_pair(spec, geom, part)
        if on_margin:
            lean.add_contact_pair(spec, _sunken_table(spec), foot).margin = _TABLE_MARGIN
        else:
            lean.add_contact_pair(spec, "table0", foot)
        lean.add_contact_pair(spec, "floor0", foot)
        lean.add_frame_sensors(spec, "object", "object0", "pos", "quat", "linvel", "angvel")
        lean.pin_inertia(spec, settled.model, "object0")
        solids += parts
    for names in edits.new_contacts(spec, solids):
        lean.add_contact_pair(spec, *names)
    return lean.compile_lean(spec, settled.model, SUBSTEPS)


def stock_scene(scene: Scene) -> mujoco.MjSpec:
    """Return the stock model of `scene`, as its environment sets it up, with any edit."""
    spec = lean.stock_spec(f"fetch/{scene.file}")
    spec.body("table0").first_geom().name = "table0"
    # No anchor, no offset, no turn: the gripper follows the mocap body exactly.
    spec.equalities[0].data[:10] = [0, 0, 0, 0, 0, 0, 1, 0, 0, 0]
    return edits.edited(spec, scene.edit)


def are_blocked(
    model: mujoco.MjModel, qpos: np.ndarray, places: np.ndarray, obstacles: list[str]
) -> np.ndarray:
    """Say at which `places`, each an x and a y, the object would be inside one of `obstacles`."""
    data, thing = mujoco.MjData(model), model.body("object0").id
    data.qpos, blocked = qpos, []
    is_object = model.body_rootid[model.geom_bodyid] == thing
    is_obstacle = np.isin(range(model.ngeom), [model.geom(name).id for name in obstacles])
    for place in places:
        data.joint(OBJECT_JOINT).qpos[:2] = place
        mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        geoms = data.contact.geom[data.contact.dist < -_RESTING_DEPTH]
        blocked.append((is_object[geoms] & is_obstacle[geoms[:, ::-1]]).any())
    return np.array(blocked)


def distance_to_gripper(model: mujoco.MjModel, point: jax.Array, fingers: jax.Array) -> jax.Array:
    """Return how far `point`, in the hand's frame, is from the palm or the nearer finger."""
    gaps = [jnp.abs(point - model.geom(_HAND).pos) - model.geom(_HAND).size]
    for name, joint, opening in zip(_FINGERS, FINGER_JOINTS, fingers, strict=True):
        centre = model.body(name).pos + model.geom(name).pos + opening * model.joint(joint).axis
        gaps.append(jnp.abs(point - centre) - model.geom(name).size)
    return jnp.linalg.norm(jnp.stack(gaps).clip(0), axis=1).min()


def _weld_joints(spec: mujoco.MjSpec, settled: mujoco.MjData) -> None:
    for name in _WELDED_JOINTS:
        joint = spec.joint(f"robot0:{name}")
        if joint.type == mujoco.mjtJoint.mjJNT_SLIDE:
            joint.parent.pos = joint.parent.pos + joint.axis * settled.joint(joint.name).qpos
        spec.delete(joint)


def _simplify_arm_shapes(spec: mujoco.MjSpec) -> None:
    hand = spec.geom(_HAND)
    lean.reshape_geom(hand, mujoco.mjtGeom.mjGEOM_BOX, [0.061, 0.06, 0.0365])
    hand.pos = [-0.093, 0, 0.002]
    for name, (radius, ends) in _CAPSULES.items():
        lean.reshape_geom(spec.geom(name), mujoco.mjtGeom.mjGEOM_CAPSULE, [radius])
        spec.geom(name).fromto = ends
    for geom in map(spec.geom, (*_FINGERS, _HAND, *_CAPSULES)):
        lean.grow_geom(geom, geom.margin)


def _sunken_table(spec: mujoco.MjSpec) -> str:
    """The table less a margin. Warp misses overlaps of micrometres, but measures a gap well."""
    table = spec.geom("table0")
    size = table.size - _TABLE_MARGIN
    return table.parent.add_geom(
        name="sunken", type=table.type, size=size, friction=table.friction
    ).name


def _facet_puck(spec: mujoco.MjSpec) -> tuple[str, list[str]]:
    """Boxes for the cylinder: a foot, and slabs that form a prism which straddles its surface.

    The foot's corners are four points of the rim, which is what C MuJoCo rests a cylinder on.
    """
    puck, half_angle = spec.geom("object0"), np.pi / _PUCK_SIDES
    radius, half_height = puck.size[:2]

    def add_box(name: str, length: float, width: float, turn: float) -> str:
        box = puck.parent.add_geom(name=name, type=mujoco.mjtGeom.mjGEOM_BOX)
        box.size, box.friction = [length, width, half_height], puck.friction
        box.quat = [np.cos(turn / 2), 0, 0, np.sin(turn / 2)]
        return name

    to_corner = 2 * radius / (1 + np.cos(half_angle))
    length, width = to_corner * np.cos(half_angle), to_corner * np.sin(half_angle)
    slabs = [
        add_box(f"slab{side}", length, width, 2 * half_angle * side)
        for side in range(_PUCK_SIDES // 2)
    ]
    foot = add_box("foot", radius / np.sqrt(2), radius / np.sqrt(2), 0)
    spec.geom(foot).solref[1] = _FOOT_DAMPING_RATIO
    return foot, slabs
