"""The Shadow Hand model. docs/fidelity.md gives the reason for each change."""

import mujoco

from acdc_envs.tasks import edits, lean

SUBSTEPS = 8
JOINTS = 24
FINGERTIPS = ("fftip", "mftip", "rftip", "lftip", "thtip")
_FOREARM = "robot0:C_forearm"


def build(spec: mujoco.MjSpec) -> mujoco.MjModel:
    """Return the lean Shadow Hand model, derived from `spec`, one of Gymnasium-Robotics'."""
    stock = spec.compile()
    # Four tendons couple the distal joints. The others only have limits that no joint can reach.
    for element in (*spec.sensors, *(one for one in spec.tendons if not one.name.endswith("J1c"))):
        if not edits.is_added(element):
            spec.delete(element)
    _separate_repeated_pairs(spec)
    forearm = spec.geom(_FOREARM)
    lean.reshape_geom(forearm, mujoco.mjtGeom.mjGEOM_CAPSULE, [0.066, 0.05])
    forearm.pos = [0, 0.01, 0.15]
    solids = [geom.name for geom in spec.geoms if geom.name.startswith(("robot0:C_", "floor0"))]
    if spec.body("object"):
        _add_object_contacts(spec, stock, solids)
        solids.append("object")
    else:
        for tip in FINGERTIPS:
            lean.add_frame_sensors(spec, tip, f"robot0:S_{tip}", "pos", "linvel")
    for names in edits.new_contacts(spec, solids):
        lean.add_contact_pair(spec, *names)
    return lean.compile_lean(spec, stock, SUBSTEPS)


def _separate_repeated_pairs(spec: mujoco.MjSpec) -> None:
    """Stock declares one pair twice, which doubles its force. Warp would keep only one of them."""
    seen = set()
    for pair in spec.pairs:
        if (names := frozenset((pair.geomname1, pair.geomname2))) in seen:
            geom = spec.geom(pair.geomname1)
            pair.geomname1 = f"twin of {geom.name}"
            geom.parent.add_geom(
                name=pair.geomname1, type=geom.type, size=geom.size, pos=geom.pos, quat=geom.quat
            )
        seen.add(names)


def _add_object_contacts(spec: mujoco.MjSpec, stock: mujoco.MjModel, solids: list[str]) -> None:
    spec.delete(spec.body("target"))
    lean.pin_inertia(spec, stock, "object")
    # The hand's parts touch each other without a margin, so the object takes it.
    lean.grow_geom(spec.geom("object"), spec.geom(_FOREARM).margin)
    for name in solids:
        lean.add_contact_pair(spec, name, "object")
