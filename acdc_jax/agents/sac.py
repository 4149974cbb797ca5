"""Soft actor-critic (Haarnoja et al. 2018), with twin critics and a learned temperature."""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_envs.task import Observation, Task
from acdc_jax.agents.base import Params
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent, from_brax
from acdc_jax.data import Batch, Metrics, Progress


class Sac(OffPolicyAgent):
    alpha_initial: float = setting(1.0, "the entropy temperature α at the start", above=0)
    alpha_lr: float = setting(3e-4, "Adam step size of log α", at_least=0)
    entropy_per_action: float = setting(-1.0, "target entropy for each action dimension")
    random_episodes: int = setting(5000, "episodes of uniform actions at the start", at_least=0)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return {"actor_lr": 3e-4, "critic_lr": 3e-4, "target_rate": 0.005, "target_period": 1}

    def init_params(self, inputs: jax.Array, key: jax.Array) -> tuple[Params, Params]:
        actor_key, *critic_keys = jax.random.split(key, 3)
        critics = [self.init_critic(inputs, critic_key) for critic_key in critic_keys]
        actor = self.network(self._distribution.param_size).init(actor_key, inputs)
        params = {"actor": actor, "critic": critics, "alpha": jnp.log(self.alpha_initial)}
        return params, {"critic": critics}

    def act(
        self,
        state: AgentState,
        obs: Observation,
        explore: jax.Array,
        progress: Progress,
        key: jax.Array,
    ) -> jax.Array:
        outputs = self._outputs(state.actor, self.inputs(state, obs))
        exploring = jnp.where(
            progress.episodes < self.random_episodes,
            jax.random.uniform(key, (self.task.spec.action_size,), minval=-1),
            self._distribution.sample(outputs, key),
        )
        return jnp.where(explore, exploring, self._distribution.mode(outputs))

    def loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        next_key, action_key = jax.random.split(key)
        inputs, next_inputs = self.inputs(state, batch.obs), self.inputs(state, batch.bootstrap_obs)
        alpha = jnp.exp(state.params["alpha"])

        next_action, next_log_prob = self._sample(state.params["actor"], next_inputs, next_key)
        next_q = self.q_estimate(state.targets["critic"], next_inputs, next_action)
        target = self.critic_target(batch, next_q - alpha * next_log_prob)
        q = self._twin_q(params["critic"], inputs, batch.action)
        critic_loss = jnp.mean(jnp.square(q - target), axis=1).sum()

        action, log_prob = self._sample(params["actor"], inputs, action_key)
        value = self.q_estimate(state.params["critic"], inputs, action)
        actor_loss = jnp.mean(alpha * log_prob - value)

        entropy = jax.lax.stop_gradient(-jnp.mean(log_prob))
        target_entropy = self.entropy_per_action * self.task.spec.action_size
        alpha_loss = params["alpha"] * (entropy - target_entropy)
        return critic_loss + actor_loss + alpha_loss, {
            "critic_loss": critic_loss,
            "actor_loss": actor_loss,
            "mean_q": jnp.mean(q),
            "alpha": alpha,
            "entropy": entropy,
        }

    def q_estimate(self, critic: Any, inputs: jax.Array, action: jax.Array) -> jax.Array:
        return self._twin_q(critic, inputs, action).min(0)

    @property
    def _distribution(self) -> Any:
        return from_brax("distribution").NormalTanhDistribution(self.task.spec.action_size)

    def _outputs(self, actor: Params, inputs: jax.Array) -> Any:
        return self.network(self._distribution.param_size).apply(actor, inputs)

    def _sample(
        self, actor: Params, inputs: jax.Array, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        outputs = self._outputs(actor, inputs)
        unsquashed = self._distribution.sample_no_postprocessing(outputs, key)
        return jnp.tanh(unsquashed), self._distribution.log_prob(outputs, unsquashed)

    def _twin_q(self, critics: list[Params], inputs: jax.Array, action: jax.Array) -> jax.Array:
        return jnp.stack([self.q_value(critic, inputs, action) for critic in critics])
