"""The Shadow Hand model. docs/fidelity.md gives the reason for each change."""

import mujoco

from acdc_envs.tasks import lean

SUBSTEPS = 8
JOINTS = 24
FINGERTIPS = ("fftip", "mftip", "rftip", "lftip", "thtip")
_FOREARM = "robot0:C_forearm"


def build(file: str) -> mujoco.MjModel:
    """Return the lean Shadow Hand model, derived from Gymnasium-Robotics' model `file`."""
    spec = lean.stock_spec(f"hand/{file}")
    stock = spec.compile()
    for sensor in list(spec.sensors):
        spec.delete(sensor)
    # Four tendons couple the distal joints. The others only have limits that no joint can reach.
    for tendon in list(spec.tendons):
        if not tendon.name.endswith("J1c"):
            spec.delete(tendon)
    _separate_repeated_pairs(spec)
    if spec.body("object"):
        _add_object_contacts(spec, stock)
    else:
        for tip in FINGERTIPS:
            lean.add_frame_sensors(spec, tip, f"robot0:S_{tip}", "pos", "linvel")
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


def _add_object_contacts(spec: mujoco.MjSpec, stock: mujoco.MjModel) -> None:
    spec.delete(spec.body("target"))
    lean.pin_inertia(spec, stock, "object")
    forearm, thing = spec.geom(_FOREARM), spec.geom("object")
    lean.reshape_geom(forearm, mujoco.mjtGeom.mjGEOM_CAPSULE, [0.066, 0.05])
    forearm.pos = [0, 0.01, 0.15]
    # The hand's parts touch each other without a margin, so the object takes it.
    lean.grow_geom(thing, forearm.margin)
    for geom in spec.geoms:
        if geom.name.startswith("robot0:C_") or geom.name == "floor0":
            lean.add_contact_pair(spec, geom.name, "object")
