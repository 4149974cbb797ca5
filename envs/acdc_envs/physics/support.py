"""The features of a MuJoCo model that a backend would ignore or get wrong, and so must refuse."""

from collections.abc import Iterable, Iterator

import mujoco
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.physics.variation import Variation

ADVICE = ". Remove that, or give --backend native"
_ON = mujoco.mjtEnableBit
# A field of the model that is not zero for an element with some feature, and that feature.
_STATEFUL = {
    "actuator_history": "the delay or history",
    "sensor_history": "the delay, interval or history",
    "jnt_springyield": "the plasticity",
    "tendon_springyield": "the plasticity",
}
_NOT_ON_MJX = {
    "actuator_actearly": "the early activation",
    "actuator_armature": "the armature",
    "actuator_damping": "the damping",
    "actuator_dampingpoly": "the damping",
    "dof_dampingpoly": "the polynomial damping",
    "jnt_stiffnesspoly": "the polynomial stiffness",
    "tendon_dampingpoly": "the polynomial damping",
    "tendon_stiffnesspoly": "the polynomial stiffness",
    "geom_adhesion": "the adhesion",
    "pair_adhesion": "the adhesion",
    "geom_surfacevel": "the surface velocity",
    "geom_fluid": "the fluid shape",
}
# Sensors that read what the stages of our MJX step do not compute.
_UNSENSED_ON_MJX = [
    int(getattr(mujoco.mjtSensor, f"mjSENS_{name}"))
    for name in ("TENDONPOS", "TENDONVEL", "ACTUATORPOS", "ACTUATORVEL", "CAMPROJECTION")
]
# MJX's rays pass through these, and give nothing but a distance.
_UNSEEN_BY_RAYS = [
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}")) for name in ("CYLINDER", "HFIELD", "SDF")
]


def require(backend: str, problems: Iterable[str]) -> None:
    """Raise `UsageError` if there are any `problems` in running a model on `backend`."""
    if found := "; ".join(dict.fromkeys(problems)):
        advice = "" if backend == "native" else ADVICE
        raise UsageError(f"the {backend} backend cannot run this model: {found}{advice}")


def anywhere(model: mujoco.MjModel) -> Iterator[str]:
    """Yield the features of `model` whose state MuJoCo keeps where no `Sim` can carry it."""
    for flag, name in ((_ON.mjENBL_SLEEP, "sleep"), (_ON.mjENBL_IPC, "ipc")):
        if model.opt.enableflags & int(flag):
            yield f"the flag {name}"


def on_device(model: mujoco.MjModel) -> Iterator[str]:
    """Yield the features of `model` that neither `mjx` nor `warp` simulates."""
    yield from anywhere(model)
    yield from _in_fields(model, _STATEFUL)
    yield from _sensors(model, "clock", model.sensor_type == int(mujoco.mjtSensor.mjSENS_CLOCK))
    if model.nplugin:
        yield "a plugin"
    if model.opt.noslip_iterations:
        yield "the option noslip_iterations"


def varied(variation: Variation | None) -> Iterator[str]:
    """Yield the features whose constants `mjx` and `warp` would not derive from an episode's."""
    if variation and "body_inertia" in variation.powers:
        model = variation.model
        has_muscles = int(mujoco.mjtGain.mjGAIN_MUSCLE) in model.actuator_gaintype
        if has_muscles or model.nflex:
            yield "a muscle or a flex, while a mass or a size varies"
        if model.nhfield and "geom_size" in variation.powers:
            yield "a height field, while a size varies"


def on_mjx(model: mujoco.MjModel) -> Iterator[str]:
    """Yield the features of `model` that `mjx` lacks, other than pairs of shapes."""
    yield from on_device(model)
    yield from _in_fields(model, _NOT_ON_MJX)
    is_late = model.sensor_needstage == int(mujoco.mjtStage.mjSTAGE_ACC)
    yield from _sensors(model, "force or acceleration", is_late)
    camera, kinds = int(mujoco.mjtObj.mjOBJ_CAMERA), model.sensor_type
    on_camera = (model.sensor_objtype == camera) | (model.sensor_reftype == camera)
    yield from _sensors(
        model, "tendon, actuator or camera", np.isin(kinds, _UNSENSED_ON_MJX) | on_camera
    )
    is_wrong = np.isin(model.geom_type, _UNSEEN_BY_RAYS).any() | (model.sensor_dim > 1)
    is_ray = kinds == int(mujoco.mjtSensor.mjSENS_RANGEFINDER)
    yield from _sensors(model, "rangefinder", is_ray & is_wrong)
    integrators = mujoco.mjtIntegrator.mjINT_EULER, mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    if model.opt.integrator not in map(int, integrators):
        yield "an integrator other than Euler or implicitfast"
    if model.opt.cone != int(mujoco.mjtCone.mjCONE_PYRAMIDAL):
        yield "elliptic friction cones"
    if model.opt.disableactuator:
        yield "the option actuatorgroupdisable"


def _in_fields(model: mujoco.MjModel, features: dict[str, str]) -> Iterator[str]:
    for field, feature in features.items():
        kind, indices = field.partition("_")[0], np.nonzero(getattr(model, field))[0]
        if kind in ("dof", "jnt"):
            kind, indices = "joint", model.dof_jntid[indices] if kind == "dof" else indices
        for index in indices.tolist():
            yield f"{feature} of the {kind} {getattr(model, kind)(index).name or index!r}"


def _sensors(model: mujoco.MjModel, kind: str, is_of_kind: np.ndarray) -> Iterator[str]:
    for index in np.flatnonzero(is_of_kind).tolist():
        yield f"the {kind} sensor {model.sensor(index).name or index!r}"
