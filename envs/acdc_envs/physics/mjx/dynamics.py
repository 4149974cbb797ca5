"""A model's mass matrix and bias force. Sums over its tree are products with constant masks.

A spatial vector is three angular entries and then three linear ones, taken about the centre of
mass of its tree, as in MuJoCo.
"""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from acdc_envs.physics.derived import subtrees


class Dynamics:
    """The terms of a model's Newton-Euler equations, computed from the results of `Kinematics`."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        # Entry [body, dof] says whether that degree of freedom moves that body.
        self.moves = subtrees(model)[model.dof_bodyid].T
        dofs, joints = np.arange(model.nv), model.dof_jntid
        self._ancestors = self.moves[model.dof_bodyid] & (dofs <= dofs[:, None])
        # A free joint acts as a joint that slides, and then one that turns.
        is_free = model.jnt_type[joints] == int(mujoco.mjtJoint.mjJNT_FREE)
        first = model.jnt_dofadr[joints]
        first = first + 3 * (is_free & (dofs >= first + 3))
        self._carriers = self._ancestors & (dofs < first[:, None])
        has_gravity = not model.opt.disableflags & int(mujoco.mjtDisableBit.mjDSBL_GRAVITY)
        self._lift = np.r_[0, 0, 0, -model.opt.gravity * has_gravity]

    @jax.named_scope("velocity")
    def velocities(self, data: mjx.Data) -> mjx.Data:
        """Return `data` with each body's velocity, and the rate at which each axis moves."""
        sums = _masked_sum(np.vstack([self.moves, self._carriers]), data.cdof * data.qvel[:, None])
        cvel, carried = jnp.split(sums, [self._model.nbody])
        (spin, speed), (angular, linear) = _halves(carried), _halves(data.cdof)
        rates = jnp.cross(spin, angular), jnp.cross(speed, angular) + jnp.cross(spin, linear)
        return data.replace(cvel=cvel, cdof_dot=jnp.concatenate(rates, axis=1))

    def coasting(self, data: mjx.Data) -> jax.Array:
        """Return each body's acceleration when no joint accelerates, after `velocities`."""
        return _masked_sum(self.moves, data.cdof_dot * data.qvel[:, None])

    @jax.named_scope("inertia")
    def mass_and_bias(self, data: mjx.Data) -> tuple[jax.Array, jax.Array]:
        """Return the mass matrix M and the bias force c of M·q̈ + c = τ.

        `data` must have passed through `velocities`.
        """
        inertia = self._inertias(data)
        acceleration = self._lift + self.coasting(data)
        (spin, speed), (angular, linear) = _halves(data.cvel), _halves(_times(inertia, data.cvel))
        turning = jnp.cross(spin, angular) + jnp.cross(speed, linear), jnp.cross(spin, linear)
        force = _times(inertia, acceleration) + jnp.concatenate(turning, axis=1)

        totals = _masked_sum(self.moves.T, jnp.concatenate([force, inertia], axis=1))
        bias = (data.cdof * totals[:, :6]).sum(1)
        momentum = _times(totals[:, 6:], data.cdof)
        lower = sum(momentum[:, None, k] * data.cdof[:, k] for k in range(6))
        upper = sum(data.cdof[:, None, k] * momentum[:, k] for k in range(6))
        mass = jnp.where(self._ancestors, lower, upper * self._ancestors.T)
        return mass + np.diag(self._model.dof_armature), bias

    def _inertias(self, data: mjx.Data) -> jax.Array:
        """For each body: the nine second moments, the three first ones and the mass."""
        model, axes = self._model, data.ximat
        arm, mass = data.xipos - data.subtree_com[model.body_rootid], model.body_mass[:, None]
        own = (model.body_inertia[:, None, None] * axes[:, :, None] * axes[:, None]).sum(-1)
        shift = np.eye(3) * (arm * arm).sum(1)[:, None, None] - arm[:, :, None] * arm[:, None]
        second = (own + mass[:, None] * shift).reshape(-1, 9)
        return jnp.concatenate([second, mass * arm, mass], axis=1)


def _times(inertia: jax.Array, motion: jax.Array) -> jax.Array:
    (spin, speed), (second, first, mass) = _halves(motion), jnp.split(inertia, [9, 12], axis=1)
    angular = sum(second[:, 3 * k : 3 * k + 3] * spin[:, k, None] for k in range(3))
    parts = angular + jnp.cross(first, speed), mass * speed - jnp.cross(first, spin)
    return jnp.concatenate(parts, axis=1)


def _halves(vectors: jax.Array) -> tuple[jax.Array, jax.Array]:
    return vectors[:, :3], vectors[:, 3:]


def _masked_sum(mask: np.ndarray, rows: jax.Array) -> jax.Array:
    return jnp.asarray(mask, jnp.float32) @ rows
