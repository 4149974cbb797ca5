"""What the off-policy actor-critics share: inputs, networks, targets and optimisers."""

import abc
import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple, final

import chex
import jax
import jax.numpy as jnp
import optax

from acdc_envs.errors import UsageError
from acdc_envs.settings import setting, settings_of
from acdc_envs.task import Observation
from acdc_jax.agents.base import Agent, Params
from acdc_jax.core.data import Batch, Metrics, Progress
from acdc_jax.core.statistics import RunningStatistics
from acdc_jax.features.inputs import Features, FeatureSettings, Inputs
from acdc_jax.features.waypoints import towards_waypoint
from acdc_jax.networks import ACTORS, CRITICS, Actor, Critic, LookaheadCritic
from acdc_jax.networks.base import as_module
from acdc_jax.networks.layers import Layers


class AgentState(NamedTuple):
    """Everything that an `OffPolicyAgent` has learned. The dictionaries are keyed by part."""

    params: Params  # The weights that learn, as `init_params` named them.
    targets: Params  # Slowly moving copies of the parts in `target_parts`.
    actor: Params  # The weights that act: a running average of `params["actor"]`.
    optimizer: dict[str, optax.OptState]
    normalizer: RunningStatistics  # Of the inputs.
    extra: Any = ()  # Any other arrays that a subclass keeps.
    changes: Any = None  # The lookahead's `RunningStatistics` of how a step changes the state.


