"""Goal-conditioned implicit Q-learning (Kostrikov et al. 2022), with the losses of OGBench."""

from typing import Any

import chex
import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_jax.agents.base import Params
from acdc_jax.agents.ddpg import Ddpg
from acdc_jax.agents.off_policy import AgentState
from acdc_jax.core.data import Batch, Metrics
from acdc_jax.features.inputs import Inputs


def expectile_loss(gaps: jax.Array, expectile: float) -> jax.Array:
    """Return the squared `gaps`, with the weight `expectile` above zero and the rest below."""
    chex.assert_rank(gaps, 1)
    return jnp.where(gaps > 0, expectile, 1 - expectile) * jnp.square(gaps)


class Gciql(Ddpg):
    """Critics that judge stored actions alone, and an actor that ascends them near those actions.

    `params["critic"]` holds two Q networks and then V, which is a critic whose action is zero.
    """

    target_parts = ("critic",)
    clones = reads_future = True
    ignores = frozenset({"action_penalty", "final_penalty_share", "return_steps"})

    cloning_weight: float = setting(1.0, "weight of fitting the stored actions", at_least=0)
    expectile: float = setting(0.9, "τ, the expectile of Q that V fits", above=0, below=1)
    current_goal_share: float = setting(
        0.2, "share of the critics' goals that are the current state's", at_least=0
    )
    random_goal_share: float = setting(0.3, "share that are any stored state's", at_least=0)

    def check(self) -> None:
        super().check()
        if self.current_goal_share + self.random_goal_share > 1:
            raise UsageError("current_goal_share and random_goal_share must sum to at most 1")

    def init_params(self, key: jax.Array) -> Params:
        actor_key, *keys = jax.random.split(key, 4)
        return {"actor": self.init_actor(actor_key), "critic": [*map(self.init_critic, keys)]}

    def critic_loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """Fit V to an expectile of the smaller target Q, and each Q to r + γV(s′)."""
        batch = self.with_mixed_goals(batch, key)
        inputs, later = self.inputs(state, batch.obs), self.inputs(state, batch.next_obs)
        gaps = self.q_value(state.targets["critic"], inputs, batch.action)
        gaps -= self._state_value(params["critic"], inputs)
        value_loss, _ = batch.weighted_mean(expectile_loss(gaps, self.expectile), gaps)
        q = self.q_values(params["critic"][:2], inputs, batch.action)
        errors = q - self.critic_target(batch, self._state_value(state.params["critic"], later))
        loss, told = batch.weighted_mean(jnp.square(errors), errors)
        metrics = {"critic_loss": loss, "value_loss": value_loss, "mean_q": q.mean()}
        return loss + value_loss, metrics | told

    def actor_loss(
        self, params: Params, state: AgentState, batch: Batch
    ) -> tuple[jax.Array, Metrics]:
        """Return the weighted cloning loss, less the mean Q in units of its own mean size."""
        inputs = self.inputs(state, batch.obs)
        q = self.q_value(state.params["critic"], inputs, self.actor_action(params["actor"], inputs))
        cloning = self.cloning_losses(params, state, batch).mean()
        size = jax.lax.stop_gradient(jnp.abs(q).mean() + 1e-6)
        loss = self.cloning_weight * cloning - q.mean() / size
        return loss, {"actor_loss": loss, "cloning_loss": cloning}

    def with_mixed_goals(self, batch: Batch, key: jax.Array) -> Batch:
        """Return `batch` with goals that were achieved now, a geometric time later, or anywhere."""
        choice_key, order_key, time_key = jax.random.split(key, 3)
        achieved, old = batch.obs.achieved_goal, batch.obs.desired_goal
        ahead = jax.random.geometric(time_key, 1 - self.discount, (len(old),))
        future = jnp.expand_dims(old, 1) if batch.future is None else batch.future
        later = future[jnp.arange(len(old)), ahead.clip(1, future.shape[1]) - 1]
        anywhere = jax.random.choice(order_key, achieved, (len(old),))
        draws = jax.random.uniform(choice_key, (len(old), 1))
        goals = jnp.where(draws > 1 - self.random_goal_share, anywhere, later)
        if self.features.has_waypoints:
            goals = self.task.waypoint_towards(achieved, goals)
        goals = jnp.where(draws < self.current_goal_share, achieved, goals)
        now, before = (
            self.task.replay_reward(batch.next_obs.achieved_goal, g) for g in (goals, old)
        )
        return batch._replace(
            obs=batch.obs._replace(desired_goal=goals),
            next_obs=batch.next_obs._replace(desired_goal=goals),
            reward=batch.reward + now - before,
            lingering=None if batch.lingering is None else batch.lingering + now - before,
        )

    def q_value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Estimate Q as the smaller of the two Q networks' values."""
        return self.q_values(critic[:2], inputs, action).min(axis=0)

    def _state_value(self, critic: Any, inputs: Inputs) -> jax.Array:
        no_action = jnp.zeros((len(inputs.state), self.task.spec.action_size))
        return self.critic_outputs(critic[2], inputs, no_action)[:, 0]
