"""Forward kinematics in a few wide operations, where MJX takes several for each level of a tree."""

import copy
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import mjx
from scipy.spatial.transform import Rotation

from acdc_envs import rotations
from acdc_envs.physics.derived import subtrees

_FREE, _BALL, _SLIDE, _HINGE = range(4)  # MuJoCo's joint types.
NO_TURN = np.array([1.0, 0.0, 0.0, 0.0])


class Pose(NamedTuple):
    """A batch of poses, as positions and unit quaternions along a first axis."""

    pos: jax.Array
    quat: jax.Array

    def then(self, local: "Pose") -> "Pose":
        """Compose these poses with `local`, which is relative to them, and return the result."""
        pos = self.pos + rotations.rotate(self.quat, local.pos)
        return Pose(pos, rotations.multiply(self.quat, local.quat))

    def take(self, indices: np.ndarray) -> "Pose":
        """Return the poses at `indices`."""
        return Pose(self.pos[indices], self.quat[indices])


class _Mount(NamedTuple):
    """A frame that is fixed to a node: the world, a joint's moving side or a mocap body."""

    node: int = 0
    pos: np.ndarray = np.zeros(3)
    turn: Rotation = Rotation.identity()

    def shifted(self, pos: np.ndarray, quat: np.ndarray = NO_TURN) -> "_Mount":
        turn = self.turn * Rotation.from_quat(quat, scalar_first=True)
        return _Mount(self.node, self.pos + self.turn.apply(pos), turn)


class Kinematics:
    """A callable that computes a model's poses and joint motion axes, as MuJoCo defines them.

    Node 0 is the world, the joints follow, and then the mocap bodies. All else is a fixed offset
    from one node, which is worked out once, in float64.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        nodes, bodies = [_Mount()] * (1 + model.njnt + model.nmocap), [_Mount()]
        for body in map(model.body, range(1, model.nbody)):
            mount = bodies[body.parentid[0]].shifted(body.pos, body.quat)
            if body.mocapid[0] >= 0:
                mount = _Mount(1 + model.njnt + body.mocapid[0])
            for joint in range(body.jntadr[0], body.jntadr[0] + body.jntnum[0]):
                nodes[1 + joint] = _Mount() if model.jnt_type[joint] == _FREE else mount
                mount = _Mount(1 + joint)
            bodies.append(mount)

        def on_bodies(ids: np.ndarray, pos: np.ndarray, quat: np.ndarray) -> list[_Mount]:
            return [bodies[body].shifted(*pose) for body, *pose in zip(ids, pos, quat, strict=True)]

        self._parents, self._offsets = _as_arrays(nodes)
        self._bodies = _as_arrays(bodies)
        self._inertias = _as_arrays(
            on_bodies(np.arange(model.nbody), model.body_ipos, model.body_iquat)
        )
        self._geoms = _as_arrays(on_bodies(model.geom_bodyid, model.geom_pos, model.geom_quat))
        self._sites = _as_arrays(on_bodies(model.site_bodyid, model.site_pos, model.site_quat))
        self._dofs = _as_arrays([_dof_frame(model, dof, bodies) for dof in range(model.nv)])
        self._mass_shares = _mass_shares(model)
        self._mass_factors: jax.Array | None = None

    def with_masses(self, masses: Any) -> "Kinematics":
        """Return the kinematics of the same model with other `masses` of its bodies."""
        changed, own = copy.copy(self), self._model.body_mass
        changed._mass_factors = jnp.where(own > 0, masses / np.where(own, own, 1), 1)[:, None]
        return changed

    @jax.named_scope("kinematics")
    def __call__(self, data: mjx.Data) -> mjx.Data:
        """Return `data` with the poses, centres of mass and `cdof` of its `qpos`."""
        model, nodes = self._model, self._node_poses(data)
        axes = rotations.to_matrix(nodes.quat)

        def frames(owners: np.ndarray, mounts: Pose) -> tuple[jax.Array, jax.Array]:
            turns = Rotation.from_quat(mounts.quat, scalar_first=True).as_matrix()
            pos = nodes.pos[owners] + (axes[owners] * mounts.pos[:, None]).sum(2)
            return pos, axes[owners] @ turns

        (xpos, xmat), (xipos, ximat) = frames(*self._bodies), frames(*self._inertias)
        (geom_xpos, geom_xmat), (site_xpos, site_xmat) = frames(*self._geoms), frames(*self._sites)
        anchor, dof_xmat = frames(*self._dofs)
        subtree_com = self._centres_of_mass(xipos)

        axis, arm = dof_xmat[:, :, 2], subtree_com[model.body_rootid[model.dof_bodyid]] - anchor
        slides = np.array([_slides(model, dof) for dof in range(model.nv)], bool)[:, None]
        angular, linear = axis * ~slides, jnp.where(slides, axis, jnp.cross(axis, arm))
        return data.replace(
            xpos=xpos,
            xquat=rotations.multiply(nodes.quat[self._bodies[0]], self._bodies[1].quat),
            xmat=xmat,
            xipos=xipos,
            ximat=ximat,
            geom_xpos=geom_xpos,
            geom_xmat=geom_xmat,
            site_xpos=site_xpos,
            site_xmat=site_xmat,
            xaxis=axis[model.jnt_dofadr],  # Of hinges, for the way that a spool winds.
            subtree_com=subtree_com,
            cdof=jnp.concatenate([angular, linear], axis=1),
        )

    def _centres_of_mass(self, xipos: jax.Array) -> jax.Array:
        shares, factors = jnp.asarray(self._mass_shares), self._mass_factors
        if factors is None:
            return shares @ xipos
        moments = shares @ jnp.c_[factors * xipos, factors]
        return moments[:, :3] / moments[:, 3:]

    def _node_poses(self, data: mjx.Data) -> Pose:
        """Each round composes a node with its ancestor's chain, which doubles its own."""
        moved = _joint_motion(self._model, data.qpos)
        pos = jnp.concatenate([jnp.zeros((1, 3)), moved.pos, data.mocap_pos])
        quat = jnp.concatenate([NO_TURN[None], moved.quat, data.mocap_quat])
        quat /= jnp.linalg.norm(quat, axis=1, keepdims=True)
        poses, ancestors = self._offsets.then(Pose(pos, quat)), self._parents
        while ancestors.any():
            poses, ancestors = poses.take(ancestors).then(poses), ancestors[ancestors]
        return poses


