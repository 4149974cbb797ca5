"""Contrastive reinforcement learning (Eysenbach et al. 2022), with the losses of JaxGCRL."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.agents.base import Params
from acdc_jax.agents.off_policy import AgentState
from acdc_jax.agents.sac import Sac
from acdc_jax.core.data import Batch, Metrics
from acdc_jax.features.inputs import Inputs
from acdc_jax.networks.base import as_module


def energy(pairs: jax.Array, goals: jax.Array) -> jax.Array:
    """Return minus the distance between embeddings of state-action pairs and of goals."""
    chex.assert_equal_shape_suffix([pairs, goals], 1)
    return -jnp.sqrt(jnp.square(pairs - goals).sum(axis=-1) + 1e-6)


def info_nce_loss(logits: jax.Array, penalty: float) -> jax.Array:
    """Return the loss of telling each row's own goal, on the diagonal, from the other goals."""
    chex.assert_shape(logits, (len(logits), len(logits)))
    normalizers = jax.nn.logsumexp(logits, axis=1)
    return jnp.mean(normalizers - jnp.diag(logits)) + penalty * jnp.mean(jnp.square(normalizers))


class Crl(Sac):
    """SAC's actor, on a critic that learns which goals follow an action. It uses no reward."""

    target_parts = ()
    estimates_returns = False
    required_replay = "discounted"
    # The goal's encoder must not see the state, and the settings of the second set would show it.
    plain_inputs = True
    ignores = frozenset(
        {"discount", "return_steps", "target_rate", "target_period"}
        | {"goal_difference", "mirror", "critic_hints", "distance_hints"}
    )

    embedding_size: int = setting(64, "outputs of each of CRL's two encoders", at_least=1)
    logsumexp_penalty: float = setting(0.1, "weight of the squared log-normaliser", at_least=0)

    def check(self) -> None:
        super().check()
        if not self.critic_network.can_encode:
            raise UsageError(
                f"crl makes its two encoders from the critic, and {self.critic} is no encoder. "
                "Set `can_encode = True` on a critic that works with empty vectors"
            )

    def init_params(self, key: jax.Array) -> Params:
        actor_key, *keys = jax.random.split(key, 3)
        encoder = as_module(self.critic_network, self.layers)
        blanks = self._encoder_inputs(self.features.blank, jnp.zeros(self.task.spec.action_size))
        return {
            "actor": self.init_actor(actor_key),
            "critic": [encoder.init(key, *blank) for key, blank in zip(keys, blanks, strict=True)],
            "alpha": jnp.log(self.alpha_initial),
        }

    def critic_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Score each transition against every goal of the batch, and favour its own."""
        pairs, goals = self._embed(params["critic"], self.inputs(state, batch.obs), batch.action)
        logits = energy(pairs[:, None], goals)
        loss = info_nce_loss(logits, self.logsumexp_penalty)
        accuracy = jnp.mean(logits.argmax(axis=1) == jnp.arange(len(logits)))
        return loss, {"critic_loss": loss, "contrastive_accuracy": accuracy}

    def q_value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Return the critic's score, which is a log-probability of the goal and not a return."""
        return energy(*self._embed(critic, inputs, action))

    def value(self, state: AgentState, obs: Observation) -> jax.Array:
        """Raise `UsageError`, since this agent estimates no returns."""
        raise UsageError("crl estimates no returns, and this teacher needs them")

    def working_bytes(self, batch_size: int) -> int:
        return 4 * batch_size**2 * (self.embedding_size + 4)

    def _embed(self, encoders: list[Params], inputs: Inputs, action: jax.Array) -> list[Any]:
        encoder, seen = (
            as_module(self.critic_network, self.layers),
            self._encoder_inputs(inputs, action),
        )
        return [encoder.apply(own, *part) for own, part in zip(encoders, seen, strict=True)]

    def _encoder_inputs(self, inputs: Inputs, action: jax.Array) -> list[tuple]:
        """Each encoder is a critic that gets empty vectors for what it must not see."""
        state, nothing, size = inputs.for_critic[0], action[..., :0], self.embedding_size
        return [(state, nothing, action, size), (nothing, inputs.goal, nothing, size)]
