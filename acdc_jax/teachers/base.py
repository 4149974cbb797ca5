"""The interface of every teacher, built in or a user's own."""

import abc
from typing import Any, ClassVar, Protocol

import jax

from acdc_envs.contexts import ContextSpace
from acdc_envs.settings import PresetValues, setting
from acdc_envs.task import Observation, Task
from acdc_jax.core.component import Component
from acdc_jax.core.data import Attempt, Metrics


class Student(Protocol):
    """The agent as it now is. Its methods take one observation."""

    @property
    def discount(self) -> float: ...

    def action(self, obs: Observation) -> jax.Array:
        """Without noise."""

    def value(self, obs: Observation) -> jax.Array:
        """The return that it expects, under its `discount`."""


class Teacher(Component, abc.ABC):
    """Chooses the context of each training episode. Evaluation never asks it.

    Methods are pure and describe one run. `state` is any pytree of arrays; it is checkpointed.
    """

    # If so, a task without a `context_space` is refused.
    needs_context_space: ClassVar[bool] = True
    # Metrics of `observe`. If one turns non-finite, the run fails.
    vital_metrics: ClassVar[tuple[str, ...]] = ()

    def init(self, key: jax.Array) -> Any:
        return ()

    @abc.abstractmethod
    def propose(self, state: Any, number: jax.Array, key: jax.Array) -> jax.Array:
        """The context of the run's episode `number`. Many are asked for from one state."""

    def observe(
        self, state: Any, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[Any, Metrics]:
        """Once for each finished episode. Its metrics are averaged over the epoch.

        A `lax.cond` here runs one branch only, in a sweep too.
        """
        return state, {}

    def metrics(self, state: Any) -> Metrics:
        """Scalars to log at the end of an epoch."""
        return {}

    @property
    def working_bytes(self) -> int:
        """The memory that `observe` needs beside its state, where that is enough to plan for."""
        return 0

    @property
    def space(self) -> ContextSpace:
        assert self.task.context_space is not None
        return self.task.context_space

    def score(self, attempt: Attempt) -> jax.Array:
        """G, the return by which the task is judged."""
        return attempt.discounted_return(self.task.return_discount)


class PacedTeacher(Teacher):
    """One that moves towards the task's own contexts as fast as the student's returns allow."""

    return_threshold: float = setting(4.0, "δ, the return from which a context counts as mastered")
    episodes_per_update: int = setting(40, "M, episodes between the teacher's updates", at_least=2)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        assert task.context_space is not None
        return {"return_threshold": task.context_space.solved_return}

    @classmethod
    def preset_values(cls, task: Task) -> PresetValues:
        return {"smoke": {"episodes_per_update": 3}}

    def targets(self, count: int, key: jax.Array) -> jax.Array:
        return jax.vmap(self.task.sample_context)(jax.random.split(key, count))
