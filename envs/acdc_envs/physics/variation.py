"""How an episode's factors change the fields of a model."""

import contextlib
import contextvars
import copy
import fnmatch
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np
from mujoco.batch import Batch

from acdc_envs.errors import UsageError

# A field of the model, some of its rows, and the power of the factor by which those are multiplied.
Scaling = tuple[str, Any, int]
INVERSE_WEIGHTS = ("body_invweight0", "dof_invweight0", "tendon_invweight0")
_PRIMITIVES = [
    int(getattr(mujoco.mjtGeom, f"mjGEOM_{name}"))
    for name in ("SPHERE", "CAPSULE", "ELLIPSOID", "CYLINDER", "BOX")
]
_AFFINE_GAIN, _AFFINE_BIAS = int(mujoco.mjtGain.mjGAIN_AFFINE), int(mujoco.mjtBias.mjBIAS_AFFINE)
_starting = contextvars.ContextVar[Mapping[str, Any]]("factors")


class Parameter(NamedTuple):
    """A factor from `low` to `high` on one `kind` of value, of the elements with these `names`."""

    kind: str
    names: tuple[str, ...]
    low: float
    high: float


class Variation:
    """The fields of `model` that its `parameters` scale. Factors come in the parameters' order."""

    def __init__(self, model: mujoco.MjModel, parameters: Mapping[str, Parameter]) -> None:
        self.model, self.parameters = model, parameters
        # By field, and then by the number of a parameter: the power of its factor in each entry.
        self.powers: dict[str, dict[int, np.ndarray]] = {}
        for number, (name, parameter) in enumerate(parameters.items()):
            for field, rows, power in _scalings(model, name, parameter):
                if len(rows):
                    blank = np.zeros(getattr(model, field).shape, int)
                    self.powers.setdefault(field, {}).setdefault(number, blank)[rows] = power
        # A model may hold weights other than those that MuJoCo would derive, as Fetch's does.
        mujoco.mj_setConst(derived := copy.copy(model), mujoco.MjData(model))
        self._own_weights = {
            field: getattr(model, field) / np.where(weights, weights, 1)
            for field in INVERSE_WEIGHTS
            if not np.array_equal(weights := getattr(derived, field), getattr(model, field))
        }

    def scaled(self, factors: Any) -> dict[str, Any]:
        """Return the fields that one episode's `factors` scale, in NumPy or JAX as those are."""
        numpy, fields = factors.__array_namespace__(), {}
        for field, by_number in self.powers.items():
            fields[field] = getattr(self.model, field)
            for number, powers in by_number.items():
                for power in np.unique(powers[powers > 0]).tolist():
                    scale = numpy.where(powers == power, factors[number] ** power, 1)
                    fields[field] = fields[field] * scale
        return fields

    def apply(self, batch: Batch, factors: np.ndarray, ids: np.ndarray) -> None:
        """Give the simulations `ids` of `batch` their rows of `factors`, and all that follows."""
        for index in ids:
            for field, values in self.scaled(factors[index].astype(float)).items():
                batch.expand(field)[index] = values
        batch.set_const(ids)
        if batch.expanded("eq_data") is not None:  # That undid an edit to a weld.
            batch.expand("eq_data")[ids] = self.model.eq_data
        for field, ratio in self._own_weights.items():
            batch.expand(field)[ids] = batch.expand(field)[ids] * ratio


@contextlib.contextmanager
def starting_with(factors: Mapping[str, Any]) -> Iterator[None]:
    """Make `factors`, by their parameters' names, those of the episode that is being reset."""
    token = _starting.set(factors)
    try:
        yield
    finally:
        _starting.reset(token)


def start_factor(name: str, default: float = 1.0) -> Any:
    """Return, within a task's `reset`, the episode's factor `name`, or `default` if it has none."""
    return _starting.get({}).get(name, default)


