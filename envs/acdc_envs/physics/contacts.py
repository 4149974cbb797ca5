"""Edits to the contacts that MJX finds, before they become constraints."""

import jax
import jax.numpy as jnp
import numpy as np
from mujoco import mjx

_POINTS_PER_PAIR = 4
_APART = 1.0


def centre_box_contacts(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Put box-box contacts midway between the surfaces, as C MuJoCo does. MJX has them on one."""
    contact = data._impl.contact
    normal = contact.frame[:, 0]
    axes, half_sizes = data.geom_xmat[contact.geom], model.geom_size[contact.geom]
    face = jnp.abs(jnp.einsum("cgij,ci->cgj", axes, normal)).argmax(axis=-1, keepdims=True)
    local = jnp.einsum("cgij,cgi->cgj", axes, contact.pos[:, None] - data.geom_xpos[contact.geom])
    off_face = jnp.abs(jnp.take_along_axis(jnp.abs(local) - half_sizes, face, axis=-1))[..., 0]
    shift = jnp.where(off_face[:, 0] < off_face[:, 1], contact.dist, -contact.dist) / 2
    is_box = jnp.asarray(model.geom_type == mjx.GeomType.BOX)[contact.geom].all(axis=1)
    centred = contact.pos + jnp.where(is_box, shift, 0)[:, None] * normal
    return data.tree_replace({"_impl.contact.pos": centred})


def drop_repeats(data: mjx.Data) -> mjx.Data:
    """MJX pads a pair's points with repeats, and each repeat would stiffen the contact."""
    contact = data._impl.contact
    repeated = jnp.zeros(len(contact.dist), bool)
    for gap in range(1, min(_POINTS_PER_PAIR, len(repeated))):
        same = jnp.all(contact.geom[gap:] == contact.geom[:-gap], axis=1)
        same &= jnp.all(jnp.abs(contact.pos[gap:] - contact.pos[:-gap]) < 1e-6, axis=1)
        repeated |= jnp.pad(same & (contact.dist[:-gap] < _APART), (gap, 0))
    return data.tree_replace({"_impl.contact.dist": jnp.where(repeated, _APART, contact.dist)})


def keep_deepest(data: mjx.Data, slots: int) -> tuple[mjx.Data, jax.Array]:
    """Keep `slots` contacts of each dimension, and count the live ones lost.

    MJX's `max_contact_points` does the same, but does not tell what it dropped.
    """
    contact = data._impl.contact
    depth = contact.includemargin - contact.dist
    groups = [np.flatnonzero(contact.dim == dim) for dim in np.unique(contact.dim)]
    if all(len(group) <= slots for group in groups):
        return data, jnp.zeros((), jnp.int32)
    kept = jnp.concatenate(
        [
            jnp.asarray(group)[jax.lax.top_k(depth[group], min(slots, len(group)))[1]]
            for group in groups
        ]
    )
    dims = np.concatenate([contact.dim[group[:slots]] for group in groups])
    contact = jax.tree.map(lambda field: field[kept], contact).replace(dim=dims)
    data = data.tree_replace({"_impl.contact": contact, "_impl.ncon": len(dims)})
    return data, jnp.sum(depth > 0) - jnp.sum(depth[kept] > 0)
