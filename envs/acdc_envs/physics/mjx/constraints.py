"""The rows that the solver takes, for each kind of constraint."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import ArrayLike
from mujoco import mjx
from mujoco.mjx._src import constraint

from acdc_envs.physics.mjx import welds
from acdc_envs.physics.mjx.contacts import Contacts
from acdc_envs.physics.mjx.dynamics import Dynamics
from acdc_envs.physics.mjx.rows import DenseRows, JointRows, Rows, Springs

_OFF = mujoco.mjtDisableBit


class Constraints:
    """A callable that makes the rows of the C MuJoCo model `source`, of which `model` is MJX's."""

    def __init__(self, source: mujoco.MjModel, model: mjx.Model, dynamics: Dynamics) -> None:
        self._source, self._model, self._dynamics = source, model, dynamics
        self._is_weld = np.isin(source.eq_type, (mjx.EqType.CONNECT, mjx.EqType.WELD))
        self._is_ball = source.jnt_type == mjx.JointType.BALL
        self._has_equalities, self._has_friction, self._has_limits = (
            not source.opt.disableflags & int(flag)
            for flag in (_OFF.mjDSBL_EQUALITY, _OFF.mjDSBL_FRICTIONLOSS, _OFF.mjDSBL_LIMIT)
        )

    @jax.named_scope("constraints")
    def __call__(self, data: mjx.Data, contacts: Contacts | None) -> list[Rows]:
        """Return groups of rows for `contacts` and for all other constraints in `data`."""
        source, groups = self._source, list[Rows]()
        joined = np.flatnonzero(self._is_weld & source.eq_active0 & self._has_equalities).tolist()
        dense = [self._contacts(data, contacts)] if contacts else []
        dense += [*(self._weld(data, weld) for weld in joined), self._by_mjx(data)]
        if len(bounds := np.concatenate([rows.bounds for rows in dense])):
            parts = [(rows.directions, rows.springs) for rows in dense]
            directions, springs = jax.tree.map(lambda *each: jnp.concatenate(each), *parts)
            groups.append(DenseRows(directions, springs, bounds, dense[0].slots, dense[0].axes))
        if self._has_friction and source.dof_frictionloss.any():
            groups.append(self._joint_friction())
        if self._has_limits and (source.jnt_limited & ~self._is_ball).any():
            groups.append(self._joint_limits(data))
        return groups

    def weld_bias(self, data: mjx.Data) -> jax.Array:
        """Return J̇·v for the first of MJX's own rows, whose references lack that term."""
        source = self._source
        joined = np.flatnonzero(self._is_weld & self._has_equalities).tolist()
        biases = [
            welds.gap(source, data, self._dynamics, weld).bias * source.eq_active0[weld]
            for weld in sorted(joined, key=source.eq_type.__getitem__)  # Connects come first.
        ]
        return jnp.concatenate([jnp.zeros(0), *biases])

    def _weld(self, data: mjx.Data, equality: int) -> DenseRows:
        source = self._source
        distance, jacobian, bias = welds.gap(source, data, self._dynamics, equality)
        bodies = np.array([body for body, *_ in welds.mounts(source, equality)])
        weight = source.body_invweight0[bodies].sum(0).repeat(3)[: len(distance)]
        solref, solimp = source.eq_solref[equality], source.eq_solimp[equality]
        springs = self._springs(solref, solimp, weight, -distance, jnp.linalg.norm(distance))
        bounds = np.full(len(distance), np.inf)
        return DenseRows(jacobian, springs._replace(lift=springs.lift - bias), bounds)

    def _by_mjx(self, data: mjx.Data) -> DenseRows:
        """Equalities of joints and tendons, tendons' friction, and tendons' and balls' limits."""
        source, contact = self._source, data._impl.contact
        without_ours = {
            "eq_type": np.where(self._is_weld, -1, source.eq_type),
            "jnt_limited": source.jnt_limited & self._is_ball,
            "_impl.dof_hasfrictionloss": np.zeros(source.nv, bool),
        }
        no_contact = jax.tree.map(lambda field: field[:0], contact).replace(dim=contact.dim[:0])
        rows = mjx.make_constraint(
            self._model.tree_replace(without_ours), data.tree_replace({"_impl.contact": no_contact})
        )._impl
        equalities = np.count_nonzero(~self._is_weld) * self._has_equalities
        losses = source.tendon_frictionloss * self._has_friction
        bounds = np.r_[np.full(equalities, np.inf), losses[losses > 0]]
        springs = Springs(rows.efc_D, jnp.zeros_like(rows.efc_D), rows.efc_aref)
        return DenseRows(rows.efc_J, springs, np.pad(bounds, (0, len(rows.efc_D) - len(bounds))))

    def _joint_friction(self) -> JointRows:
        source, losses = self._source, self._source.dof_frictionloss
        still = jnp.zeros(source.nv)
        springs = self._springs(source.dof_solref, source.dof_solimp, source.dof_invweight0, still)
        return JointRows(jnp.ones(source.nv), _only(losses > 0, springs), losses)

    def _joint_limits(self, data: mjx.Data) -> JointRows:
        """Each row is that of its joint's nearer limit."""
        source, joints = self._source, self._source.dof_jntid
        position, (low, high) = data.qpos[source.jnt_qposadr[joints]], source.jnt_range[joints].T
        depth = source.jnt_margin[joints] - jnp.minimum(position - low, high - position)
        solref, solimp = source.jnt_solref[joints], source.jnt_solimp[joints]
        springs = self._springs(solref, solimp, source.dof_invweight0, depth)
        is_met = (source.jnt_limited & ~self._is_ball)[joints] & (depth > 0)
        signs = jnp.where(position - low < high - position, 1.0, -1.0)
        return JointRows(signs, _only(is_met, springs), np.zeros(source.nv))

    def _contacts(self, data: mjx.Data, contacts: Contacts) -> DenseRows:
        """Every slot has the most axes of friction that any contact has, and uses its own."""
        source, points, depth = self._source, contacts.points, contacts.depth
        bodies, axes = source.geom_bodyid[points.geom], np.arange(points.dim.max() - 1)
        numpy = points.friction.__array_namespace__()  # JAX's, if the friction varies.
        square = numpy.square(points.friction[:, 0])
        pyramid = numpy.where(points.dim > 1, 2 * square * (1 + square) / source.opt.impratio, 1)
        weight = contacts.look_up(source.body_invweight0[bodies, 0].sum(1) * pyramid)
        solref, solimp = map(contacts.look_up, (points.solref, points.solimp))
        stiffness, damping, lift = self._springs(solref, solimp, weight, depth)
        # A normal is a row by itself only where there is no friction.
        is_used = contacts.look_up(np.c_[points.dim == 1, axes < points.dim[:, None] - 1]).T
        springs = Springs(
            (is_used * (depth > 0) * stiffness).ravel(),
            jnp.tile(damping, 1 + len(axes)),
            jnp.pad(lift, (0, len(axes) * len(depth))),
        )
        scales = contacts.look_up(numpy.c_[np.ones(len(bodies)), points.friction[:, axes]]).T
        directions = self._contact_directions(data, contacts, bodies, scales)
        return DenseRows(directions, springs, np.zeros(len(directions)), len(depth), len(axes))

    def _contact_directions(
        self, data: mjx.Data, contacts: Contacts, bodies: np.ndarray, scales: jax.Array
    ) -> jax.Array:
        """Pushes along the three axes of each frame, then twists about them, times `scales`."""
        source = self._source
        # About a point near the contacts, so that float32 keeps the digits of their lever arms.
        origin, angular = data.subtree_com[-1], data.cdof[:, :3]
        centre = data.subtree_com[source.body_rootid[source.dof_bodyid]]
        motion = jnp.c_[angular, data.cdof[:, 3:] + jnp.cross(angular, origin - centre)]
        frame = contacts.frame.swapaxes(0, 1)
        pushes = [jnp.c_[jnp.cross(contacts.position - origin, axis), axis] for axis in frame]
        twists = [jnp.pad(axis, ((0, 0), (0, 3))) for axis in frame]
        wrenches = scales[..., None] * jnp.stack([*pushes, *twists][: len(scales)])
        first, second = self._dynamics.moves[bodies.T].astype(int)
        return jnp.concatenate(contacts.look_up(second - first) * (wrenches @ motion.T))

    def _springs(
        self,
        solref: ArrayLike,
        solimp: ArrayLike,
        inverse_weight: ArrayLike,
        depth: jax.Array,
        violation: jax.Array | None = None,
    ) -> Springs:
        """MuJoCo's soft rows, each `depth` out of place. A weld's rows share one `violation`."""
        kbi = functools.partial(constraint._kbi, self._model)
        spring, damping, impedance = jnp.vectorize(kbi, signature="(2),(5),()->(),(),()")(
            solref, solimp, depth if violation is None else violation
        )
        softness = jnp.maximum(inverse_weight * (1 - impedance) / impedance, mujoco.mjMINVAL)
        return Springs(*jnp.broadcast_arrays(1 / softness, damping, spring * impedance * depth))


def _only(is_active: ArrayLike, springs: Springs) -> Springs:
    return springs._replace(stiffness=springs.stiffness * is_active)
