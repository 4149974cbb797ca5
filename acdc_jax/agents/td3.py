"""Twin delayed DDPG (Fujimoto et al. 2018)."""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.agents.base import Params
from acdc_jax.agents.ddpg import Ddpg
from acdc_jax.agents.off_policy import AgentState
from acdc_jax.core.component import inherits
from acdc_jax.core.data import Batch, Metrics, Progress
from acdc_jax.features.inputs import Inputs


class Td3(Ddpg):
    """DDPG with two critics, noise on the target's action, and an actor that moves less often."""

    ignores = frozenset({"target_period"})

    policy_delay: int = setting(2, "gradient steps between the actor's and targets'", at_least=1)
    target_noise: float = setting(0.2, "deviation of the noise on the target's action", at_least=0)
    target_noise_clip: float = setting(0.5, "largest size of that noise", at_least=0)

    def check(self) -> None:
        super().check()
        if inherits(self, Td3, "update") and not inherits(self, Td3, "loss"):
            raise UsageError(
                "TD3 steps its critics and its actor in turn, and never calls `loss`: override "
                "`critic_loss` or `actor_loss`"
            )

    def init_params(self, key: jax.Array) -> Params:
        actor_key, *critic_keys = jax.random.split(key, 3)
        return {
            "actor": self.init_actor(actor_key),
            "critic": [*map(self.init_critic, critic_keys)],
        }

    def update(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, Metrics]:
        """Step the critics, and every `policy_delay` steps the actor and targets (Algorithm 1)."""
        fitted, of_critic = self.minimize(
            state, lambda params: self.critic_loss(params, state, batch, key), ["critic"]
        )
        is_due = (progress.updates + 1) % self.policy_delay == 0
        stepped, of_actor = self.minimize(
            fitted, lambda params: self.actor_loss(params, fitted, batch), ["actor"], is_due
        )
        return self.update_targets(stepped, progress, self.policy_delay), of_critic | of_actor

    def critic_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the sum of both critics' mean squared errors on `batch`, and its metrics.

        Both fit the smaller target value of a smoothed action (Eq. 10 and 14 of the TD3 paper).
        """
        next_inputs = self.inputs(state, batch.bootstrap_obs)
        noise = self.target_noise * jax.random.normal(key, batch.action.shape)
        noise = jnp.clip(noise, -self.target_noise_clip, self.target_noise_clip)
        next_action = jnp.clip(
            self.actor_action(state.targets["actor"], next_inputs) + noise, -1, 1
        )
        next_q = self.q_values(state.targets["critic"], next_inputs, next_action).min(axis=0)
        q = self.q_values(params["critic"], self.inputs(state, batch.obs), batch.action)
        errors = q - self.critic_target(batch, next_q)
        loss, told = batch.weighted_mean(jnp.square(errors), errors)
        return loss, {"critic_loss": loss, "mean_q": jnp.mean(q)} | told

    def q_value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Estimate Q by the first critic alone, which is the one that the actor ascends."""
        return super().q_value(critic[0], inputs, action)
