"""The constants that `mj_setConst` derives from masses and inertias, computed on the device.

An inverse weight, from which a constraint takes its softness, is tr(G·M⁻¹). M is the mass matrix in
the model's default pose, and G = Jᵀ·J for the rows J that move a body, a joint or a tendon.
"""

from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs.physics.variation import INVERSE_WEIGHTS, Variation

_ONLY_SLIDES = 2


class VariedFields:
    """A callable that gives, by name, every field of a model that an episode's factors change."""

    def __init__(self, variation: Variation) -> None:
        self._variation, model = variation, variation.model
        powers = variation.powers.get("body_inertia", {}).values()
        self._bodies = np.flatnonzero(sum(one[:, 0] for one in powers))
        mujoco.mj_fwdPosition(model, data := mujoco.MjData(model))
        mujoco.mj_fullM(model, data, mass := np.zeros((model.nv, model.nv)))
        jacobians, inverse = _body_jacobians(model, data), np.linalg.inv(mass)
        # M has a block for each tree of bodies, and the other trees' blocks stay as they are.
        dofs = np.flatnonzero(np.isin(model.dof_treeid, model.body_treeid[self._bodies]))
        self._mass, self._inverse = mass[dofs][:, dofs], inverse[dofs][:, dofs]
        self._jacobians = jacobians[self._bodies][..., dofs]
        # Each G over its weight, so that a model's own weights change in proportion.
        self._shares = {}
        for field, gram in zip(INVERSE_WEIGHTS, _grams(model, data, jacobians), strict=True):
            weight = np.einsum("...ij,ij->...", gram, inverse)[..., None, None]
            if (share := (gram / np.where(weight, weight, 1))[..., dofs[:, None], dofs]).any():
                self._shares[field] = share

    @jax.default_matmul_precision("highest")
    def __call__(self, factors: Any) -> dict[str, jax.Array]:
        """Return the changed fields for one episode's `factors`."""
        model, fields = self._variation.model, self._variation.scaled(factors)
        if "body_mass" in fields:
            inside = subtrees(model).astype(np.float32)
            fields["body_subtreemass"] = inside @ fields["body_mass"]
        if self._shares:
            change = self._inverse_mass(fields) - self._inverse
            for field, share in self._shares.items():
                fields[field] = getattr(model, field) * (1 + (share * change).sum((-2, -1)))
        # MuJoCo gives a lone body on slides the inverse of its mass, whatever their armature.
        if "body_mass" in fields and (only_slides := model.body_simple == _ONLY_SLIDES).any():
            inverse, dofs = 1 / fields["body_mass"], model.dof_bodyid
            for field, is_so, weights in (
                ("body_invweight0", np.outer(only_slides, [True, False]), inverse[:, None]),
                ("dof_invweight0", only_slides[dofs], inverse[dofs]),
            ):
                fields[field] = jnp.where(is_so, weights, fields.get(field, getattr(model, field)))
        return fields

    def _inverse_mass(self, fields: dict[str, jax.Array]) -> jax.Array:
        model = self._variation.model
        mass = fields.get("body_mass", model.body_mass) - model.body_mass
        inertia = fields["body_inertia"] - model.body_inertia
        gained = jnp.stack([jnp.tile(mass[:, None], 3), inertia], axis=1)[self._bodies]
        added = jnp.einsum("bkai,bka,bkaj->ij", self._jacobians, gained, self._jacobians)
        factor = jax.scipy.linalg.cho_factor(self._mass + added, lower=True)
        return jax.scipy.linalg.cho_solve(factor, jnp.eye(len(added)))


def subtrees(model: mujoco.MjModel) -> np.ndarray:
    """Return a matrix whose entry [a, b] says whether body b is body a or hangs from it."""
    inside = np.eye(model.nbody, dtype=bool)
    for body in range(1, model.nbody):
        inside[:, body] |= inside[:, model.body_parentid[body]]
    return inside


def _body_jacobians(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """For each body, how its centre of mass moves, and how it turns about its principal axes."""
    jacobians = np.zeros((model.nbody, 2, 3, model.nv))
    for body, (linear, angular) in enumerate(jacobians):
        mujoco.mj_jacBodyCom(model, data, linear, angular, body)
        angular[:] = data.ximat[body].reshape(3, 3).T @ angular
    return jacobians


def _grams(model: mujoco.MjModel, data: mujoco.MjData, jacobians: np.ndarray) -> list[np.ndarray]:
    """The G of each of the `INVERSE_WEIGHTS`. A ball's or a free joint's axes go in threes."""
    joints, tendons = model.dof_jntid, np.zeros((model.ntendon, model.nv))
    triples = (np.arange(model.nv) - model.jnt_dofadr[joints]) // 3
    together = (joints == joints[:, None]) & (triples == triples[:, None])
    layout = model.ten_J_rownnz, model.ten_J_rowadr, model.ten_J_colind
    mujoco.mju_sparse2dense(tendons, data.ten_J, *layout)
    rows = jacobians, together[:, None] * np.eye(model.nv), tendons[:, None]
    return [one.swapaxes(-1, -2) @ one for one in rows]
