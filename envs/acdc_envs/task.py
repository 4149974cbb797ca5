"""What every task is: pure functions over one episode, for the caller to `jit` and `vmap`."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform

import jax
import jax.numpy as jnp

from acdc_envs.settings import setting
from acdc_envs.symmetry import Symmetry


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """Sizes and facts that a learner needs. Actions lie in [-1, 1].

    `goal_type` says how to read a goal: `points` is one or more xyz positions, `pose` a position
    and a quaternion, `rotation` a pose of which only the quaternion counts, `vector` anything else.
    """

    observation_size: int
    goal_size: int
    action_size: int
    horizon: int
    goal_type: Literal["vector", "points", "pose", "rotation"] = "vector"
    step_seconds: float = 0.04


class Observation(NamedTuple):
    observation: jax.Array
    achieved_goal: jax.Array
    desired_goal: jax.Array


class State(NamedTuple):
    sim: Any
    obs: Observation


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
class _Settable:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)


class Task(_Settable, abc.ABC):
    """A goal-reaching task with a fixed horizon: it never ends early and never resets itself.

    Subclasses are frozen dataclasses, and their `setting` fields become flags.
    """

    spec: ClassVar[TaskSpec]
    # How near the goal counts as success, unless `success` is overridden.
    tolerance: ClassVar[float] = 0.05
    # The Gymnasium-Robotics environment that this task ports, if any.
    stock_id: ClassVar[str | None] = None

    backend: str = "native"
    reward_type: Literal["sparse", "dense"] = setting(
        "sparse", "sparse is 0 at the goal and -1 elsewhere; dense is minus the distance"
    )

    @abc.abstractmethod
    def sample_context(self, key: jax.Array) -> jax.Array:
        """Draw what varies by choice between episodes: the goal, or what defines it."""

    @abc.abstractmethod
    def reset(self, key: jax.Array, context: jax.Array) -> State:
        """The first state of an episode. It depends on the arguments alone."""

    @abc.abstractmethod
    def step(self, state: State, action: jax.Array) -> State:
        """Advance one control step."""

    def start(self, key: jax.Array) -> State:
        """Reset with a context from the task's own distribution."""
        context_key, reset_key = jax.random.split(key)
        return self.reset(reset_key, self.sample_context(context_key))

    def distance(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """How far from the goal, over any leading batch axes."""
        return jnp.linalg.norm(achieved - desired, axis=-1)

    def success(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        return self.distance(achieved, desired) < self.tolerance

    def reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        if self.reward_type == "dense":
            return -self.distance(achieved, desired)
        return self.success(achieved, desired) - 1.0

    def replay_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """The rewards that a training batch gets."""
        return self.reward(achieved, desired)

    @property
    def reward_range(self) -> tuple[float, float]:
        """Bounds on one step's reward, from which agents clip their targets."""
        return (-1.0 if self.reward_type == "sparse" else -jnp.inf, 0.0)

    def goal_features(self, goals: jax.Array) -> jax.Array:
        """The part of a goal by which replay strategies compare episodes."""
        return goals[..., 3:] if self.spec.goal_type == "rotation" else goals

    @functools.cached_property
    def feature_size(self) -> int:
        return jax.eval_shape(self.goal_features, jnp.zeros(self.spec.goal_size)).size

    @property
    def symmetry(self) -> Symmetry:
        """For `mirror` and `relative_inputs`. It may be approximate, and by default is none."""
        return Symmetry()

    def faults(self, state: State) -> dict[str, jax.Array]:
        """Counts of what went wrong in the episode so far. They are summed and logged."""
        return {}

    def raise_on_faults(self, faults: Mapping[str, float]) -> None:
        """On the host: raise if summed `faults` make the results worthless."""

    def provenance(self) -> dict[str, Any]:
        """What a run records so that unlike physics are never pooled."""
        return {}
