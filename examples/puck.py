"""A task of your own: steer a puck across a plane to a goal.

acdc check examples.puck:Puck
acdc train examples.puck:Puck --epochs 3 --push-force 5
"""

import jax
import jax.numpy as jnp
import mujoco

from acdc_envs import MujocoTask, Observation, State, TaskSpec, setting

MJCF = """
<mujoco>
  <option timestep="0.01"/>
  <worldbody>
    <light pos="0 0 2"/>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <body name="puck" pos="0 0 0.05">
      <joint name="x" type="slide" axis="1 0 0" damping="5"/>
      <joint name="y" type="slide" axis="0 1 0" damping="5"/>
      <geom name="puck" type="sphere" size="0.04" mass="0.2" rgba="1 0.5 0 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor joint="x"/>
    <motor joint="y"/>
  </actuator>
</mujoco>
"""


class Puck(MujocoTask):
    spec = TaskSpec(observation_size=4, goal_size=2, action_size=2, horizon=25)
    substeps = 4
    tolerance = 0.05

    push_force: float = setting(4.0, "newtons at a full action", above=0)

    def build_model(self) -> mujoco.MjModel:
        return mujoco.MjModel.from_xml_string(MJCF)

    def sample_context(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (2,), minval=-0.3, maxval=0.3)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        sim = self.physics.initial(qpos=jax.random.uniform(key, (2,), minval=-0.1, maxval=0.1))
        return State(sim, Observation(jnp.append(sim.qpos, sim.qvel), sim.qpos, context))

    def step(self, state: State, action: jax.Array) -> State:
        sim = self.physics.step(state.sim, ctrl=self.push_force * jnp.clip(action, -1, 1))
        goal = state.obs.desired_goal
        return State(sim, Observation(jnp.append(sim.qpos, sim.qvel), sim.qpos, goal))
