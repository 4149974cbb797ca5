"""The rows of the equalities that join two bodies: a connect, which is a ball joint, and a weld."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx

from acdc_envs import rotations
from acdc_envs.physics.mjx.dynamics import Dynamics
from acdc_envs.physics.mjx.kinematics import NO_TURN


class Gap(NamedTuple):
    """How far two frames are from meeting, with the J and the J̇·v of that distance."""

    distance: jax.Array
    jacobian: jax.Array
    bias: jax.Array


class _Frame(NamedTuple):
    """A frame on a body. Its accelerations are those that it has when no joint accelerates."""

    position: jax.Array
    acceleration: jax.Array
    quat: jax.Array
    spin: jax.Array
    spin_up: jax.Array
    # Its velocity and spin for each degree of freedom.
    linear: jax.Array
    angular: jax.Array


def mounts(model: mujoco.MjModel, equality: int) -> list[tuple[int, np.ndarray, np.ndarray]]:
    """Return the body, and the position and quaternion on it, of both frames of `equality`."""
    ids, data = (model.eq_obj1id[equality], model.eq_obj2id[equality]), model.eq_data[equality]
    if model.eq_objtype[equality] == mjx.ObjType.SITE:
        return [(int(model.site_bodyid[i]), model.site_pos[i], model.site_quat[i]) for i in ids]
    if model.eq_type[equality] == mjx.EqType.CONNECT:
        return [(int(ids[0]), data[:3], NO_TURN), (int(ids[1]), data[3:6], NO_TURN)]
    return [(int(ids[0]), data[3:6], data[6:10]), (int(ids[1]), data[:3], NO_TURN)]


def gap(model: mujoco.MjModel, data: mjx.Data, dynamics: Dynamics, equality: int) -> Gap:
    """Return the three rows of the connect `equality`, or the six of the weld."""
    a, b = (_frame(model, data, dynamics, *mount) for mount in mounts(model, equality))
    apart = Gap(a.position - b.position, (a.linear - b.linear).T, a.acceleration - b.acceleration)
    if model.eq_type[equality] == mjx.EqType.CONNECT:
        return apart
    pairs, scale = zip(apart, _turn_between(a, b), strict=True), model.eq_data[equality, 10]
    return Gap(*(jnp.concatenate([moved, scale * turned]) for moved, turned in pairs))


def _turn_between(a: _Frame, b: _Frame) -> Gap:
    """The distance is the vector part of q = b⁻¹·a. So q̇ = ω·q / 2, for the relative spin ω."""
    back = rotations.conjugate(b.quat)
    turn = rotations.multiply(back, a.quat)
    scalar, vector = turn[0], turn[1:]
    # Row k is the vector part of ω·q / 2 for a relative spin about the world's axis k.
    axes = rotations.to_matrix(b.quat)
    rates = (scalar * axes + jnp.cross(axes, vector)) / 2
    spin = a.spin - b.spin
    spin_up = a.spin_up - b.spin_up - jnp.cross(b.spin, spin)
    bias = spin_up @ rates - vector * (spin @ spin) / 4
    return Gap(vector, ((a.angular - b.angular) @ rates).T, bias)


def _frame(
    model: mujoco.MjModel,
    data: mjx.Data,
    dynamics: Dynamics,
    body: int,
    pos: np.ndarray,
    quat: np.ndarray,
) -> _Frame:
    position = data.xpos[body] + rotations.rotate(data.xquat[body], jnp.asarray(pos))
    turned, moves = rotations.multiply(data.xquat[body], jnp.asarray(quat)), dynamics.moves[body]
    if not moves.any():
        still, unmoved = jnp.zeros(3), jnp.zeros((model.nv, 3))
        return _Frame(position, still, turned, still, still, unmoved, unmoved)
    arm = position - data.subtree_com[int(model.body_rootid[body])]
    spin, speed = jnp.split(data.cvel[body], 2)
    spin_up, speed_up = jnp.split(dynamics.coasting(data)[body], 2)
    velocity = speed + jnp.cross(spin, arm)
    acceleration = speed_up + jnp.cross(spin_up, arm) + jnp.cross(spin, velocity)
    angular, linear = jnp.split(data.cdof * moves[:, None], 2, axis=1)
    linear += jnp.cross(angular, arm)
    return _Frame(position, acceleration, turned, spin, spin_up, linear, angular)
