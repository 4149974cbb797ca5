"""The lookahead critic's losses: one step of stochastic value gradients (Heess et al. 2015).

A plain critic must learn what an action does from one number a sample. Here a model f(s, a) learns
that from the whole change in state, and for every goal at once. Then Q(s, g, a) = r + γV(ŝ, g),
where ŝ is the state that the model expects after the action. A binary reward has no gradient, so
the actor ascends a fitted one, R. On V alone it would settle beside the goal, and not in it.

A Gymnasium environment may pay more than its goals explain, and may end an episode by failure. Both
depend on the action, so there a further network fits their sum, E, which Q includes.
"""

import math
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import optax

from acdc_envs.task import Observation, Task
from acdc_jax.agents.base import Params
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent, return_range
from acdc_jax.core.data import Batch, Metrics, blank_observation
from acdc_jax.core.statistics import RunningStatistics
from acdc_jax.features.hints import way_to_object
from acdc_jax.features.inputs import Inputs
from acdc_jax.networks.base import as_module
from acdc_jax.networks.lookahead import LookaheadCritic

Loss = tuple[jax.Array, Metrics]

_SMALLEST_CHANGE = 1e-4
# In standard deviations. A collision can throw an object much further than any action explains.
_LARGEST_CHANGE = 6.0
# The share of the possible returns that one unit of the value's output spans.
_VALUE_SCALE = 0.2
# Of the mean slope. Much flatter slopes are mostly noise, and are not magnified further.
_FLATTEST = 0.1


