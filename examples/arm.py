"""A robot of your own: an arm with two joints, from an MJCF file, that pushes a ball to a goal.

acdc check examples.arm:Arm
acdc train examples.arm:Arm
"""

from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from acdc_envs import Limits, MujocoTask, Observation, Sim, State, TaskSpec, setting

START_ANGLES = np.array([-0.896, 1.792])
# Where those angles put the finger.
CENTRE = np.array([0.375, 0.0])


class Arm(MujocoTask):
    spec = TaskSpec(observation_size=8, goal_size=2, action_size=2, horizon=50, step_seconds=0.05)
    substeps = 10
    limits = Limits(contact_slots=1, constraint_rows=8)
    camera: ClassVar = {"distance": 1.0, "azimuth": 180, "elevation": -60, "lookat": [0.3, 0, 0]}
    tolerance = 0.04

    joint_speed: float = setting(1.5, "radians a second at a full action", above=0)

    def build_model(self) -> mujoco.MjModel:
        return mujoco.MjModel.from_xml_path(str(Path(__file__).with_suffix(".xml")))

    def show_goal(self, data: mujoco.MjData, goal: np.ndarray) -> None:
        data.mocap_pos[0, :2] = goal

    def sample_context(self, key: jax.Array) -> jax.Array:
        return CENTRE + jax.random.uniform(key, (2,), minval=-0.1, maxval=0.1)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        angle = jax.random.uniform(key, maxval=2 * jnp.pi)
        ball = CENTRE + 0.08 * jnp.array([jnp.cos(angle), jnp.sin(angle)])
        return self._observe(self.physics.initial(qpos=jnp.append(START_ANGLES, ball)), context)

    def step(self, state: State, action: jax.Array) -> State:
        sim = self.physics.step(state.sim, ctrl=self.joint_speed * jnp.clip(action, -1, 1))
        return self._observe(sim, state.obs.desired_goal)

    def effector(self, obs: Observation) -> jax.Array:
        return obs.achieved_goal - obs.observation[6:]

    def _observe(self, sim: Sim, goal: jax.Array) -> State:
        finger, velocity, ball = (
            self.physics.sensor(sim, name)[:2]
            for name in ("finger_position", "finger_velocity", "ball_position")
        )
        seen = jnp.concatenate([sim.qpos[:2], velocity, ball, ball - finger])
        return State(sim, Observation(seen, ball, goal))
