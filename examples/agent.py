"""An agent of your own: an actor-critic with a third network, which estimates a state's value.

acdc check examples.agent:MyAgent
acdc train fetch_push --agent examples.agent:MyAgent --actor-period 3
"""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs import Observation, setting
from acdc_jax import AgentState, Batch, OffPolicyAgent, Progress


class MyAgent(OffPolicyAgent):
    """Q bootstraps from a value network V, and V follows the Q of the actor's action."""

    target_parts = ("value",)

    value_lr: float = setting(1e-3, "Adam step size of the value network", above=0)
    actor_period: int = setting(2, "gradient steps between the actor's", at_least=1)
    action_noise: float = setting(0.5, "standard deviation of exploration noise", at_least=0)

    def init_params(self, key: jax.Array) -> dict[str, Any]:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        return {
            "actor": self.init_actor(actor_key),
            "critic": self.init_critic(critic_key),
            "value": self.init_critic(value_key),  # A critic that always gets a zero action.
        }

    def explore(
        self, state: AgentState, obs: Observation, progress: Progress, key: jax.Array
    ) -> jax.Array:
        action = self.action(state, obs)
        return action + self.action_noise * jax.random.normal(key, action.shape)

    def update(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, dict[str, jax.Array]]:
        inputs, later = self.inputs(state, batch.obs), self.inputs(state, batch.bootstrap_obs)
        no_action = jnp.zeros_like(batch.action)
        q_target = self.critic_target(batch, self.q_value(state.targets["value"], later, no_action))
        chosen = self.actor_action(state.params["actor"], inputs)
        v_target = self.q_value(state.params["critic"], inputs, chosen)

        def critics_loss(params: dict[str, Any]) -> tuple[jax.Array, dict[str, jax.Array]]:
            q_loss = jnp.mean(
                (self.q_value(params["critic"], inputs, batch.action) - q_target) ** 2
            )
            v_loss = jnp.mean((self.q_value(params["value"], inputs, no_action) - v_target) ** 2)
            return q_loss + v_loss, {"critic_loss": q_loss, "value_loss": v_loss}

        def actor_loss(params: dict[str, Any]) -> tuple[jax.Array, dict[str, jax.Array]]:
            action = self.actor_action(params["actor"], inputs)
            loss = 0.2 * jnp.mean(action**2) - self.q_value(params["critic"], inputs, action).mean()
            return loss, {"actor_loss": loss}

        state, of_critics = self.minimize(state, critics_loss, ["critic", "value"])
        is_due = progress.updates % self.actor_period == 0
        state, of_actor = self.minimize(state, actor_loss, ["actor"], when=is_due)
        return self.update_targets(state, progress), of_critics | of_actor
