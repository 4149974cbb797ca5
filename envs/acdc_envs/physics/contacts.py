"""Finding contacts on MJX, and keeping those that fit the slots."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from mujoco import mjx
from mujoco.mjx._src import collision_driver, math

from acdc_envs.physics import colliders
from acdc_envs.physics.base import Limits


class _Collider(NamedTuple):
    """One of ours, in the form of MJX's: for many pairs, in the world's frame."""

    points: Callable[[colliders.Shape, jax.Array], colliders.Points]
    ncon: int

    def __call__(self, model: mjx.Model, data: mjx.Data, key: Any, pairs: jax.Array) -> tuple:
        def collide(pair: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
            (centre, origin), (turn, to_world) = data.geom_xpos[pair], data.geom_xmat[pair]
            size, other_size = model.geom_size[pair]
            shape = colliders.Shape((centre - origin) @ to_world, turn.T @ to_world, size)
            points = self.points(shape, other_size)
            frames = jax.vmap(math.make_frame)(points.normal @ to_world.T)
            return points.distance, origin + points.position @ to_world.T, frames

        return tuple(map(jnp.concatenate, jax.vmap(collide)(pairs)))


_ELLIPSOID_BOX = mjx.GeomType.ELLIPSOID, mjx.GeomType.BOX
_OUR_COLLIDERS = {
    (mjx.GeomType.CAPSULE, mjx.GeomType.BOX): _Collider(colliders.capsule_box, 2),
    (mjx.GeomType.BOX, mjx.GeomType.BOX): _Collider(colliders.box_box, 12),
    (mjx.GeomType.CAPSULE, mjx.GeomType.ELLIPSOID): _Collider(colliders.capsule_ellipsoid, 1),
    _ELLIPSOID_BOX: _Collider(colliders.ellipsoid_box, 1),
}
# MJX refuses to load a model with a pair that its own table lacks.
collision_driver._COLLISION_FUNC.setdefault(_ELLIPSOID_BOX, _OUR_COLLIDERS[_ELLIPSOID_BOX])


@jax.named_scope("collision")
def find(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return `data` with its contacts, as `mjx.collision` does but with our colliders.

    A point that MJX repeats is counted only once.
    """
    groups = collision_driver._contact_groups(model, data)
    found, dims = [], []
    for key in sorted(groups, key=lambda key: key.condim):
        pairs = groups[key].geom
        if collider := _OUR_COLLIDERS.get(key.types):
            dist, pos, frame = collider(model, data, key, pairs)
        else:
            dist, pos, frame = collision_driver._COLLISION_FUNC[key.types](model, data, key, pairs)
            dist = jnp.where(_repeats(dist, pos, len(pairs)), colliders.APART, dist)
        for_each_point = functools.partial(jnp.repeat, repeats=len(dist) // len(pairs), axis=0)
        contact = jax.tree.map(for_each_point, groups[key])
        found.append(contact.replace(dist=dist, pos=pos, frame=frame))
        dims += [key.condim] * len(dist)
    contact = jax.tree.map(lambda *fields: jnp.concatenate(fields), *found)
    contact = contact.replace(dim=np.array(dims))
    return data.tree_replace({"_impl.contact": contact, "_impl.ncon": len(dims)})


def _repeats(dist: jax.Array, pos: jax.Array, pairs: int) -> jax.Array:
    """MJX pads a pair's points with repeats, and each repeat would stiffen the contact."""
    pos, used = pos.reshape(pairs, -1, 3), dist.reshape(pairs, 1, -1) < colliders.APART
    same = jnp.abs(pos[:, :, None] - pos[:, None]).max(axis=-1) < 1e-6
    return jnp.tril(same & used, k=-1).any(axis=-1).ravel()


@jax.named_scope("collision")
def keep_deepest(data: mjx.Data, limits: Limits) -> tuple[mjx.Data, jax.Array]:
    """Return `data` with the deepest contacts that fit `limits`, and the number of live ones lost.

    Each contact dimension has its own slots. MJX's `max_contact_points` does the same, but does not
    tell what it dropped.
    """
    contact = data._impl.contact
    depth = contact.includemargin - contact.dist

    def deepest(dim: int) -> jax.Array:
        group = np.flatnonzero(contact.dim == dim)
        slots = limits.slots_by_condim.get(dim, limits.contact_slots)
        chosen = jax.lax.top_k(depth[group], slots)[1] if slots < len(group) else slice(None)
        return jnp.asarray(group)[chosen]

    groups = {int(dim): deepest(dim) for dim in np.unique(contact.dim)}
    kept = jnp.concatenate(list(groups.values()))
    dims = np.repeat(list(groups), [len(group) for group in groups.values()])
    contact = jax.tree.map(lambda field: field[kept], contact).replace(dim=dims)
    data = data.tree_replace({"_impl.contact": contact, "_impl.ncon": len(dims)})
    return data, jnp.sum(depth > 0) - jnp.sum(depth[kept] > 0)