class OffPolicyAgent(FeatureSettings, Agent):
    """An actor-critic that learns from a replay buffer.

    A subclass defines `init_params`, `explore` and `update`. This class supplies the networks that
    `--actor` and `--critic` choose, standardised inputs, target networks and optimisers.

    `action`, `explore`, `value` and `action_value` take an observation with its real goal. Inside
    them, even if a subclass wrote them, the task's waypoint stands in its place.
    """

    replays = True
    acts_with = ("actor", "normalizer.mean", "normalizer.std")
    # The parts of the parameters that have a target network.
    target_parts: ClassVar[tuple[str, ...]] = ("actor", "critic")
    # The actor's outputs for each action dimension. The first of them, squashed, are the action.
    outputs_per_action: ClassVar[int] = 1
    # The one built-in replay strategy that suits the agent, if the others do not.
    required_replay: ClassVar[str | None] = None
    # Whether it does without the inputs and waypoints of built-in tasks.
    plain_inputs: ClassVar[bool] = False
    # Whether its actor always fits stored actions, and so needs goals that they led to.
    clones: ClassVar[bool] = False
    # Whether it draws goals of its own from `Batch.future`.
    reads_future: ClassVar[bool] = False

    actor_network: Actor
    critic_network: Critic
    is_offline: bool = False  # The loop sets it in the epochs that collect nothing.

    actor: str = setting("mlp", f"the actor's network: {', '.join(ACTORS)} or module:Name")
    critic: str = setting("mlp", f"the critic's network: {', '.join(CRITICS)} or module:Name")
    last_hidden_size: int = setting(0, "units in the last hidden layer; 0 for as many", at_least=0)
    actor_lr: float = setting(1e-3, "Adam step size of the actor", above=0)
    critic_lr: float = setting(1e-3, "Adam step size of the critic", above=0)
    anneal_episodes: int = setting(
        0, "if above 0, step sizes and DDPG's noise fall over this many episodes", at_least=0
    )
    final_lr_share: float = setting(
        0.1, "share of actor_lr and critic_lr that is left after annealing", above=0, at_most=1
    )
    target_rate: float = setting(
        0.05, "share of the online weights in a target update", above=0, at_most=1
    )
    target_period: int = setting(40, "gradient steps between target updates", at_least=1)
    actor_averaging: float = setting(
        0.0, "act with a running average of the actor, which keeps this share", at_least=0, below=1
    )

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in ("action", "explore", "value", "action_value"):
            setattr(cls, name, towards_waypoint(getattr(cls, name)))

    @abc.abstractmethod
    def init_params(self, key: jax.Array) -> Params:
        """Return the first weights of each part, by name. `actor` and `critic` must be among them.

        Each part gets its own Adam optimiser, whose step size is the setting `<part>_lr`.
        """

    @abc.abstractmethod
    def update(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, Metrics]:
        """Learn from one batch. Return the new state, and scalars to average over the epoch."""

    def check(self) -> None:
        if self.task.spec.action_limit != 1:
            raise UsageError(
                "agents that replay act within ±1: give the task that range, or use ppo"
            )
        if self.task.return_with_noise:
            raise UsageError("this task is scored with the policy's noise: use ppo")
        if taken := settings_of(type(self)).keys() & {"features", "lookahead"}:
            raise UsageError(f"{type(self).__name__} and acdc both use {min(taken)}: rename yours")
        for part in (self.actor_network, self.critic_network, self.features):
            part.check()
        if isinstance(self.critic_network, LookaheadCritic) and not self._can_look_ahead:
            raise needs_q_network(self, "is built on Q networks")

    def init(self, key: jax.Array) -> AgentState:
        params = self.init_params(key)
        targets = {part: params[part] for part in self.target_parts}
        optimizer = {part: self._adam(part).init(params[part]) for part in params}
        normalizer = RunningStatistics.empty(sum(map(len, self.features.blank)))
        return AgentState(params, targets, params["actor"], optimizer, normalizer)

    @towards_waypoint
    def action(self, state: AgentState, obs: Observation) -> jax.Array:
        return self.actor_action(state.actor, self.inputs(state, obs))

    @towards_waypoint
    def value(self, state: AgentState, obs: Observation) -> jax.Array:
        return self.action_value(state, obs, self.task.spec.clip_action(self.action(state, obs)))

    @towards_waypoint
    def action_value(self, state: AgentState, obs: Observation, action: jax.Array) -> jax.Array:
        """Return Q for a batch of observations and actions, as the agent's critic estimates it."""
        return self.q_value(state.params["critic"], self.inputs(state, obs), action)

    def observe(self, state: AgentState, batch: Batch) -> AgentState:
        """Add `batch` to the statistics that standardise inputs. The loop calls it each cycle."""
        return state._replace(normalizer=self.features.observe(state.normalizer, batch))

    @final
    def learn(
        self, state: AgentState, batch: Batch, progress: Progress, key: jax.Array
    ) -> tuple[AgentState, Metrics]:
        """Mirror `batch` if asked, call `update`, and move the weights that act. Loops call it."""
        agent = dataclasses.replace(self, **self._scheduled(progress))
        state, metrics = agent.update(state, self.features.for_learning(batch), progress, key)
        share = 1 - self.actor_averaging
        actor = optax.incremental_update(state.params["actor"], state.actor, share)
        return state._replace(actor=actor), metrics

    def inputs(self, state: AgentState, obs: Observation) -> Inputs:
        """Return the standardised vectors of `obs`, which may have batch axes."""
        return self.features.inputs(state.normalizer, obs)

    @property
    def features(self) -> Features:
        """The way from an observation to the networks' inputs, from the agent's settings."""
        values = {name: getattr(self, name) for name in settings_of(FeatureSettings)}
        return Features(task=self.task, plain=self.plain_inputs, **values)

    @property
    def layers(self) -> Layers:
        """The sizes and the precision of the networks' layers, from the agent's settings."""
        earlier = (self.hidden_size,) * (self.hidden_layers - 1)
        return Layers((*earlier, self.last_hidden_size or self.hidden_size), self.network_precision)

    def init_actor(self, key: jax.Array) -> Params:
        """Return new weights for the network that `--actor` chose."""
        module = as_module(self.actor_network, self.layers)
        return dict(module.init(key, *self.features.blank[:2], self._actor_size))

    def actor_outputs(self, actor: Params, inputs: Inputs) -> Any:
        """Return the unsquashed outputs of the actor with the weights `actor`."""
        module = as_module(self.actor_network, self.layers)
        return module.apply(actor, inputs.state, inputs.goal, self._actor_size)

    def actor_action(self, actor: Params, inputs: Inputs) -> jax.Array:
        """Return the noise-free action, within ±1, of the actor with the weights `actor`."""
        return jnp.tanh(self.actor_outputs(actor, inputs)[..., : self.task.spec.action_size])

    def init_critic(self, key: jax.Array, outputs: int = 1) -> Params:
        """Return new weights for one of the networks that `--critic` chose."""
        action = jnp.zeros(self.task.spec.action_size)
        module = as_module(self.critic_network, self.layers)
        return dict(module.init(key, *self.features.blank.for_critic, action, outputs))

    def critic_outputs(
        self, critic: Params, inputs: Inputs, action: jax.Array, outputs: int = 1
    ) -> Any:
        """Return the values, of shape [..., outputs], of one critic with the weights `critic`."""
        if isinstance(self.critic_network, LookaheadCritic):
            raise needs_q_network(self, "calls `q_value`, `q_values` or `critic_outputs`")
        module = as_module(self.critic_network, self.layers)
        return module.apply(critic, *inputs.for_critic, action, outputs)

    def q_value(self, critic: Any, inputs: Inputs, action: jax.Array) -> jax.Array:
        """Estimate Q from `critic`, the whole of `params["critic"]` or of its target.

        An agent with several critics overrides this to combine them.
        """
        return self.critic_outputs(critic, inputs, action)[..., 0]

    def q_values(self, critics: list[Params], inputs: Inputs, action: jax.Array) -> jax.Array:
        """Return the Q of each of several critics, stacked along a new first axis."""
        return jnp.stack([self.critic_outputs(one, inputs, action)[..., 0] for one in critics])

    def critic_target(self, batch: Batch, value: jax.Array) -> jax.Array:
        """Return r + γ·V′ for each transition, clipped to the returns that the task can give.

        `value` is V′, the value of `batch.bootstrap_obs`, with the transitions on its last axis.
        This handles terminations, failures and returns of several steps.
        """
        chex.assert_axis_dimension(value, -1, len(batch.reward))
        if batch.terminated is not None:
            # A failure goes on paying any cost of its state, or else ending early would be a gain.
            cost = 0 if batch.lingering is None else jnp.minimum(batch.lingering, 0)
            value = jnp.where(batch.terminated, cost / (1 - self.discount), value)
        if later := batch.sequel:
            discounts = self.discount ** jnp.arange(later.rewards.shape[1])
            value = (discounts * later.rewards).sum(1) + self.discount**later.length * value
        return jnp.clip(batch.reward + self.discount * value, *return_range(self, batch))

    def minimize(
        self,
        state: AgentState,
        loss: Callable[[Params], tuple[jax.Array, Metrics]],
        parts: Iterable[str] | None = None,
        when: Any = True,
    ) -> tuple[AgentState, Metrics]:
        """Take one Adam step on `loss`, and return the new state and the metrics of `loss`.

        `loss` takes all of the parameters, and returns a scalar and its metrics. Only the named
        `parts` move, or all if none is named. They move only if `when`, which may be traced.
        """
        moving = {part: state.params[part] for part in parts or state.params}
        gradients, metrics = jax.grad(lambda own: loss(state.params | own), has_aux=True)(moving)
        params, optimizer = dict(state.params), dict(state.optimizer)
        for part in moving:
            changes, adam = self._adam(part).update(gradients[part], optimizer[part])
            new = optax.apply_updates(params[part], changes), adam
            if when is not True:  # A `lax.cond` would make a GPU wait for its host at every step.
                new = optax.tree.where(when, new, (params[part], optimizer[part]))
            params[part], optimizer[part] = new
        return state._replace(params=params, optimizer=optimizer), metrics

    def update_targets(
        self, state: AgentState, progress: Progress, period: int | None = None
    ) -> AgentState:
        """Move the targets by `target_rate`, if this update ends a `period` or `target_period`."""
        is_due = (progress.updates + 1) % (period or self.target_period) == 0
        online = {part: state.params[part] for part in state.targets}

        def move(share: Any) -> Params:
            return optax.incremental_update(online, state.targets, share)

        # A CPU gains by skipping the work, and a GPU would wait for its host to decide on that.
        targets = jax.lax.platform_dependent(
            cpu=lambda: jax.lax.cond(is_due, lambda: move(self.target_rate), lambda: state.targets),
            default=lambda: move(is_due * self.target_rate),
        )
        return state._replace(targets=targets)

    def _annealed(self, final_share: float, progress: Progress) -> Any:
        """A factor that falls from 1 to `final_share` over `anneal_episodes`, if any."""
        if not self.anneal_episodes:
            return 1.0
        return optax.linear_schedule(1.0, final_share, self.anneal_episodes)(progress.episodes)

    def _scheduled(self, progress: Progress) -> dict[str, Any]:
        """The settings that change over a run, as `update` is to see them now."""
        left = self._annealed(self.final_lr_share, progress)
        return {"actor_lr": left * self.actor_lr, "critic_lr": left * self.critic_lr}

    @property
    def _actor_size(self) -> int:
        return self.outputs_per_action * self.task.spec.action_size

    @property
    def _can_look_ahead(self) -> bool:
        return False

    def _adam(self, part: str) -> optax.GradientTransformation:
        if not hasattr(self, f"{part}_lr"):
            name = type(self).__name__
            raise UsageError(f"{name} has the part {part}, so it must declare a setting {part}_lr")
        return optax.adam(getattr(self, f"{part}_lr"))


def return_range(agent: Agent, batch: Batch | None = None) -> tuple[Any, Any]:
    """Return the lowest and the highest return. If `batch` can terminate, one step may be all."""
    low, high = agent.task.reward_range
    lowest, highest = low / (1 - agent.discount), high / (1 - agent.discount)
    if batch is None or batch.terminated is None:
        return lowest, highest
    return jnp.minimum(low, lowest), jnp.maximum(high, highest)


def needs_q_network(agent: OffPolicyAgent, reason: str) -> UsageError:
    """Return the error for an `agent` that cannot use the lookahead critic, for this `reason`."""
    return UsageError(
        f"{type(agent).__name__} {reason}, so it cannot use the lookahead critic. Give --critic mlp"
        ', or return {"critic": "mlp"} from its `defaults`'
    )
