"""A task in plain JAX, which teachers can use too: steer a drifting boat to a goal.

acdc check examples.boat:Boat
acdc train examples.boat:Boat --preset smoke --epochs 1 --drift 0.05
"""

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs import ContextSpace, Observation, State, Task, TaskSpec, setting


class Boat(Task):
    spec = TaskSpec(observation_size=2, goal_size=2, action_size=2, horizon=15)
    tolerance = 0.15
    # A context is the goal, and it is mastered if the boat is there for 5 of the 15 steps.
    context_space = ContextSpace(low=-np.ones(2), high=np.ones(2), solved_return=-10.0)

    drift: float = setting(0.02, "how far the current carries the boat in a step", at_least=0)

    def sample_context(self, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (2,), minval=-1, maxval=1)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        position = 0.1 * jax.random.normal(key, (2,))
        return State(position, Observation(position, position, context))

    def step(self, state: State, action: jax.Array) -> State:
        position = state.sim + 0.3 * action + jnp.array([self.drift, 0.0])
        return State(position, Observation(position, position, state.obs.desired_goal))
