"""What every agent offers to a rollout, a teacher and an export."""

import abc
from typing import Any, ClassVar, Literal, NamedTuple

import jax

from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.component import Component
from acdc_jax.data import Progress
from acdc_jax.policy import Policy

Params = dict[str, Any]


class Agent(Component, abc.ABC):
    # Whether it learns from a buffer of whole episodes, or from the steps that it has just taken.
    replays: ClassVar[bool]

    hidden_size: int = setting(256, "units in each hidden layer", at_least=1)
    hidden_layers: int = setting(
        3, "hidden layers of the actor and the critic", at_least=1, at_most=1000
    )
    discount: float = setting(0.98, "γ", at_least=0, below=1)
    network_precision: Literal["float32", "tensorfloat32"] = setting(
        "float32", "of the actor's and critic's matrix products on a GPU"
    )

    @abc.abstractmethod
    def init(self, key: jax.Array) -> Any: ...

    @abc.abstractmethod
    def act(
        self, state: Any, obs: Observation, explore: Any, progress: Progress, key: jax.Array
    ) -> jax.Array:
        """The action for one observation. It is noise-free unless `explore`."""

    @abc.abstractmethod
    def value(self, state: Any, obs: Observation) -> jax.Array:
        """The discounted return that it expects from one observation."""

    @abc.abstractmethod
    def policy(self, state: Any) -> Policy: ...


class AgentAsStudent(NamedTuple):
    """An agent as a teacher sees it."""

    agent: Agent
    state: Any

    @property
    def discount(self) -> float:
        return self.agent.discount

    def action(self, obs: Observation) -> jax.Array:
        progress = Progress.none()
        action = self.agent.act(self.state, obs, False, progress, jax.random.key(0))
        return self.agent.task.spec.clip_action(action)

    def value(self, obs: Observation) -> jax.Array:
        return self.agent.value(self.state, obs)
