"""Finding contacts on MJX, and keeping those that fit the slots."""

import collections
import copy
import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx
from mujoco.mjx._src import collision_driver

from acdc_envs.physics.mjx import colliders
from acdc_envs.physics.mjx.colliders import Points, Shape


class _Collider(NamedTuple):
    """One of ours, and the number of points that it gives, under MJX's name for that."""

    points: Callable[[Shape, jax.Array], Points]
    ncon: int


_GEOM = mjx.GeomType
_ELLIPSOID_BOX = _GEOM.ELLIPSOID, _GEOM.BOX
_OURS = {
    (_GEOM.PLANE, _GEOM.BOX): _Collider(colliders.plane_box, 4),
    (_GEOM.CAPSULE, _GEOM.CAPSULE): _Collider(colliders.capsule_capsule, 1),
    (_GEOM.CAPSULE, _GEOM.BOX): _Collider(colliders.capsule_box, 2),
    (_GEOM.BOX, _GEOM.BOX): _Collider(colliders.box_box, 12),
    (_GEOM.CAPSULE, _GEOM.ELLIPSOID): _Collider(colliders.rounded_box_ellipsoid, 1),
    _ELLIPSOID_BOX: _Collider(colliders.rounded_box_ellipsoid, 1),
}
# MJX refuses to load a model with a pair that its own table lacks.
collision_driver._COLLISION_FUNC.setdefault(_ELLIPSOID_BOX, _OURS[_ELLIPSOID_BOX])


class Contacts(NamedTuple):
    """The contact in each slot. One whose depth is not positive does nothing."""

    points: mjx.Contact  # The geoms and parameters of every point that the model's pairs can give.
    point: jax.Array  # Which of those each slot holds.
    depth: jax.Array
    position: jax.Array
    frame: jax.Array  # The normal, and then two tangents.

    def look_up(self, table: Any) -> jax.Array:
        """Return each slot's row of `table`, which has one for each of the `points`."""
        table = table.astype(np.float32)
        # XLA works out once what follows from a constant.
        if isinstance(table, np.ndarray) and (table == table[0]).all():
            return jnp.broadcast_to(table[0], (len(self.point), *table.shape[1:]))
        return jnp.asarray(table)[self.point]


