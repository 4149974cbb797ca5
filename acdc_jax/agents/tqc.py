"""Truncated quantile critics (Kuznetsov et al. 2020)."""

from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.agents.base import Params
from acdc_jax.agents.off_policy import AgentState
from acdc_jax.agents.sac import Sac
from acdc_jax.core.data import Batch, Metrics
from acdc_jax.features.inputs import Inputs


def quantile_huber_loss(quantiles: jax.Array, targets: jax.Array) -> jax.Array:
    """Return the mean loss of `quantiles` [critics, M] against `targets`, for one transition."""
    chex.assert_rank([quantiles, targets], [2, 1])
    levels = (jnp.arange(quantiles.shape[1]) + 0.5) / quantiles.shape[1]
    errors = targets - quantiles[..., None]
    return jnp.mean(jnp.abs(levels[:, None] - (errors < 0)) * optax.huber_loss(errors))


class Tqc(Sac):
    """SAC whose critics predict quantiles of the return, and drop the highest from the target."""

    quantile_critics: int = setting(5, "N, the critics", at_least=1, at_most=100)
    quantiles: int = setting(25, "M, the quantiles that each critic predicts", at_least=1)
    dropped_quantiles: int = setting(2, "d, highest targets dropped for each critic", at_least=0)

    def check(self) -> None:
        super().check()
        if self.dropped_quantiles >= self.quantiles:
            raise UsageError(f"dropped_quantiles must be below quantiles, {self.quantiles}")

    def init_params(self, key: jax.Array) -> Params:
        actor_key, *keys = jax.random.split(key, 1 + self.quantile_critics)
        return {
            "actor": self.init_actor(actor_key),
            "critic": [self.init_critic(critic_key, self.quantiles) for critic_key in keys],
            "alpha": jnp.log(self.alpha_initial),
        }

    def critic_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Fit every quantile to the soft targets of the lowest of the pooled target quantiles."""
        next_inputs = self.inputs(state, batch.bootstrap_obs)
        next_action, log_prob = self.sample(state.params["actor"], next_inputs, key)
        pooled = jax.lax.collapse(
            self._quantiles(state.targets["critic"], next_inputs, next_action), 1
        )
        count = self.quantile_critics * (self.quantiles - self.dropped_quantiles)
        kept = -jax.lax.top_k(-pooled, count)[0]
        targets = self.critic_target(batch, kept.T - jnp.exp(state.params["alpha"]) * log_prob).T
        quantiles = self._quantiles(params["critic"], self.inputs(state, batch.obs), batch.action)
        errors = quantiles.mean(axis=(1, 2)) - targets.mean(axis=1)
        loss, told = batch.weighted_mean(jax.vmap(quantile_huber_loss)(quantiles, targets), errors)
        return loss, {"critic_loss": loss, "mean_q": jnp.mean(quantiles)} | told

    def q_value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Estimate Q as the mean of all the critics' quantiles, with none dropped."""
        return self._quantiles(critic, inputs, action).mean(axis=(-2, -1))

    def working_bytes(self, batch_size: int) -> int:
        return 2 * 4 * batch_size * (self.quantile_critics * self.quantiles) ** 2

    def _quantiles(self, critics: list[Params], inputs: Inputs, action: jax.Array) -> jax.Array:
        each = [self.critic_outputs(critic, inputs, action, self.quantiles) for critic in critics]
        return jnp.stack(each, axis=-2)
