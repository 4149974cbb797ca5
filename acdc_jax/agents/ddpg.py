"""DDPG (Lillicrap et al. 2015), in the form used with hindsight replay."""

import jax
import jax.numpy as jnp

from acdc_envs.settings import PresetValues, setting
from acdc_envs.task import Observation, Task
from acdc_jax.agents.base import Params
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
from acdc_jax.core.data import Batch, Metrics, Progress


class Ddpg(OffPolicyAgent):
    """A deterministic actor that ascends one critic, and explores by noise and random actions."""

    action_penalty: float = setting(
        1.0, "weight of the mean squared action in the actor's loss", at_least=0
    )
    action_noise: float = setting(0.2, "standard deviation of exploration noise", at_least=0)
    random_action_rate: float = setting(
        0.3, "chance that an exploring step takes a uniform action", at_least=0, at_most=1
    )
    final_noise_share: float = setting(
        0.5, "share of that noise and that chance left after annealing", at_least=0, at_most=1
    )
    final_penalty_share: float = setting(
        1.0, "share of action_penalty that is left after annealing", at_least=0, at_most=1
    )

    @classmethod
    def preset_values(cls, task: Task) -> PresetValues:
        return {"fast": {"action_penalty": 0.5}} if task.has_goals else {}

    def init_params(self, key: jax.Array) -> Params:
        actor_key, critic_key = jax.random.split(key)
        return {"actor": self.init_actor(actor_key), "critic": self.init_critic(critic_key)}

    def explore(
        self, state: AgentState, obs: Observation, progress: Progress, key: jax.Array
    ) -> jax.Array:
        noise_key, uniform_key, choice_key = jax.random.split(key, 3)
        action, left = self.action(state, obs), self.annealed(self.final_noise_share, progress)
        noise = left * self.action_noise * jax.random.normal(noise_key, action.shape)
        uniform = jax.random.uniform(uniform_key, action.shape, minval=-1)
        is_random = jax.random.bernoulli(choice_key, left * self.random_action_rate)
        return jnp.where(is_random, uniform, jnp.clip(action + noise, -1, 1))

    def update(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, Metrics]:
        """Step the critic and the actor together, each at the other's weights from before."""

        def loss(params: Params) -> tuple[jax.Array, Metrics]:
            critic_loss, of_critic = self.critic_loss(params, state, batch, key)
            actor_loss, of_actor = self.actor_loss(params, state, batch)
            return critic_loss + actor_loss, of_critic | of_actor

        stepped, metrics = self.minimize(state, loss)
        return self.update_targets(stepped, progress), metrics

    def critic_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the mean squared error of `params["critic"]` on `batch`, and its metrics."""
        next_inputs = self.inputs(state, batch.bootstrap_obs)
        next_action = self.actor_action(state.targets["actor"], next_inputs)
        next_q = self.q_value(state.targets["critic"], next_inputs, next_action)
        q = self.q_value(params["critic"], self.inputs(state, batch.obs), batch.action)
        loss = jnp.mean(jnp.square(q - self.critic_target(batch, next_q)))
        return loss, {"critic_loss": loss, "mean_q": jnp.mean(q)}

    def actor_loss(
        self, params: Params, state: AgentState, batch: Batch
    ) -> tuple[jax.Array, Metrics]:
        """Return the action penalty less the mean Q of `params["actor"]`, and its metrics."""
        inputs = self.inputs(state, batch.obs)
        action = self.actor_action(params["actor"], inputs)
        value = self.q_value(state.params["critic"], inputs, action)
        loss = self.action_penalty * jnp.mean(jnp.square(action)) - jnp.mean(value)
        return loss, {"actor_loss": loss}

    @property
    def _final_shares(self) -> dict[str, float]:
        return super()._final_shares | {"action_penalty": self.final_penalty_share}
