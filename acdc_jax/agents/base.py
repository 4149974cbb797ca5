"""What every agent offers to a training loop, a teacher and an export."""

import abc
from typing import Any, ClassVar, Literal, NamedTuple

import jax

from acdc_envs.settings import Need, setting
from acdc_envs.task import Observation
from acdc_jax.core.component import Component
from acdc_jax.core.data import Metrics, Progress, Steps

Params = dict[str, Any]


class Agent(Component, abc.ABC):
    """A learner. To write one, subclass `OffPolicyAgent` or `OnPolicyAgent`.

    Its methods are pure and describe one run. Its `state` is a pytree of arrays, which the
    methods take and return, and which is checkpointed.
    """

    # Whether it learns from a replay buffer, and not from the steps that it has just taken.
    replays: ClassVar[bool]
    # Whether `value` works. If not, a teacher that needs values refuses the agent.
    estimates_returns: ClassVar[bool] = True
    # Metrics of `update`. If one turns non-finite, the run fails.
    vital_metrics: ClassVar[tuple[str, ...]] = ("critic_loss", "actor_loss")
    # The parts of the state that acting reads, which each epoch's policy keeps. None means all.
    # It lapses in a subclass that overrides how the agent acts, unless that declares it again.
    acts_with: ClassVar[tuple[str, ...] | None] = None

    hidden_size: int = setting(256, "units in each hidden layer", at_least=1)
    hidden_layers: int = setting(
        3, "hidden layers of the actor and the critic", at_least=1, at_most=1000
    )
    discount: float = setting(0.98, "γ, the discount of later rewards", at_least=0, below=1)
    network_precision: Literal["float32", "tensorfloat32"] = setting(
        "float32", "precision of the actor's and critic's matrix products on a GPU", needs=Need.GPU
    )

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any:
        """Return the agent's state at the start of a run, drawn with the random `key`."""

    @abc.abstractmethod
    def action(self, state: Any, obs: Observation) -> jax.Array:
        """Return the noise-free action for one observation. Evaluation and exports use it."""

    @abc.abstractmethod
    def explore(
        self, state: Any, obs: Observation, progress: Progress, key: jax.Array
    ) -> jax.Array:
        """Return the action that training takes for one observation, with noise from `key`."""

    @abc.abstractmethod
    def value(self, state: Any, obs: Observation) -> jax.Array:
        """Return the discounted return that the agent expects from one observation."""

    def working_bytes(self, batch_size: int) -> int:
        """Return the memory that an update needs beside its networks' activations, for planning."""
        return 0


class OnPolicyAgent(Agent):
    """An agent that learns from the steps that it has just taken, and then discards them."""

    replays = False

    def observe_steps(self, state: Any, steps: Steps) -> Any:
        """Return the state after it has seen a cycle's `steps`, just before `prepare` does."""
        return state

    @abc.abstractmethod
    def prepare(self, state: Any, steps: Steps) -> Any:
        """Turn a cycle's `steps` into samples: a pytree whose first axis has one row a step."""

    @abc.abstractmethod
    def update(
        self, state: Any, samples: Any, progress: Progress, key: jax.Array
    ) -> tuple[Any, Metrics]:
        """Learn from a minibatch of `prepare`'s rows. Return the new state, and scalars to log."""


class AgentAsStudent(NamedTuple):
    """An agent with its state, in the form that a teacher sees."""

    agent: Agent
    state: Any

    @property
    def discount(self) -> float:
        """The agent's γ, by which it discounts later rewards."""
        return self.agent.discount

    def action(self, obs: Observation) -> jax.Array:
        """Return the noise-free action for one observation, clipped to the task's range."""
        return self.agent.task.spec.clip_action(self.agent.action(self.state, obs))

    def value(self, obs: Observation) -> jax.Array:
        """Return the discounted return that the agent expects from one observation."""
        return self.agent.value(self.state, obs)
