"""Tasks on a lean port of a stock model, which follow the edits that a subclass makes to it."""

import abc
import functools
from typing import Any, ClassVar

import mujoco
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.physics.base import Limits
from acdc_envs.plugins.locations import is_ours
from acdc_envs.robot import MujocoTask
from acdc_envs.tasks.edits import Edit, is_added

_BALLS = """<mujoco><worldbody><geom size="1"/><body pos="0 0 1"><freejoint/><geom size="1"/></body>
</worldbody></mujoco>"""
_SHOWN = ("geom_type", "geom_size", "geom_rgba")


class PortedTask(MujocoTask):
    """A task whose model keeps only declared contact pairs, and is drawn as its stock model is.

    The port is derived from the stock model as `edit_model` leaves it. A subclass may also edit the
    model that `build_model` returns. The pairs then follow their geoms, and films show the geoms
    that were changed, moved or added.
    """

    has_known_units = True
    # For a geom that collides in another's place, the name of that other.
    stand_ins: ClassVar[dict[str, str]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "edit_model" in vars(cls) and "limits" not in vars(cls):
            cls.limits = Limits()  # The parent's were cut to fit the parent's scene.

    @abc.abstractmethod
    def build_model(self) -> mujoco.MjModel:
        """Return the compiled port of `stock_scene`."""

    @abc.abstractmethod
    def stock_scene(self) -> mujoco.MjSpec:
        """Return the stock model, which is drawn, with the changes that `edit_model` makes."""

    @functools.cached_property
    def model(self) -> mujoco.MjModel:
        model = self.build_model()
        if unedited := self._unedited:
            _follow_geoms(model, unedited, self.stand_ins)
        return model

    def visual_data(self) -> mujoco.MjData:
        scene = self.stock_scene()
        if unedited := self._unedited:
            _show_edits(scene, self.model, unedited)
        return mujoco.MjData(scene.compile())

    @property
    def built_in(self) -> Any:
        """The built-in class that this task's is, or descends from."""
        return next(cls for cls in type(self).__mro__ if is_ours(cls.__module__))

    @property
    def _edit(self) -> Edit | None:
        return self.edit_model if self.is_edited else None

    def _added(self, kind: str) -> list[str]:
        """The names of the `geoms`, or the `joints`, that `edit_model` adds."""
        elements = getattr(self.stock_scene(), kind) if self.is_edited else []
        return [element.name for element in elements if is_added(element)]

    def _require_entries(self, member: str, flag: str) -> None:
        """Refuse a subclass whose observation is too short for the `member` that it inherits."""
        own, parent = self.spec.observation_size, self.built_in
        if own < (size := getattr(parent, "spec", self.spec).observation_size):
            raise UsageError(
                f"{type(self).__name__} observes {own} entries, and {parent.__name__}'s {member} "
                f"reads {size}. Give {flag}, or define its own {member}"
            )

    @functools.cached_property
    def _unedited(self) -> mujoco.MjModel | None:
        """The built-in task's model, if a user's class builds its own."""
        build = self.built_in.build_model
        return None if type(self).build_model is build else build(self)


def body_name(geom: int) -> str:
    """Return the name of the mocap body that carries the simulated `geom` in the drawn model."""
    return f"simulated geom {geom}"


def _follow_geoms(
    model: mujoco.MjModel, unedited: mujoco.MjModel, stand_ins: dict[str, str]
) -> None:
    """Apply to each pair the edits to its geoms, wherever the pair has no value of its own."""
    old_pairs = {_geom_names(unedited, pair): pair for pair in range(unedited.npair)}
    for pair in range(model.npair):
        if (names := _geom_names(model, pair)) in old_pairs:
            geoms = [stand_ins.get(name, name) for name in names]
            before = _mixed(unedited, geoms)
            for field, value in _mixed(model, geoms).items():
                table, old = getattr(model, field), getattr(unedited, field)[old_pairs[names]]
                is_mixed = np.allclose(old, before[field]) and np.array_equal(table[pair], old)
                if is_mixed and not np.array_equal(value, before[field]):
                    table[pair] = value


def _geom_names(model: mujoco.MjModel, pair: int) -> tuple[str, ...]:
    geoms = model.pair_geom1[pair], model.pair_geom2[pair]
    return tuple(sorted(model.geom(geom).name for geom in geoms))


def _mixed(model: mujoco.MjModel, names: list[str]) -> dict[str, np.ndarray]:
    """What MuJoCo gives a contact of two balls that are like these geoms, by a pair's field."""
    balls, geoms = mujoco.MjModel.from_xml_string(_BALLS), [model.geom(name).id for name in names]
    balls.opt.fricmix, balls.opt.solmix = model.opt.fricmix, model.opt.solmix
    for field in ("friction", "solref", "solimp", "condim", "priority", "margin"):
        getattr(balls, f"geom_{field}")[:] = getattr(model, f"geom_{field}")[geoms]
    mujoco.mj_forward(balls, data := mujoco.MjData(balls))
    contact = data.contact[0]
    mixed = {name: getattr(contact, name) for name in ("friction", "solref", "solimp", "dim")}
    mixed["margin"] = contact.includemargin
    return {f"pair_{name}": np.array(value) for name, value in mixed.items()}


def _show_edits(scene: mujoco.MjSpec, model: mujoco.MjModel, unedited: mujoco.MjModel) -> None:
    """Replace the geoms of `scene` that differ between the two models by those of `model`."""
    old, new = _looks(unedited), _looks(model)
    for name in [*new, *(old.keys() - new.keys())]:
        if name in old and name in new and np.allclose(old[name], new[name], atol=1e-6):
            continue
        stock = scene.geom(name) if isinstance(name, str) else None
        if name in new:
            geom = _add_copy(scene, model, model.geom(name).id)
            if stock and name in old and np.array_equal(geom.rgba, unedited.geom(name).rgba):
                geom.material = stock.material
        if stock:
            stock.material, stock.rgba[3] = "", 0


def _looks(model: mujoco.MjModel) -> dict[str | int, np.ndarray]:
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    rows = np.c_[*(getattr(model, name) for name in _SHOWN), data.geom_xpos, data.geom_xmat]
    return {model.geom(index).name or index: row for index, row in enumerate(rows)}


def _add_copy(scene: mujoco.MjSpec, model: mujoco.MjModel, index: int) -> mujoco.MjsGeom:
    geom, name = model.geom(index), body_name(index)
    body, asset = scene.worldbody.add_body(name=name, mocap=True), geom.dataid[0]
    rgba = model.mat_rgba[geom.matid[0]] if geom.matid[0] >= 0 else geom.rgba
    copy = body.add_geom(type=geom.type[0], size=geom.size, rgba=rgba, contype=0, conaffinity=0)
    if copy.type == mujoco.mjtGeom.mjGEOM_MESH:
        vertices = model.mesh_vert[model.mesh_vertadr[asset] :][: model.mesh_vertnum[asset]]
        faces = model.mesh_face[model.mesh_faceadr[asset] :][: model.mesh_facenum[asset]]
        mesh = scene.add_mesh(name=name, uservert=vertices.ravel(), userface=faces.ravel())
        copy.meshname = mesh.name
    elif copy.type == mujoco.mjtGeom.mjGEOM_HFIELD:
        field = model.hfield(asset)
        shape = {"nrow": field.nrow[0], "ncol": field.ncol[0], "size": field.size}
        copy.hfieldname = scene.add_hfield(name=name, userdata=field.data.ravel(), **shape).name
    return copy
