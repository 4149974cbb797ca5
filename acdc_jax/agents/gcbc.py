"""Goal-conditioned behaviour cloning (Lynch et al. 2019). Online it is GCSL (Ghosh et al. 2021)."""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_jax.agents.base import Params
from acdc_jax.agents.ddpg import Ddpg
from acdc_jax.agents.off_policy import AgentState
from acdc_jax.core.data import Batch, Metrics
from acdc_jax.features.inputs import Inputs


class Gcbc(Ddpg):
    """An actor that fits the stored action, given a goal that followed it. It has no critic."""

    target_parts = ()
    estimates_returns = False
    vital_metrics = ("actor_loss",)
    clones = True
    ignores = frozenset(
        {"critic", "critic_lr", "critic_hints", "distance_hints", "discount", "return_steps"}
        | {"target_rate", "target_period", "action_penalty", "final_penalty_share"}
        | {"cloning_weight", "critic_parameters"}
    )

    def init_params(self, key: jax.Array) -> Params:
        return {"actor": self.init_actor(key)}

    def loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the mean `cloning_losses` of `batch`, and its metrics."""
        losses = self.cloning_losses(params, state, batch)
        loss, errors = batch.weighted_mean(losses, jnp.sqrt(2 * losses))
        return loss, {"actor_loss": loss} | errors

    def q_value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Raise `UsageError`, since this agent has no critic."""
        raise UsageError("gcbc estimates no returns")
