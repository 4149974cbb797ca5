"""What every task is: pure functions over one episode, for the caller to `jit` and `vmap`."""

import abc
import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform, final

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.contexts import ContextSpace
from acdc_envs.settings import setting
from acdc_envs.symmetry import Symmetry


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """Sizes and facts that a learner needs. Actions lie within ±`action_limit`.

    `goal_type` says how to read a goal: `points` is one or more xyz positions, `pose` a position
    and a quaternion, `rotation` a pose of which only the quaternion counts, `vector` anything else.
    A task without goals has a `goal_size` of 0, and is scored by return. If it says that no episode
    ends before `shortest_episode` steps, fewer starts are prepared in vain.
    """

    observation_size: int
    goal_size: int
    action_size: int
    horizon: int
    goal_type: Literal["vector", "points", "pose", "rotation"] = "vector"
    step_seconds: float = 0.04
    action_limit: float = 1.0
    shortest_episode: int = 1

    def clip_action(self, action: jax.Array) -> jax.Array:
        return jnp.clip(action, -self.action_limit, self.action_limit)


class Observation(NamedTuple):
    observation: jax.Array
    achieved_goal: jax.Array
    desired_goal: jax.Array


class State(NamedTuple):
    sim: Any
    obs: Observation


class Outcome(NamedTuple):
    """Of the step that led to a state. A time limit is no termination."""

    reward: jax.Array
    success: jax.Array
    terminated: jax.Array


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
class _Settable:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)


class Task(_Settable, abc.ABC):
    """A task that never resets itself. One with goals never ends before its horizon either.

    Subclasses are frozen dataclasses, and their `setting` fields become flags.
    """

    spec: ClassVar[TaskSpec]
    # How near the goal counts as success, unless `success` is overridden.
    tolerance: ClassVar[float] = 0.05
    # The key under which presets and references keep what related tasks share.
    family: ClassVar[str] = ""
    # The Gymnasium-Robotics environment that this task ports, if any.
    stock_id: ClassVar[str | None] = None
    # Of the return by which teachers, and evaluation without goals, score an episode.
    return_discount: ClassVar[float] = 1.0
    # Whether that evaluation keeps the policy's noise.
    return_with_noise: ClassVar[bool] = False
    # Inherited settings that cannot affect this task. Giving one is an error.
    ignores: ClassVar[frozenset[str]] = frozenset()
    # Settings that only `replay_reward` reads, so that they cannot affect an on-policy agent.
    replay_settings: ClassVar[frozenset[str]] = frozenset()

    backend: str = "native"
    reward_type: Literal["sparse", "dense"] = setting(
        "sparse", "sparse is 0 at the goal and -1 elsewhere; dense is minus the distance"
    )
    deterministic: bool = setting(False, "ask XLA and Warp for repeatable results on a GPU")

    @abc.abstractmethod
    def sample_context(self, key: jax.Array) -> jax.Array:
        """Draw what varies by choice between episodes: the goal, or what defines it."""

    @abc.abstractmethod
    def reset(self, key: jax.Array, context: jax.Array) -> State:
        """The first state of an episode. It depends on the arguments alone."""

    @abc.abstractmethod
    def step(self, state: State, action: jax.Array) -> State:
        """Advance one control step."""

    @final
    def start(self, key: jax.Array) -> State:
        """Reset with a context from the task's own distribution."""
        context_key, reset_key = jax.random.split(key)
        return self.reset(reset_key, self.sample_context(context_key))

    def outcome(self, state: State) -> Outcome:
        """A task without goals overrides this, and needs none of the methods on goals."""
        goals = state.obs.achieved_goal, state.obs.desired_goal
        return Outcome(self.reward(*goals), self.success(*goals), jnp.zeros((), bool))

    @property
    def has_goals(self) -> bool:
        return self.spec.goal_size > 0

    @property
    def context_space(self) -> ContextSpace | None:
        """What teachers may choose from. Without it, only the default teacher serves."""
        return None

    @property
    def test_contexts(self) -> np.ndarray | None:
        """For a task without goals: those to evaluate on, in place of draws from its own."""
        return None

    def context_metrics(self, contexts: jax.Array) -> dict[str, jax.Array]:
        """A number for each context. The medians over an epoch's episodes are logged."""
        return {}

    def network_inputs(self, obs: Observation) -> tuple[jax.Array, jax.Array]:
        """Return what an agent's networks see of `obs`: a state vector and a goal vector.

        By default these are the observation and the desired goal. `obs` is a single observation,
        and the vectors may have any length. Agents that replay then standardise them.
        """
        return obs.observation, obs.desired_goal

    def without_context(self, observations: jax.Array) -> jax.Array:
        """The part of the observations that is the state of the world."""
        return observations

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
        if not self.has_goals:
            return -jnp.inf, jnp.inf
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

    def notes(self) -> list[str]:
        """What a user should know before training, a line each."""
        return []

    def provenance(self) -> dict[str, Any]:
        """What a run records so that unlike physics are never pooled."""
        return {}