def _joint_motion(model: mujoco.MjModel, qpos: jax.Array) -> Pose:
    """What each joint adds to the frame before it. The quaternions are not yet normalised."""
    kind, first = model.jnt_type[:, None], model.jnt_qposadr[:, None]
    travel = qpos[first] - model.qpos0[first]
    hinged = jnp.concatenate([jnp.cos(travel / 2), jnp.sin(travel / 2) * model.jnt_axis], axis=1)
    stored = qpos[(first + 3 * (kind == _FREE) + np.arange(4)).clip(max=model.nq - 1)]
    quat = jnp.where(kind == _HINGE, hinged, jnp.where(kind == _SLIDE, NO_TURN, stored))
    placed = qpos[(first + np.arange(3)).clip(max=model.nq - 1)]
    pos = jnp.where(kind == _FREE, placed, travel * model.jnt_axis * (kind == _SLIDE))
    if (pivot := model.jnt_pos * np.isin(kind, (_BALL, _HINGE))).any():
        pos += pivot - rotations.rotate(quat / jnp.linalg.norm(quat, axis=1, keepdims=True), pivot)
    return Pose(pos, quat)


def _slides(model: mujoco.MjModel, dof: int) -> bool:
    joint = model.dof_jntid[dof]
    kind = model.jnt_type[joint]
    return bool(kind == _SLIDE or (kind == _FREE and dof < model.jnt_dofadr[joint] + 3))


def _dof_frame(model: mujoco.MjModel, dof: int, bodies: list[_Mount]) -> _Mount:
    """A frame at the joint's anchor, whose z axis is the axis of this degree of freedom."""
    joint = model.dof_jntid[dof]
    kind, axis = model.jnt_type[joint], np.eye(3)[(dof - model.jnt_dofadr[joint]) % 3]
    mount = _Mount(1 + joint, model.jnt_pos[joint].copy())
    if kind in (_SLIDE, _HINGE):
        axis = model.jnt_axis[joint]
    elif _slides(model, dof):
        mount = bodies[0]
    return mount._replace(turn=Rotation.align_vectors(axis, [0, 0, 1])[0])


def _as_arrays(mounts: list[_Mount]) -> tuple[np.ndarray, Pose]:
    pos: Any = np.reshape([mount.pos for mount in mounts], (-1, 3))
    quat: Any = np.reshape([mount.turn.as_quat(scalar_first=True) for mount in mounts], (-1, 4))
    return np.array([mount.node for mount in mounts], int), Pose(pos, quat)


def _mass_shares(model: mujoco.MjModel) -> np.ndarray:
    """Entry [a, b] is body b's share of the mass of a's subtree. One without mass is its root."""
    masses = subtrees(model) * model.body_mass
    masses = np.where(masses.sum(1, keepdims=True) < mujoco.mjMINVAL, np.eye(model.nbody), masses)
    return masses / masses.sum(1, keepdims=True)
