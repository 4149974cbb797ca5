"""The interface of every teacher, built in or a user's own."""

import abc
from typing import Any, ClassVar, Protocol

import jax

from acdc_envs.contexts import ContextSpace
from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.core.component import Component
from acdc_jax.core.data import Attempt, Metrics


class Student(Protocol):
    """The agent with its present weights, as a teacher sees it.

    Its methods take one observation, without batch axes. Use `jax.vmap` for several.
    """

    @property
    def discount(self) -> float:
        """The agent's γ, by which it discounts later rewards."""
        ...

    def action(self, obs: Observation) -> jax.Array:
        """Return the agent's noise-free action for `obs`, with the shape [action_size]."""

    def value(self, obs: Observation) -> jax.Array:
        """Return the scalar return that the agent expects from `obs`, under its `discount`."""


class Teacher(Component, abc.ABC):
    """A curriculum, which chooses the context of each training episode. Evaluation never uses it.

    A context is the vector that sets up an episode, such as its goal or its terrain. A subclass
    defines `propose`, and also `init` and `observe` if it learns. Its methods are pure and describe
    one run. Their `state` is any pytree of arrays, which is checkpointed.
    """

    # If so, a task without a `context_space` is refused.
    needs_context_space: ClassVar[bool] = True
    # Whether it calls `student.value`. If so, an agent that has none is refused before training.
    needs_values: ClassVar[bool] = False
    # Metrics of `observe`. If one turns non-finite, the run fails.
    vital_metrics: ClassVar[tuple[str, ...]] = ()

    def init(self, key: jax.Array) -> Any:
        """Return the teacher's state at the start of a run, drawn with the random `key`."""
        return ()

    @abc.abstractmethod
    def propose(self, state: Any, number: jax.Array, key: jax.Array) -> jax.Array:
        """Return the context, as one vector, of the run's training episode `number`.

        The loop asks for many contexts from the same `state`, each with its own `number` and `key`.
        """

    def observe(
        self, state: Any, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[Any, Metrics]:
        """Learn from the episode `attempt`. Return the next state, and scalars to log by name.

        The loop calls this once for each finished training episode, and averages the scalars over
        the epoch. `student` is the agent as it now is. A `lax.cond` here runs one branch only, in a
        sweep too.
        """
        return state, {}

    def metrics(self, state: Any) -> Metrics:
        """Return the scalars to log at the end of an epoch, by name."""
        return {}

    @property
    def working_bytes(self) -> int:
        """The memory that `observe` needs beside its state, where that is enough to plan for."""
        return 0

    @property
    def space(self) -> ContextSpace:
        """The task's `context_space`: the box of contexts from which the teacher may choose."""
        assert self.task.context_space is not None
        return self.task.context_space

    def score(self, attempt: Attempt) -> jax.Array:
        """Return G, the return of `attempt` under the discount by which the task is judged."""
        return attempt.discounted_return(self.task.return_discount)


class PacedTeacher(Teacher):
    """A teacher that moves towards the task's own contexts as fast as the agent's returns allow."""

    return_threshold: float = setting(4.0, "δ, the return from which a context counts as mastered")
    episodes_per_update: int = setting(40, "M, episodes between the teacher's updates", at_least=2)

    def targets(self, count: int, key: jax.Array) -> jax.Array:
        """Return `count` contexts drawn from the task's own distribution, one in each row."""
        return jax.vmap(self.task.sample_context)(jax.random.split(key, count))
