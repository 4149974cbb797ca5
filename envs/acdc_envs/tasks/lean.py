"""Deriving a lean model from the MJCF in the installed Gymnasium-Robotics package."""

import importlib.util
from pathlib import Path

import mujoco
import numpy as np

from acdc_envs.tasks.edits import is_added

CONTROL_SECONDS = 0.04
# Stock takes 2 ms physics steps and, unless it calls `mj_forward`, reads poses one step stale.
STOCK_STEP_SECONDS = 0.002


def stock_spec(file: str) -> mujoco.MjSpec:
    """Load the unmodified model `file` from Gymnasium-Robotics' assets, as an editable spec."""
    # Locating the package is enough: training runs none of its code.
    package = importlib.util.find_spec("gymnasium_robotics")
    assert package is not None and package.origin is not None
    return mujoco.MjSpec.from_file(str(Path(package.origin).parent / "envs" / "assets" / file))


def add_contact_pair(spec: mujoco.MjSpec, first: str, second: str) -> mujoco.MjsPair:
    """Add to `spec` a contact pair of the geoms named `first` and `second`, and return it.

    The pair has the parameters that MuJoCo would mix from its two geoms.
    """
    a, b = spec.geom(first), spec.geom(second)
    margin = sum(geom.margin for geom in (a, b) if is_added(geom))  # Stock's geoms grow instead.
    if a.priority != b.priority:
        a = b = max(a, b, key=lambda geom: geom.priority)
    is_direct = min(a.solref[0], b.solref[0]) <= 0  # A stiffness and a damping, negated.
    return spec.add_pair(
        geomname1=first,
        geomname2=second,
        condim=max(a.condim, b.condim),
        friction=np.maximum(a.friction, b.friction)[[0, 0, 1, 2, 2]],
        solref=np.minimum(a.solref, b.solref) if is_direct else (a.solref + b.solref) / 2,
        solimp=(a.solimp + b.solimp) / 2,
        margin=margin,
    )


def reshape_geom(geom: mujoco.MjsGeom, shape: mujoco.mjtGeom, size: list[float]) -> None:
    """Turn `geom` into the primitive `shape` of the given `size`, dropping any mesh."""
    geom.type, geom.meshname, geom.size = shape, "", np.pad(size, (0, 3 - len(size)))


def grow_geom(geom: mujoco.MjsGeom, margin: float) -> None:
    """Thicken `geom` by `margin` to replace a contact margin, which MJX does not always honour."""
    is_capsule = geom.type == mujoco.mjtGeom.mjGEOM_CAPSULE
    geom.size = geom.size + margin * np.array([1, 0, 0] if is_capsule else [1, 1, 1])


def half_height(shape: int, size: np.ndarray) -> float:
    """Return how far an upright primitive `shape` of this `size` reaches below its centre."""
    name = mujoco.mjtGeom(shape).name.removeprefix("mjGEOM_")
    return {"SPHERE": size[0], "CYLINDER": size[1], "CAPSULE": size[0] + size[1]}.get(name, size[2])


def pin_inertia(spec: mujoco.MjSpec, stock: mujoco.MjModel, name: str) -> None:
    """Give the body `name` in `spec` its mass and inertia in `stock`, however its geoms change."""
    body, original = spec.body(name), stock.body(name)
    body.mass, body.inertia = original.mass[0], original.inertia
    body.ipos, body.iquat, body.explicitinertial = original.ipos, original.iquat, True


def add_frame_sensors(spec: mujoco.MjSpec, label: str, site: str, *quantities: str) -> None:
    """Add to `spec` a sensor on `site` for each of `quantities`, named `<label>_<quantity>`.

    The quantities may be any of `pos`, `quat`, `linvel` and `angvel`.
    """
    for quantity in quantities:
        spec.add_sensor(
            name=f"{label}_{quantity}",
            type=getattr(mujoco.mjtSensor, f"mjSENS_FRAME{quantity.upper()}"),
            objtype=mujoco.mjtObj.mjOBJ_SITE,
            objname=site,
        )


def move_marker(model: mujoco.MjModel, name: str, position: np.ndarray) -> None:
    """Move the goal marker `name`, a site on a stock model's floor, to `position` in the world."""
    site = model.site(name)
    site.pos, site.sameframe = position - model.body("floor0").pos, 0


def compile_lean(spec: mujoco.MjSpec, stock: mujoco.MjModel, substeps: int) -> mujoco.MjModel:
    """Strip `spec` to what its contact pairs and sensors use, and return the compiled model.

    The model takes `substeps` physics steps in a control step, and its constraints are as soft as
    those of `stock`, the model that was not simplified. Whatever an edit added stays.
    """
    _drop_scenery(spec)
    spec.option.timestep = CONTROL_SECONDS / substeps
    # Under `vmap`, MJX runs every line-search iteration whether it needs to or not.
    spec.option.iterations, spec.option.ls_iterations, spec.option.tolerance = 10, 8, 1e-6
    spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_ISLAND)
    model = spec.compile()
    # MuJoCo derives each constraint's softness from these, and removing joints changes them.
    for body in spec.bodies:
        if model.body(body.name).weldid[0]:
            model.body(body.name).invweight0 = stock.body(body.name).invweight0
    for joint in spec.joints:
        model.joint(joint.name).invweight0 = stock.joint(joint.name).invweight0
    return model


def _drop_scenery(spec: mujoco.MjSpec) -> None:
    colliding = {name for pair in spec.pairs for name in (pair.geomname1, pair.geomname2)}
    sensed = {name for sensor in spec.sensors for name in (sensor.objname, sensor.refname)}
    for geom in list(spec.geoms):
        geom.contype, geom.conaffinity, geom.margin, geom.material = 0, 0, 0, ""
        if geom.name not in colliding and not is_added(geom):
            spec.delete(geom)
    unused_sites = [site for site in spec.sites if site.name not in sensed]
    shapes = {geom.meshname for geom in spec.geoms}
    unused_meshes = [mesh for mesh in spec.meshes if mesh.name not in shapes]
    visuals = [*spec.cameras, *spec.lights, *unused_meshes, *spec.materials, *spec.textures]
    for element in (*unused_sites, *spec.excludes, *visuals):
        if not is_added(element):
            spec.delete(element)
    _drop_empty_bodies(spec, spec.worldbody)


def _drop_empty_bodies(spec: mujoco.MjSpec, parent: mujoco.MjsBody) -> None:
    for body in list(parent.bodies):
        _drop_empty_bodies(spec, body)
        if not (
            body.bodies or body.geoms or body.joints or body.sites or body.mocap or is_added(body)
        ):
            spec.delete(body)