def unpaired_partners(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """Return the geoms of other bodies that `geom` can touch, and has no declared pair with."""
    types, affinities = model.geom_contype, model.geom_conaffinity
    can_touch = ((types & affinities[geom]) | (affinities & types[geom])) > 0
    can_touch[model.pair_geom1[model.pair_geom2 == geom]] = False
    can_touch[model.pair_geom2[model.pair_geom1 == geom]] = False
    welds = model.body_weldid[model.geom_bodyid]
    return np.flatnonzero(can_touch & (welds != welds[geom]))


def elements(model: mujoco.MjModel, parameter: Parameter) -> np.ndarray:
    """Return the ids of the bodies, actuators or joints in `model` that `parameter` scales."""
    element, count, _ = KINDS[parameter.kind]
    names = [getattr(model, element)(index).name for index in range(getattr(model, count))]
    found = np.array([[fnmatch.fnmatchcase(a, b) for a in names] for b in parameter.names])
    if not (is_found := found.any(axis=1)).all():
        raise UsageError(f"the model has no {element} {parameter.names[is_found.argmin()]!r}")
    return np.flatnonzero(found.any(axis=0))


def _scalings(model: mujoco.MjModel, name: str, parameter: Parameter) -> list[Scaling]:
    try:
        return KINDS[parameter.kind][2](model, elements(model, parameter))
    except UsageError as error:
        raise UsageError(f"{name} cannot vary: {error}") from None


def _mass(model: mujoco.MjModel, bodies: np.ndarray) -> list[Scaling]:
    return [("body_mass", bodies, 1), ("body_inertia", bodies, 1)]


def _size(model: mujoco.MjModel, bodies: np.ndarray) -> list[Scaling]:
    """The bodies keep their masses."""
    geoms = np.flatnonzero(np.isin(model.geom_bodyid, bodies))
    is_centred = np.allclose(model.geom_pos[geoms], model.body_ipos[model.geom_bodyid[geoms]])
    if not (is_centred and np.isin(model.geom_type[geoms], _PRIMITIVES).all()):
        raise UsageError("each geom must be a primitive shape at its body's centre of mass")
    lengths = [(field, geoms, 1) for field in ("geom_size", "geom_rbound", "geom_aabb")]
    return [*lengths, ("body_inertia", bodies, 2)]


def _friction(model: mujoco.MjModel, bodies: np.ndarray) -> list[Scaling]:
    """That of the bodies' contacts, which is a declared pair's, or else the prior geom's."""
    is_own, priority = np.isin(model.geom_bodyid, bodies), model.geom_priority
    unpaired = []
    for geom in np.flatnonzero(is_own).tolist():
        partners = unpaired_partners(model, geom)
        unpaired += [geom] * bool(len(partners))
        if (priority[partners] >= priority[geom])[~is_own[partners]].any():
            raise UsageError(
                f"MuJoCo mixes the friction of the geom {model.geom(geom).name or geom!r} with "
                "that of whatever it touches. Give it a higher priority than the other geoms, as "
                'with priority="1", or declare its contacts as pairs'
            )
    pairs = np.flatnonzero(is_own[model.pair_geom1] | is_own[model.pair_geom2])
    return [("pair_friction", pairs, 1), ("geom_friction", unpaired, 1)]


def _gain(model: mujoco.MjModel, actuators: np.ndarray) -> list[Scaling]:
    """A servo's bias holds its gain too, and so its set point stays where it is."""
    gains, biases = model.actuator_gaintype[actuators], model.actuator_biastype[actuators]
    if gains.max() > _AFFINE_GAIN or biases.max() > _AFFINE_BIAS:
        raise UsageError("each actuator's gain and bias must be fixed or affine")
    return [("actuator_gainprm", actuators, 1), ("actuator_biasprm", actuators, 1)]


def _damping(model: mujoco.MjModel, joints: np.ndarray) -> list[Scaling]:
    return [("dof_damping", np.flatnonzero(np.isin(model.dof_jntid, joints)), 1)]


# For each kind of parameter: what it names, the model's count of those, and what it scales.
KINDS: dict[str, tuple[str, str, Callable[[mujoco.MjModel, np.ndarray], list[Scaling]]]] = {
    "mass": ("body", "nbody", _mass),
    "size": ("body", "nbody", _size),
    "friction": ("body", "nbody", _friction),
    "gain": ("actuator", "nu", _gain),
    "damping": ("joint", "njnt", _damping),
}
