"""DDPG (Lillicrap et al. 2015), in the form used with hindsight replay."""

from collections.abc import Callable, Iterable
from typing import Any

import chex
import jax
import jax.numpy as jnp
import optax

from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.agents.base import Params
from acdc_jax.agents.lookahead import Lookahead
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent, needs_q_network
from acdc_jax.core.component import inherits
from acdc_jax.core.data import Batch, Metrics, Progress
from acdc_jax.core.statistics import RunningStatistics
from acdc_jax.networks import LookaheadCritic


class Ddpg(OffPolicyAgent):
    """A deterministic actor that ascends one critic, and explores by noise and random actions.

    The critic is a Q network or the lookahead, as `--critic` chooses. `loss` serves both.
    """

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
    cloning_weight: float = setting(
        1.0, "weight of fitting the stored actions offline", needs="offline_epochs", at_least=0
    )

    def init_params(self, key: jax.Array) -> Params:
        actor_key, critic_key = jax.random.split(key)
        return {"actor": self.init_actor(actor_key), "critic": self.init_critic(critic_key)}

    def init(self, key: jax.Array) -> AgentState:
        if not self.lookahead:
            return super().init(key)
        *model_keys, key = jax.random.split(key, 3)
        state, model = super().init(key), self.lookahead.init_model(*model_keys)
        if "model" in state.params:
            raise needs_q_network(self, "has a part of its own called `model`")
        if inherits(self, Ddpg, "target_parts"):  # The lookahead reads no target actor.
            del state.targets["actor"]
        return state._replace(
            params=state.params | {"model": model},
            optimizer=state.optimizer | {"model": self._adam("model").init(model)},
            changes=RunningStatistics.empty(self.lookahead.change_size),
        )

    def observe(self, state: AgentState, batch: Batch) -> AgentState:
        if self.lookahead:
            state = state._replace(changes=self.lookahead.observe(state.changes, batch))
        return super().observe(state, batch)

    def value(self, state: AgentState, obs: Observation) -> jax.Array:
        if self.lookahead:
            return self.lookahead.state_value(state.params["critic"], self.inputs(state, obs))
        return super().value(state, obs)

    def action_value(self, state: AgentState, obs: Observation, action: jax.Array) -> jax.Array:
        if self.lookahead:
            return self.lookahead.action_value(state, obs, action)
        return super().action_value(state, obs, action)

    def explore(
        self, state: AgentState, obs: Observation, progress: Progress, key: jax.Array
    ) -> jax.Array:
        noise_key, uniform_key, choice_key = jax.random.split(key, 3)
        action, left = self.action(state, obs), self._annealed(self.final_noise_share, progress)
        noise = left * self.action_noise * jax.random.normal(noise_key, action.shape)
        uniform = jax.random.uniform(uniform_key, action.shape, minval=-1)
        is_random = jax.random.bernoulli(choice_key, left * self.random_action_rate)
        return jnp.where(is_random, uniform, jnp.clip(action + noise, -1, 1))

    def update(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, Metrics]:
        """Step every part together on `loss`, each at the others' weights from before."""
        stepped, metrics = self.minimize(state, lambda params: self.loss(params, state, batch, key))
        return self.update_targets(stepped, progress), metrics

    def loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the sum of `critic_loss` and `actor_loss`, and their metrics.

        Gradients flow through `params`. To hold a part still in a term, read it from `state`.
        """
        if self.lookahead and inherits(self, Ddpg, "critic_loss", "actor_loss"):
            # The same two losses, but the step that both imagine is traced only once.
            critic, actor = self.lookahead.losses(params, state, batch, self.action_penalty)
            actor = self._with_cloning(*actor, params, state, batch)
        else:
            critic = self.critic_loss(params, state, batch, key)
            actor = self.actor_loss(params, state, batch)
        return critic[0] + actor[0], critic[1] | actor[1]

    def critic_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Return the critic's error on `batch`, with that of any model, and its metrics."""
        if self.lookahead:
            return self.lookahead.losses(params, state, batch, self.action_penalty)[0]
        next_inputs = self.inputs(state, batch.bootstrap_obs)
        next_action = self.actor_action(state.targets["actor"], next_inputs)
        next_q = self.q_value(state.targets["critic"], next_inputs, next_action)
        q = self.q_value(params["critic"], self.inputs(state, batch.obs), batch.action)
        errors = q - self.critic_target(batch, next_q)
        loss, told = batch.weighted_mean(jnp.square(errors), errors)
        return loss, {"critic_loss": loss, "mean_q": jnp.mean(q)} | told

    def actor_loss(
        self, params: Params, state: AgentState, batch: Batch
    ) -> tuple[jax.Array, Metrics]:
        """Return the action penalty less the mean Q of `params["actor"]`, and its metrics.

        Offline, the loss also has `cloning_weight` times the mean of `cloning_losses`.
        """
        if self.lookahead:
            own = self.lookahead.losses(params, state, batch, self.action_penalty)[1]
            return self._with_cloning(*own, params, state, batch)
        inputs = self.inputs(state, batch.obs)
        action = self.actor_action(params["actor"], inputs)
        value = self.q_value(state.params["critic"], inputs, action)
        loss = self.action_penalty * jnp.mean(jnp.square(action)) - jnp.mean(value)
        return self._with_cloning(loss, {"actor_loss": loss}, params, state, batch)

    def cloning_losses(self, params: Params, state: AgentState, batch: Batch) -> jax.Array:
        """Return half the squared distance from the actor's action to each stored one.

        But for a constant, that is minus the log-likelihood under a normal policy of deviation 1.
        """
        action = self.actor_action(params["actor"], self.inputs(state, batch.obs))
        chex.assert_equal_shape([action, batch.action])
        return jnp.square(action - batch.action).sum(axis=-1) / 2

    def minimize(
        self,
        state: AgentState,
        loss: Callable[[Params], tuple[jax.Array, Metrics]],
        parts: Iterable[str] | None = None,
        when: Any = True,
    ) -> tuple[AgentState, Metrics]:
        """Take one Adam step on `loss`. The lookahead's model moves whenever the critic does."""
        named = list(parts or ())
        model = ["model"] if self.lookahead and "critic" in named else []
        return super().minimize(state, loss, named + model, when)

    @property
    def lookahead(self) -> Lookahead | None:
        """The lookahead critic's model and value, or None if the critic is a Q network."""
        if isinstance(self.critic_network, LookaheadCritic):
            return Lookahead(self, self.critic_network, self.task)
        return None

    @property
    def _can_look_ahead(self) -> bool:
        return inherits(self, Ddpg, "q_value", "q_values", "critic_outputs")

    def _with_cloning(
        self, loss: jax.Array, metrics: Metrics, params: Params, state: AgentState, batch: Batch
    ) -> tuple[jax.Array, Metrics]:
        if not self.is_offline:
            return loss, metrics
        loss += self.cloning_weight * self.cloning_losses(params, state, batch).mean()
        return loss, metrics | {"actor_loss": loss}

    def _adam(self, part: str) -> optax.GradientTransformation:
        return super()._adam("critic" if self.lookahead and part == "model" else part)

    def _scheduled(self, progress: Progress) -> dict[str, Any]:
        penalty = self._annealed(self.final_penalty_share, progress) * self.action_penalty
        now = super()._scheduled(progress) | {"action_penalty": penalty}
        if isinstance(critic := self.critic_network, LookaheadCritic):
            now["critic_network"] = critic.after(progress.updates)
        return now
