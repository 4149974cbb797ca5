"""The rows that the solver takes: MJX's for joints, tendons and equalities, ours for contacts."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx
from mujoco.mjx._src import constraint, support

from acdc_envs import rotations
from acdc_envs.physics.solver import Rows


@jax.named_scope("constraints")
def make_rows(source: mujoco.MjModel, model: mjx.Model, data: mjx.Data, moves: np.ndarray) -> Rows:
    """Return the solver's rows for all constraints in `data`, with the contacts last.

    `source` is the C MuJoCo model from which `model` was made. `moves[body, dof]` says whether a
    degree of freedom moves a body.
    """
    contact = data._impl.contact
    no_contact = jax.tree.map(lambda field: field[:0], contact).replace(dim=contact.dim[:0])
    others = mjx.make_constraint(model, data.tree_replace({"_impl.contact": no_contact}))
    others = add_weld_bias(model, others)._impl
    parts = [(others.efc_J, others.efc_D, others.efc_aref)]
    if len(contact.dim):
        parts.append(_contact_rows(model, data, moves))
    jacobian, stiffness, reference = map(jnp.concatenate, zip(*parts, strict=True))

    losses = np.r_[source.dof_frictionloss, source.tendon_frictionloss]
    # Equalities come first, and then friction, unless the model has switched it off.
    bounds = np.r_[np.full(others.ne, np.inf), losses[losses > 0][: others.nf]]
    one_sided = (0, len(jacobian) - len(bounds))
    lowest, highest = np.pad(-bounds, one_sided), np.pad(bounds, one_sided, constant_values=np.inf)
    return Rows(jacobian, stiffness, reference, lowest, highest)


def _contact_rows(
    model: mjx.Model, data: mjx.Data, moves: np.ndarray
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A row for each edge of each contact's friction pyramid: a push, and perhaps a twist."""
    contact = data._impl.contact
    owner, axis, sign = np.array(
        [(index, *edge) for index, dim in enumerate(contact.dim) for edge in _edges(dim)]
    ).T
    lean = (sign * contact.friction[owner, axis - 1])[:, None] * contact.frame[owner, axis % 3]
    push = contact.frame[owner, 0] + lean * (axis < 3)[:, None]
    twist = lean * (axis >= 3)[:, None]

    bodies, depth = (
        jnp.asarray(model.geom_bodyid)[contact.geom],
        contact.dist - contact.includemargin,
    )
    moved = jnp.asarray(moves, jnp.float32)[bodies]
    share = (moved[:, 1] - moved[:, 0]) * (depth < 0)[:, None]
    centre = data.subtree_com[model.body_rootid[model.dof_bodyid]]
    # About a point near the contacts, so that float32 keeps the digits of their lever arms.
    origin = data.subtree_com[-1]
    angular = data.cdof[:, :3]
    linear = data.cdof[:, 3:] + jnp.cross(angular, origin - centre)
    torque = twist + jnp.cross(contact.pos[owner] - origin, push)
    power = sum(
        torque[:, k, None] * angular[:, k] + push[:, k, None] * linear[:, k] for k in range(3)
    )
    jacobian = share[owner] * power

    spring, damper, impedance = jax.vmap(constraint._kbi, (None, 0, 0, 0))(
        model, contact.solref, contact.solimp, depth
    )
    square = jnp.square(contact.friction[:, 0])
    pyramid = jnp.where(contact.dim > 1, 2 * square * (1 + square) / model.opt.impratio, 1)
    softness = model.body_invweight0[bodies, 0].sum(1) * pyramid * (1 - impedance) / impedance
    restoring = spring * impedance * jnp.minimum(depth, 0)
    reference = -damper[owner] * (jacobian * data.qvel).sum(1) - restoring[owner]
    return jacobian, 1 / jnp.maximum(softness, mujoco.mjMINVAL)[owner], reference


def _edges(dim: int) -> list[tuple[int, int]]:
    """The axis along which each edge leans (two tangents, then three turns), and which way."""
    return [(axis, sign) for axis in range(1, dim) for sign in (1, -1)] or [(1, 0)]


def add_weld_bias(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """Return `data` with J̇·v subtracted from the reference acceleration of each body weld.

    C MuJoCo subtracts this term, and MJX does not.
    """
    if not data._impl.ne:
        return data
    row = 3 * np.count_nonzero(model.eq_type == mjx.EqType.CONNECT)  # Connects come first.
    aref = data._impl.efc_aref
    for weld in np.flatnonzero(model.eq_type == mjx.EqType.WELD):
        if model.eq_objtype[weld] == mjx.ObjType.BODY:
            first, second = model.eq_obj1id[weld], model.eq_obj2id[weld]
            anchor2, anchor1, turn, torque_scale = jnp.split(model.eq_data[weld, :11], [3, 6, 10])
            linear1, (q1, dq1, ddq1) = _coasting_motion(model, data, first, anchor1)
            linear2, second_turn = _coasting_motion(model, data, second, anchor2)
            q2, dq2, ddq2 = map(rotations.conjugate, second_turn)
            times = rotations.multiply
            angular = times(times(ddq2, q1) + 2 * times(dq2, dq1) + times(q2, ddq1), turn)[1:]
            bias = jnp.concatenate([linear1 - linear2, torque_scale * angular])
            aref = aref.at[row : row + 6].add(-bias * data.eq_active[weld])
        row += 6
    return data.tree_replace({"_impl.efc_aref": aref})


def _coasting_motion(
    model: mjx.Model, data: mjx.Data, body: int, anchor: jax.Array
) -> tuple[jax.Array, tuple[jax.Array, jax.Array, jax.Array]]:
    """At zero joint acceleration: the anchor's acceleration; the quaternion and two derivatives."""
    point, quat = data.xpos[body] + data.xmat[body] @ anchor, data.xquat[body]
    linear, angular = (data.qvel @ rate for rate in support.jac_dot(model, data, point, body))
    half_spin, half_spin_up = (jnp.pad(w / 2, (1, 0)) for w in (data.cvel[body, :3], angular))
    rate = rotations.multiply(half_spin, quat)
    curvature = rotations.multiply(half_spin_up, quat) + rotations.multiply(half_spin, rate)
    return linear, (quat, rate, curvature)