class Lookahead(NamedTuple):
    """An agent's lookahead critic. The part `critic` is V, and the part `model` is f, R and E."""

    agent: OffPolicyAgent
    network: LookaheadCritic
    task: Task

    def init_model(self, change_key: jax.Array, reward_key: jax.Array) -> Params:
        """Return the first weights of f and R, and of E if the task needs it."""
        (state, goal), layers = self.agent.features.blank.for_critic, self.agent.layers
        acting = jnp.append(state, jnp.zeros(self.task.spec.action_size))
        reward_model = self.network.reward_model(layers)
        model = {
            "change": self.network.model(layers).init(change_key, acting, self.change_size),
            "reward": reward_model.init(reward_key, jnp.append(state, goal)),
        }
        if self.task.spec.ends_early:
            rest_key, judged = jax.random.fold_in(reward_key, 1), jnp.append(acting, goal)
            rest = reward_model.init(rest_key, judged)["params"]
            # From zero, E stays exactly that while nothing else is paid.
            last = {max(rest): jax.tree.map(jnp.zeros_like, rest[max(rest)])}
            model["rest"] = {"params": {**rest, **last}}
        return model

    def observe(self, changes: RunningStatistics, batch: Batch) -> RunningStatistics:
        """Add `batch` to the statistics that standardise the changes in state."""
        change = jax.vmap(self.task.state_change)(batch.obs, batch.next_obs)
        held = ~self.task.is_beyond_recovery(batch.obs.achieved_goal)
        held = held.at[0].set(True)  # With no row at all, the statistics would divide by zero.
        return changes.including(change, _SMALLEST_CHANGE, held)

    def expected(self, state: AgentState, obs: Observation, action: jax.Array) -> Observation:
        """Return the observations that the model alone expects after a batch of actions."""
        return self.imagine(state, obs, self.agent.inputs(state, obs), action, 0.0)

    def action_value(self, state: AgentState, obs: Observation, action: jax.Array) -> jax.Array:
        """Return R(ŝ, g) + γV(ŝ, g), where ŝ is what is `expected` after `action`."""
        later = self.agent.inputs(state, self.expected(state, obs, action))
        ahead = self.state_value(state.params["critic"], later)
        return self._expected_pay(state, later, action) + self.agent.discount * ahead

    def losses(
        self, params: Params, state: AgentState, batch: Batch, action_penalty: float
    ) -> tuple[Loss, Loss]:
        """Return the summed loss of V, f and R, and the actor's. Each term moves one network."""
        inputs = self.agent.inputs(state, batch.obs)
        held = ~self.task.is_beyond_recovery(batch.obs.achieved_goal)
        change = jax.vmap(self.task.state_change)(batch.obs, batch.next_obs) / state.changes.std
        predicted = self.predict(params["model"], inputs, batch.action)
        model_loss = self.model_loss(predicted, change, held)
        reward_loss = self.reward_loss(params["model"], state, batch)

        action = self.agent.actor_action(params["actor"], inputs)
        error = jax.lax.stop_gradient(change - predicted)
        tried = _with_even_slopes(action, self.network.slope_evening)
        imagined = self.imagine(state, batch.obs, inputs, tried, error)
        later = self.agent.inputs(state, imagined)
        ahead = self.state_value(state.targets["critic"], later)
        q = self._expected_pay(state, later, tried) + self.agent.discount * ahead
        q -= self.network.approach_weight * jax.vmap(self.gap)(imagined)
        actor_loss = action_penalty * jnp.square(action).mean() - jnp.mean(held * q)

        value = self.state_value(params["critic"], inputs)
        target = self.value_target(state, batch, *jax.lax.stop_gradient((imagined, ahead, action)))
        critic_loss, told = batch.weighted_mean(jnp.square(value - target), value - target)
        losses = {"critic_loss": critic_loss, "model_loss": model_loss, "reward_loss": reward_loss}
        of_critic = critic_loss + model_loss + reward_loss, losses | {"mean_q": value.mean()} | told
        return of_critic, (actor_loss, {"actor_loss": actor_loss})

    def gap(self, obs: Observation) -> jax.Array:
        """Return the effector's distance to the object, in tolerances, rounded off below one.

        Until the two meet, every action has the same value, and only this guides the actor.
        """
        way = way_to_object(self.task, obs)
        return jnp.zeros(()) if way is None else jnp.sqrt(jnp.square(way).sum() + 1)

    def state_value(self, critic: Params, inputs: Inputs) -> jax.Array:
        """Return V(s, g) with the weights `critic`. It starts amid the possible returns."""
        module = as_module(self.network, self.agent.layers)
        output = jnp.asarray(module.apply(critic, *inputs.for_critic, jnp.zeros(0), 1))[..., 0]
        if not math.isfinite(sum(self.task.reward_range)):
            return output
        worst, best = return_range(self.agent)
        return worst + (best - worst) * (0.5 + _VALUE_SCALE * output)

    def predict(self, model: Params, inputs: Inputs, action: jax.Array) -> Any:
        """Return f(s, a): the expected change in state, in standard deviations of such changes."""
        joined = jnp.concatenate([inputs.for_critic[0], action], axis=-1)
        network = self.network.model(self.agent.layers)
        return network.apply(model["change"], joined, self.change_size)

    def predict_reward(self, model: Params, inputs: Inputs) -> jax.Array:
        """Return R(s, g): a smooth estimate of the reward for arriving at a state."""
        network = self.network.reward_model(self.agent.layers)
        joined = jnp.concatenate(inputs.for_critic, axis=-1)
        return jnp.asarray(network.apply(model["reward"], joined))[..., 0]

    def predict_rest(self, model: Params, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Return E(s, a, g): what arriving at a state by `action` is worth beyond r + γV."""
        network = self.network.reward_model(self.agent.layers)
        joined = jnp.concatenate([inputs.state, action, inputs.goal, inputs.hints], axis=-1)
        return jnp.asarray(network.apply(model["rest"], joined))[..., 0]

    def reward_loss(self, model: Params, state: AgentState, batch: Batch) -> jax.Array:
        """Return the mean squared error of R, and of E if there is one."""
        inputs = self.agent.inputs(state, batch.next_obs)
        if "rest" not in model:
            return jnp.square(self.predict_reward(model, inputs) - batch.reward).mean()
        plain = self.task.replay_reward(batch.next_obs.achieved_goal, batch.obs.desired_goal)
        paid, first = batch.reward, _first_steps(batch)
        if first.terminated is not None:
            ahead = self.state_value(state.targets["critic"], inputs)
            ending = self.agent.critic_target(first, ahead) - self.agent.discount * ahead
            paid = jnp.where(first.terminated, ending, paid)
        rest = self.predict_rest(model, inputs, batch.action) - (paid - plain)
        return jnp.mean(jnp.square(self.predict_reward(model, inputs) - plain) + jnp.square(rest))

    def model_loss(self, predicted: jax.Array, change: jax.Array, held: jax.Array) -> jax.Array:
        """Return the Huber loss of `predicted`, with the task's weights, over the rows `held`."""
        chex.assert_shape([predicted, change], (len(held), self.change_size))
        errors = optax.huber_loss(predicted, change.clip(-_LARGEST_CHANGE, _LARGEST_CHANGE))
        return jnp.mean(errors * held[:, None] * self.task.change_weights)

    def imagine(
        self, state: AgentState, obs: Observation, inputs: Inputs, action: jax.Array, error: Any
    ) -> Observation:
        """Return ŝ = s′ + f(s, π) − f(s, a), the state after `action`, which is π, in place of a.

        `error` is the stored change to s′ less f(s, a). Adding it leaves the model to supply only
        the difference between the two actions' effects.
        """
        chex.assert_rank(action, 2)
        change = self.predict(state.params["model"], inputs, action) + error
        return jax.vmap(self.task.apply_change)(obs, state.changes.std * change)

    def value_target(
        self,
        state: AgentState,
        batch: Batch,
        imagined: Observation,
        ahead: jax.Array,
        action: jax.Array,
    ) -> jax.Array:
        """Return r(ŝ, g) + γV(ŝ, g), mixed with the same for s′. `ahead` is V at `imagined`, ŝ.

        With `return_steps` above 1, it also gains what the stored n-step target has over one step.
        If there is an E, it is added for the `action` that led to ŝ.
        """
        chex.assert_equal_shape([ahead, batch.reward])
        goal, reward_at = imagined.desired_goal, self.task.replay_reward
        one_step = own = _first_steps(batch)
        model = state.params["model"]
        if "rest" in model:  # The stored step's penalty or failure need not be this action's.
            added = self.predict_rest(model, self.agent.inputs(state, imagined), action)
            own = own._replace(terminated=jnp.zeros(len(ahead), bool))
        else:  # Whatever a strategy added to the stored reward holds for the imagined one too.
            added = batch.reward - reward_at(batch.next_obs.achieved_goal, goal)
        reward = reward_at(imagined.achieved_goal, goal) + added
        target = self._backup(own._replace(reward=reward, next_obs=imagined), ahead)
        stored = self._stored_target(state, one_step)
        target += self.network.stored_target_share * (stored - target)
        if batch.sequel:
            target += self._stored_target(state, batch) - stored
        return self._unless_dropped(batch.obs, target).clip(*return_range(self.agent, batch))

    def _expected_pay(self, state: AgentState, inputs: Inputs, action: jax.Array) -> jax.Array:
        model = state.params["model"]
        reward = self.predict_reward(model, inputs)
        return reward + self.predict_rest(model, inputs, action) if "rest" in model else reward

    def _stored_target(self, state: AgentState, batch: Batch) -> jax.Array:
        inputs = self.agent.inputs(state, batch.bootstrap_obs)
        return self._backup(batch, self.state_value(state.targets["critic"], inputs))

    def _backup(self, batch: Batch, value: jax.Array) -> jax.Array:
        return self.agent.critic_target(batch, self._unless_dropped(batch.bootstrap_obs, value))

    def _unless_dropped(self, obs: Observation, value: jax.Array) -> jax.Array:
        """A dropped object stays where it fell, so it earns the same reward for ever."""
        achieved = obs.achieved_goal
        for_ever = self.task.replay_reward(achieved, obs.desired_goal) / (1 - self.agent.discount)
        return jnp.where(self.task.is_beyond_recovery(achieved), for_ever, value)

    @property
    def change_size(self) -> int:
        """The length of the vector that f predicts."""
        blank = blank_observation(self.task)
        return jax.eval_shape(self.task.state_change, blank, blank).size


def even_slopes(slopes: jax.Array, evening: float) -> jax.Array:
    """Return each row of `slopes` over its length to the power `evening`, at the same mean length.

    Near a contact or the goal's edge, Q is so steep that a few rows would steer the whole batch.
    """
    chex.assert_rank(slopes, 2)
    lengths = jnp.linalg.norm(slopes, axis=1, keepdims=True)
    shares = lengths / (lengths.mean() + 1e-20)
    factors = (shares + _FLATTEST) ** -evening
    return slopes * factors / (jnp.mean(shares * factors) + 1e-20)


def _with_even_slopes(action: jax.Array, evening: float) -> jax.Array:
    """A task's own inputs and hints need have no slope at an imagined state, as arccos has none."""

    def mend(slopes: jax.Array) -> jax.Array:
        slopes = jnp.where(jnp.isfinite(slopes), slopes, 0)
        return even_slopes(slopes, evening) if evening else slopes

    return jax.custom_gradient(lambda same: (same, mend))(action)


def _first_steps(batch: Batch) -> Batch:
    """`batch` with returns of one step."""
    if batch.sequel and batch.terminated is not None:
        batch = batch._replace(terminated=batch.terminated & (batch.sequel.length == 0))
    return batch._replace(sequel=None)
