"""Soft actor-critic (Haarnoja et al. 2018), with twin critics and a learned temperature."""

import contextlib
import functools
import importlib
import io
from typing import Any, ClassVar

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.agents.base import Params
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
from acdc_jax.core.data import Batch, Metrics, Progress
from acdc_jax.features.inputs import Inputs


class Sac(OffPolicyAgent):
    """A tanh-normal actor that maximises Q plus its entropy, weighted by a learned α."""

    target_parts: ClassVar[tuple[str, ...]] = ("critic",)
    outputs_per_action = 2  # The means, and then the scales.

    alpha_initial: float = setting(1.0, "the entropy temperature α at the start", above=0)
    alpha_lr: float = setting(3e-4, "Adam step size of log α", at_least=0)
    entropy_per_action: float = setting(-1.0, "target entropy for each action dimension")
    random_episodes: int = setting(5000, "episodes of uniform actions at the start", at_least=0)

    def init_params(self, key: jax.Array) -> Params:
        actor_key, *critic_keys = jax.random.split(key, 3)
        return {
            "actor": self.init_actor(actor_key),
            "critic": [*map(self.init_critic, critic_keys)],
            "alpha": jnp.log(self.alpha_initial),
        }

    def explore(
        self, state: AgentState, obs: Observation, progress: Progress, key: jax.Array
    ) -> jax.Array:
        action, _ = self.sample(state.actor, self.inputs(state, obs), key)
        if not self.task.has_goals:  # There the loop has a random start, counted in steps.
            return action
        uniform = jax.random.uniform(key, action.shape, minval=-1)
        return jnp.where(progress.episodes < self.random_episodes, uniform, action)

    def update(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, Metrics]:
        """Step the critics, the actor and α together, each at the others' weights from before."""
        stepped, metrics = self.minimize(state, lambda params: self.loss(params, state, batch, key))
        return self.update_targets(stepped, progress), metrics

    def loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the sum of `critic_loss` and `actor_loss`, and their metrics."""
        critic_key, actor_key = jax.random.split(key)
        critic_loss, of_critic = self.critic_loss(params, state, batch, critic_key)
        actor_loss, of_actor = self.actor_loss(params, state, batch, actor_key)
        return critic_loss + actor_loss, of_critic | of_actor

    def critic_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return both critics' squared errors against the soft target, and their metrics."""
        next_inputs = self.inputs(state, batch.bootstrap_obs)
        next_action, log_prob = self.sample(state.params["actor"], next_inputs, key)
        next_q = self.q_value(state.targets["critic"], next_inputs, next_action)
        target = self.critic_target(batch, next_q - jnp.exp(state.params["alpha"]) * log_prob)
        q = self.q_values(params["critic"], self.inputs(state, batch.obs), batch.action)
        loss, told = batch.weighted_mean(jnp.square(q - target), q - target)
        return loss, {"critic_loss": loss, "mean_q": jnp.mean(q)} | told

    def actor_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the sum of the actor's loss and that of log α, and their metrics."""
        inputs, alpha = self.inputs(state, batch.obs), jnp.exp(state.params["alpha"])
        action, log_prob = self.sample(params["actor"], inputs, key)
        loss = jnp.mean(alpha * log_prob - self.q_value(state.params["critic"], inputs, action))
        entropy = jax.lax.stop_gradient(-jnp.mean(log_prob))
        target_entropy = self.entropy_per_action * self.task.spec.action_size
        alpha_loss = params["alpha"] * (entropy - target_entropy)
        return loss + alpha_loss, {"actor_loss": loss, "alpha": alpha, "entropy": entropy}

    def q_value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Estimate Q as the smaller of the two critics' values."""
        return self.q_values(critic, inputs, action).min(0)

    def sample(self, actor: Params, inputs: Inputs, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Draw an action from the actor with the weights `actor`, and give its log density too."""
        distribution = _distributions().NormalTanhDistribution(self.task.spec.action_size)
        outputs = self.actor_outputs(actor, inputs)
        unsquashed = distribution.sample_no_postprocessing(outputs, key)
        return jnp.tanh(unsquashed), distribution.log_prob(outputs, unsquashed)


@functools.cache
def _distributions() -> Any:
    """Brax is imported on first use, since it loads MJX and Warp, which takes seconds."""
    # That use may be in a trace. MJX prints if Warp is absent.
    with jax.core.eval_context(), contextlib.redirect_stdout(io.StringIO()):
        return importlib.import_module("brax.training.distribution")