class Collisions:
    """A callable that finds a model's contacts as `mjx.collision` does, but with our colliders.

    `source` is the C MuJoCo model from which `model` was made. At most `slots` contacts are kept.
    """

    def __init__(
        self, source: mujoco.MjModel, model: mjx.Model, blank: mjx.Data, slots: int
    ) -> None:
        self._source, self._model, self._blank = source, model, blank
        by_kind: dict[Any, dict[Any, mjx.Contact]] = collections.defaultdict(dict)
        for key, pairs in collision_driver._contact_groups(model, blank).items():
            geoms = np.asarray(pairs.geom)[:, :: -1 if key.types == _ELLIPSOID_BOX else 1]
            pairs = pairs.replace(geom=geoms, dim=np.full(len(geoms), key.condim))
            by_kind[_OURS.get(key.types) or dataclasses.replace(key, condim=0)][key] = pairs
        self._pairs = {kind: _joined([*groups.values()]).geom for kind, groups in by_kind.items()}
        order = [
            one for kind, groups in by_kind.items() for one in [*groups.items()] * _count(kind)
        ]
        self._keys, self.points = [key for key, _ in order], _joined([group for _, group in order])
        self.slots = min(slots, len(self.points.dim))

    def on(self, source: mujoco.MjModel, model: mjx.Model) -> "Collisions":
        """Return these collisions on a `source` and `model` with other sizes or friction."""
        changed, old = copy.copy(self), self._model
        changed._source, changed._model = source, model
        if not (
            model.pair_friction is old.pair_friction and model.geom_friction is old.geom_friction
        ):
            groups = collision_driver._contact_groups(model, self._blank)
            friction = jnp.concatenate([groups[key].friction for key in self._keys])
            changed.points = self.points.replace(friction=friction)
        return changed

    @jax.named_scope("collision")
    def __call__(self, data: mjx.Data) -> tuple[Contacts, jax.Array]:
        """Return the deepest contacts of `data`, and the number of others that found no slot."""
        distance, position, normal = self._find(data)
        depth = self.points.includemargin - distance
        dropped = jnp.maximum(jnp.sum(depth > 0) - self.slots, 0)
        point = jnp.arange(len(depth))
        if self.slots < len(depth):
            depth, point = jax.lax.top_k(depth, self.slots)
            position, normal = position[point], normal[point]
        frame = self._frames(data, point, normal)
        return Contacts(self.points, point, depth, position, frame), dropped

    def every_point(self, data: mjx.Data) -> mjx.Data:
        """Return `data` with a contact for every point, in the form that MJX's own stages read."""
        distance, position, normal = self._find(data)
        frame = self._frames(data, jnp.arange(len(distance)), normal)
        contact = self.points.replace(dist=distance, pos=position, frame=frame)
        return data.tree_replace({"_impl.contact": contact, "_impl.ncon": len(distance)})

    def _find(self, data: mjx.Data) -> Points:
        """For each kind of pair in turn: the first point of every pair, the second, and so on."""
        found = []
        for kind, pairs in self._pairs.items():
            collide = self._by_ours if isinstance(kind, _Collider) else self._by_mjx
            found.append(
                [jnp.concatenate(one.swapaxes(0, 1)) for one in collide(data, kind, pairs)]
            )
        return Points(*map(jnp.concatenate, zip(*found, strict=True)))

    def _by_ours(self, data: mjx.Data, collider: _Collider, pairs: np.ndarray) -> Points:
        def collide(shape: Shape, origin: jax.Array, turn: jax.Array, size: jax.Array) -> Points:
            moved = shape._replace(centre=(shape.centre - origin) @ turn, axes=shape.axes @ turn)
            distance, position, normal = collider.points(moved, size)
            return Points(distance, origin + position @ turn.T, normal @ turn.T)

        (first, second), sizes = pairs.T, self._source.geom_size
        is_capsule = self._source.geom_type[first] == _GEOM.CAPSULE
        along_z = sizes[first, 1:2] * np.eye(3)[2]
        half_lengths = sizes.__array_namespace__().where(is_capsule[:, None], along_z, sizes[first])
        axes = data.geom_xmat[first].swapaxes(1, 2)
        shapes = Shape(data.geom_xpos[first], axes, half_lengths, sizes[first, 0] * is_capsule)
        return jax.vmap(collide)(
            shapes, data.geom_xpos[second], data.geom_xmat[second], sizes[second]
        )

    def _by_mjx(
        self, data: mjx.Data, key: collision_driver.FunctionKey, pairs: np.ndarray
    ) -> Points:
        """MJX pads a pair's points with repeats, and each repeat would stiffen the contact."""
        found = collision_driver._COLLISION_FUNC[key.types](self._model, data, key, pairs)
        distance, position, frame = (one.reshape(len(pairs), -1, *one.shape[1:]) for one in found)
        same = jnp.abs(position[:, :, None] - position[:, None]).max(axis=-1) < 1e-6
        earlier = np.tri(distance.shape[1], k=-1, dtype=bool) & (
            distance[:, None] < colliders.APART
        )
        distance = jnp.where((same & earlier).any(axis=-1), colliders.APART, distance)
        return Points(distance, position, frame[:, :, 0])

    def _frames(self, data: mjx.Data, point: jax.Array, normal: jax.Array) -> jax.Array:
        """The frames as C MuJoCo turns them, which the edges of a friction pyramid follow."""

        def across(guide: jax.Array) -> jax.Array:
            return guide - normal * (normal * guide).sum(1, keepdims=True)

        tangent = across(jnp.where(jnp.abs(normal[:, 1:2]) < 0.5, np.eye(3)[1], np.eye(3)[2]))
        lies = (self._source.geom_type[self.points.geom] == (_GEOM.PLANE, _GEOM.CAPSULE)).all(1)
        if lies.any():
            along = across(data.geom_xmat[jnp.asarray(self.points.geom2)[point], :, 2])
            is_along = jnp.asarray(lies)[point] & (jnp.abs(along).max(1) > 1e-3)
            tangent = jnp.where(is_along[:, None], along, tangent)
        tangent /= jnp.linalg.norm(tangent, axis=1, keepdims=True)
        return jnp.stack([normal, tangent, jnp.cross(normal, tangent)], axis=1)


def _count(kind: Any) -> int:
    """The points that a pair gives. `kind` is a `_Collider`, or else MJX's key of its own."""
    return (
        kind if isinstance(kind, _Collider) else collision_driver._COLLISION_FUNC[kind.types]
    ).ncon


def _joined(groups: list[mjx.Contact]) -> mjx.Contact:
    dim = np.concatenate([group.dim for group in groups])
    alike = [group.replace(dim=dim) for group in groups]
    return jax.tree.map(lambda *fields: np.concatenate(fields), *alike)
