"""What the Hand tasks share."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs.physics.base import Limits, Sim
from acdc_envs.robot import gain_setting
from acdc_envs.task import Observation, State
from acdc_envs.tasks import edits, lean
from acdc_envs.tasks.hand import model as hand
from acdc_envs.tasks.ported import PortedTask


class Hand(PortedTask):
    """The base class of the Shadow Hand's tasks.

    An action has twenty entries, each of which spans the range of one position actuator.
    """

    family = "hand"
    substeps = hand.SUBSTEPS
    limits = Limits(contact_slots=24, mjx_slots=12, iterations=5, search_steps=1)
    tolerance = 0.01
    camera: ClassVar = {"distance": 0.5, "azimuth": 55, "elevation": -25, "lookat": [1, 0.96, 0.14]}
    file: ClassVar[str]

    actuator_gain: str = gain_setting()

    def build_model(self) -> mujoco.MjModel:
        return hand.build(self.stock_scene())

    def stock_scene(self) -> mujoco.MjSpec:
        return edits.edited(lean.stock_spec(f"hand/{self.file}"), self._edit)

    def evaluation_metrics(self, last: Observation) -> dict[str, jax.Array]:
        distances = self.distance(last.achieved_goal, last.desired_goal)
        return {"median_final_distance": jnp.nanmedian(distances)}

    def actuate(self, state: State, action: jax.Array) -> Sim:
        """Return the `Sim` one control step after `state`, with the actuators set by `action`."""
        lowest, highest = self.model.actuator_ctrlrange[: len(action)].T
        share = (jnp.clip(action, -1, 1) + 1) / 2
        ctrl = state.sim.ctrl.at[: len(action)].set(lowest + share * (highest - lowest))
        return self.physics.step(state.sim, ctrl=ctrl)

    @functools.cached_property
    def _stock_addresses(self) -> tuple[np.ndarray, np.ndarray]:
        """Where `qpos` and `qvel` hold the joints that no edit added, which are those observed."""
        model = self.model
        added = [model.joint(name).id for name in self._added("joints")]
        of_qpos = np.searchsorted(model.jnt_qposadr, range(model.nq), side="right") - 1
        return np.flatnonzero(~np.isin(of_qpos, added)), np.flatnonzero(
            ~np.isin(model.dof_jntid, added)
        )
