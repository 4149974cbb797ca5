"""DDPG (Lillicrap et al. 2015), in the form used with hindsight replay."""

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.agents.base import Params
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
from acdc_jax.data import Batch, Metrics, Progress


class Ddpg(OffPolicyAgent):
    action_penalty: float = setting(
        1.0, "weight of the mean squared action in the actor's loss", at_least=0
    )
    action_noise: float = setting(0.2, "standard deviation of exploration noise", at_least=0)
    random_action_rate: float = setting(
        0.3, "chance that an exploring step takes a uniform action", at_least=0, at_most=1
    )

    def init_params(self, inputs: jax.Array, key: jax.Array) -> tuple[Params, Params]:
        actor_key, critic_key = jax.random.split(key)
        params = {
            "actor": self.network(self.task.spec.action_size).init(actor_key, inputs),
            "critic": self.init_critic(inputs, critic_key),
        }
        return params, params

    def act(
        self,
        state: AgentState,
        obs: Observation,
        explore: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> jax.Array:
        noise_key, uniform_key, choice_key = jax.random.split(key, 3)
        action = self._action(state.actor, self.inputs(state, obs))
        noise = self.action_noise * jax.random.normal(noise_key, action.shape)
        noisy = jnp.clip(action + noise, -1, 1)
        uniform = jax.random.uniform(uniform_key, action.shape, minval=-1)
        is_random = jax.random.bernoulli(choice_key, self.random_action_rate)
        return jnp.where(explore, jnp.where(is_random, uniform, noisy), action)

    def loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        inputs, next_inputs = self.inputs(state, batch.obs), self.inputs(state, batch.bootstrap_obs)
        next_action = self._action(state.targets["actor"], next_inputs)
        next_q = self.q_value(state.targets["critic"], next_inputs, next_action)
        q = self.q_value(params["critic"], inputs, batch.action)
        critic_loss = jnp.mean(jnp.square(q - self.critic_target(batch, next_q)))

        action = self._action(params["actor"], inputs)
        value = self.q_value(state.params["critic"], inputs, action)
        actor_loss = self.action_penalty * jnp.mean(jnp.square(action)) - jnp.mean(value)
        metrics = {"critic_loss": critic_loss, "actor_loss": actor_loss, "mean_q": jnp.mean(q)}
        return critic_loss + actor_loss, metrics

    def _action(self, actor: Params, inputs: jax.Array) -> jax.Array:
        return jnp.tanh(jnp.asarray(self.network(self.task.spec.action_size).apply(actor, inputs)))
