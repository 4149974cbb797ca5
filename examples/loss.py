"""A loss of your own, added to the default learner: the actions should change little in a step.

acdc check examples.loss:SmoothDdpg
acdc train fetch_push --agent examples.loss:SmoothDdpg --smoothness 0.2
"""

import jax
import jax.numpy as jnp

from acdc_envs import setting
from acdc_jax import AgentState, Batch, Ddpg


class SmoothDdpg(Ddpg):
    """DDPG whose actor also pays for the difference between two actions in a row."""

    smoothness: float = setting(0.1, "weight of the squared change in the action", at_least=0)

    def loss(self, params: dict, state: AgentState, batch: Batch, key: jax.Array) -> tuple:
        total, metrics = super().loss(params, state, batch, key)
        now = self.actor_action(params["actor"], self.inputs(state, batch.obs))
        later = self.actor_action(params["actor"], self.inputs(state, batch.next_obs))
        change = jnp.mean(jnp.square(later - now))
        return total + self.smoothness * change, metrics | {"action_change": change}
