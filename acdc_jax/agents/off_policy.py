"""What the off-policy actor-critics share: inputs, networks, targets and optimisers."""

import abc
import functools
import importlib
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.agents.base import Agent, AgentAsStudent, Params
from acdc_jax.agents.mirroring import mirrored
from acdc_jax.data import Batch, Metrics, Progress
from acdc_jax.networks import Mlp
from acdc_jax.policy import NORMALIZED_INPUT_LIMIT, RAW_INPUT_LIMIT, Policy

_STATISTICS = "acme.running_statistics"
_SMALLEST_STD = 0.01


@functools.cache
def from_brax(module: str) -> Any:
    """On first use: Brax loads MJX and Warp, which takes seconds that PPO and reports can save."""
    with jax.core.eval_context():  # That use may be in a trace.
        return importlib.import_module(f"brax.training.{module}")


class AgentState(NamedTuple):
    params: Params
    targets: Params
    actor: Params  # The weights that act: a running average of the learning actor's.
    optimizer: optax.OptState
    normalizer: Any  # Brax's running statistics.


class OffPolicyAgent(Agent):
    """A subclass gives its parameters, its way of acting and one loss over all of them."""

    replays = True

    last_hidden_size: int = setting(0, "units in the last hidden layer; 0 for as many", at_least=0)
    actor_lr: float = setting(1e-3, "Adam step size of the actor", above=0)
    critic_lr: float = setting(1e-3, "Adam step size of the critic", above=0)
    target_rate: float = setting(
        0.05, "share of the online weights in a target update", above=0, at_most=1
    )
    target_period: int = setting(40, "gradient steps between target updates", at_least=1)
    actor_averaging: float = setting(
        0.0, "act with a running average of the actor, which keeps this share", at_least=0, below=1
    )
    goal_difference: bool = setting(False, "also give the networks desired minus achieved goal")
    relative_inputs: bool = setting(False, "hide from the networks where on the table things are")
    mirror: bool = setting(False, "also learn from the task's mirror images of each transition")

    @abc.abstractmethod
    def init_params(self, inputs: jax.Array, key: jax.Array) -> tuple[Params, Params]:
        """The online parameters, which include `actor`, and those that have targets."""

    @abc.abstractmethod
    def loss(
        self, params: Params, state: AgentState, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, Metrics]:
        """The sum of all losses. Each reaches only its own part of `params`."""

    def check(self) -> None:
        if self.task.spec.action_limit != 1:
            raise UsageError("ddpg and sac act within ±1: give the task that range, or use ppo")
        if self.task.return_with_noise:
            raise UsageError("this task is scored with the policy's noise: use ppo")
        mirrors = self.task.symmetry.mirrors if self.mirror else ()
        sizes = {len(mirror.observation.signs) for mirror in mirrors}
        if self.mirror and sizes != {self.task.spec.observation_size}:
            raise UsageError("mirror needs mirrors of the task's observation, and it has none")
        if self.relative_inputs and not self.task.symmetry.absolute_goals:
            raise UsageError("relative_inputs needs a task that declares its absolute coordinates")
        if self.relative_inputs and not self.goal_difference:
            raise UsageError(
                "without goal_difference, relative_inputs would hide the goal: set it to false too"
            )

    def init(self, key: jax.Array) -> AgentState:
        spec = self.task.spec
        goal = jnp.zeros(spec.goal_size)
        inputs = self._raw_inputs(Observation(jnp.zeros(spec.observation_size), goal, goal))
        params, targets = self.init_params(inputs, key)
        optimizer = self._optimizer(params).init(params)
        normalizer = from_brax(_STATISTICS).init_state(inputs)
        return AgentState(params, targets, params["actor"], optimizer, normalizer)

    def observe(self, state: AgentState, batch: Batch) -> AgentState:
        """Add `batch` to the statistics by which inputs are standardised."""
        seen = self._raw_inputs(self._augmented(batch).obs)
        normalizer = from_brax(_STATISTICS).update(
            state.normalizer, seen, std_min_value=_SMALLEST_STD
        )
        return state._replace(normalizer=normalizer)

    def update(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, Metrics]:
        """One gradient step. Every gradient is taken at the weights from before it."""
        batch = self._augmented(batch)
        gradients, metrics = jax.grad(self.loss, has_aux=True)(state.params, state, batch, key)
        changes, optimizer = self._optimizer(state.params).update(gradients, state.optimizer)
        params = optax.apply_updates(state.params, changes)
        online = {name: params[name] for name in state.targets}
        is_due = (progress.updates + 1) % self.target_period == 0
        targets = optax.incremental_update(online, state.targets, is_due * self.target_rate)
        actor = optax.incremental_update(params["actor"], state.actor, 1 - self.actor_averaging)
        return AgentState(params, targets, actor, optimizer, state.normalizer), metrics

    def value(self, state: AgentState, obs: Observation) -> jax.Array:
        action = AgentAsStudent(self, state).action(obs)
        return self.q_estimate(state.params["critic"], self.inputs(state, obs), action)

    def q_estimate(self, critic: Any, inputs: jax.Array, action: jax.Array) -> jax.Array:
        """By all of `params["critic"]`."""
        return self.q_value(critic, inputs, action)

    def policy(self, state: AgentState) -> Policy:
        arrays = {
            "input_mean": state.normalizer.mean,
            "input_std": state.normalizer.std,
            "goal_difference": self.goal_difference,
        }
        for index in range(self.hidden_layers + 1):
            layer = state.actor["params"][f"layer_{index}"]
            # A stochastic actor's first outputs are its means.
            kept = slice(self.task.spec.action_size if index == self.hidden_layers else None)
            arrays[f"weight_{index}"] = layer["kernel"][:, kept]
            arrays[f"bias_{index}"] = layer["bias"][kept]
        arrays["weight_0"] = arrays["weight_0"] * self._shown[:, None]
        return Policy({name: np.array(array) for name, array in arrays.items()})

    def inputs(self, state: AgentState, obs: Observation) -> jax.Array:
        return self._shown * from_brax(_STATISTICS).normalize(
            self._raw_inputs(obs), state.normalizer, NORMALIZED_INPUT_LIMIT
        )

    def network(self, outputs: int) -> Mlp:
        hidden = [self.hidden_size] * self.hidden_layers
        hidden[-1] = self.last_hidden_size or self.hidden_size
        return Mlp((*hidden, outputs), self.network_precision)

    def init_critic(self, inputs: jax.Array, key: jax.Array) -> Params:
        return dict(self.network(1).init(key, jnp.pad(inputs, (0, self.task.spec.action_size))))

    def q_value(self, critic: Params, inputs: jax.Array, action: jax.Array) -> jax.Array:
        joined = jnp.concatenate([inputs, action], axis=-1)
        return jnp.squeeze(jnp.asarray(self.network(1).apply(critic, joined)), -1)

    def critic_target(self, batch: Batch, value: jax.Array) -> jax.Array:
        """r + γ·V′, clipped to the possible returns. `value` is that of `batch.bootstrap_obs`."""
        chex.assert_equal_shape([batch.reward, value])
        if batch.terminated is not None:
            value = jnp.where(batch.terminated, 0, value)
        if sequel := batch.sequel:
            discounts = self.discount ** jnp.arange(sequel.rewards.shape[1])
            value = (discounts * sequel.rewards).sum(1) + self.discount**sequel.length * value
        lowest, highest = (bound / (1 - self.discount) for bound in self.task.reward_range)
        return jnp.clip(batch.reward + self.discount * value, lowest, highest)

    def _augmented(self, batch: Batch) -> Batch:
        return mirrored(batch, self.task.symmetry.mirrors) if self.mirror else batch

    @property
    def _shown(self) -> np.ndarray:
        """Which of the inputs the networks see."""
        spec = self.task.spec
        shown = np.ones(spec.observation_size + (1 + self.goal_difference) * spec.goal_size, bool)
        if self.relative_inputs:
            shown[list(self.task.symmetry.absolute_observations)] = False
            shown[spec.observation_size + np.array(self.task.symmetry.absolute_goals)] = False
        return shown

    def _raw_inputs(self, obs: Observation) -> jax.Array:
        parts = [obs.observation, obs.desired_goal]
        if self.goal_difference:
            parts.append(obs.desired_goal - obs.achieved_goal)
        return jnp.concatenate(parts, axis=-1).clip(-RAW_INPUT_LIMIT, RAW_INPUT_LIMIT)

    def _optimizer(self, params: Params) -> optax.GradientTransformation:
        """Each part of `params` has its own Adam, with the setting `<part>_lr`."""
        adams = {part: optax.adam(getattr(self, f"{part}_lr")) for part in params}
        return optax.partition(adams, {part: part for part in params})
