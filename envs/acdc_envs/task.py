"""What every task is: pure functions over one episode, for the caller to `jit` and `vmap`."""

import abc
import dataclasses
import math
from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, dataclass_transform, final

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.contexts import ContextSpace
from acdc_envs.settings import setting
from acdc_envs.symmetry import Symmetry


def unit_of(length: float) -> float:
    """Return the power of 1,000 that is nearest to `length`, or 1 if that is no positive number."""
    return 1e3 ** round(math.log(length, 1e3)) if 0 < length < math.inf else 1.0


@dataclasses.dataclass(frozen=True)
class TaskSpec:
    """The sizes and other facts about a task that an agent needs.

    Actions lie within ±`action_limit`. An episode lasts at most `horizon` steps, each of
    `step_seconds`. `goal_type` says how to read a goal: `points` is one or more xyz positions,
    `pose` a position and a quaternion, `rotation` a pose of which only the quaternion counts, and
    `vector` anything else.

    A task without goals has a `goal_size` of 0, and is scored by return. If it declares that no
    episode ends before `shortest_episode` steps, fewer start states are prepared in vain.

    The last two facts are a Gymnasium environment's. It `ends_early`, and then stands still until
    the horizon. If its lowest and highest action are not ±1, they are the `outer_action_range`.
    """

    observation_size: int
    goal_size: int
    action_size: int
    horizon: int
    goal_type: Literal["vector", "points", "pose", "rotation"] = "vector"
    step_seconds: float = 0.04
    action_limit: float = 1.0
    shortest_episode: int = 1
    ends_early: bool = False
    outer_action_range: np.ndarray | None = dataclasses.field(default=None, compare=False)

    def clip_action(self, action: jax.Array) -> jax.Array:
        """Return `action` with each entry clipped to ±`action_limit`."""
        return jnp.clip(action, -self.action_limit, self.action_limit)


class Observation(NamedTuple):
    """What an agent sees at one step: the observation, the achieved goal and the desired goal.

    `observation` has shape `(observation_size,)`, and each goal has shape `(goal_size,)`. In a task
    without goals, both goals are empty arrays.
    """

    observation: jax.Array
    achieved_goal: jax.Array
    desired_goal: jax.Array


class State(NamedTuple):
    """The state of one episode: the task's own data `sim`, and the observation `obs`.

    `sim` may be any pytree of arrays. Its structure, shapes and types must not change in a step.
    """

    sim: Any
    obs: Observation


class Outcome(NamedTuple):
    """The reward, success flag and termination flag of the step that led to a state.

    Each is a scalar. Reaching the time limit does not count as termination.
    """

    reward: jax.Array
    success: jax.Array
    terminated: jax.Array


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
class _Settable:
    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True, eq=False)(cls)


class Task(_Settable, abc.ABC):
    """An environment, written as pure functions of one episode for the caller to `jit` and `vmap`.

    A subclass sets `spec`, and defines `sample_context`, `reset` and `step`. If it has no goals it
    also defines `outcome`. Subclasses are frozen dataclasses, and their `setting` fields become
    flags. A task never resets itself, and one with goals never ends before its horizon.
    """

    spec: ClassVar[TaskSpec]
    # How near the goal counts as success, unless `success` is overridden. The default learner
    # measures every length in this unit.
    tolerance: ClassVar[float] = 0.05
    # Whether all that it observes is in metres, radians and seconds, and so is far below 200.
    has_known_units: ClassVar[bool] = False
    # The key under which references keep what related tasks share.
    family: ClassVar[str] = ""
    # The Gymnasium-Robotics environment that this task ports, if any.
    stock_id: ClassVar[str | None] = None
    # Of the return by which teachers, and evaluation without goals, score an episode.
    return_discount: ClassVar[float] = 1.0
    # Whether that evaluation keeps the policy's noise.
    return_with_noise: ClassVar[bool] = False
    # Inherited settings that cannot affect this task. Giving one is an error.
    ignores: ClassVar[frozenset[str]] = frozenset()

    backend: str = "native"
    reward_type: Literal["sparse", "dense"] = setting(
        "sparse", "sparse is 0 at the goal and -1 elsewhere; dense is minus the distance"
    )
    observation_noise: float = setting(
        0.0, "standard deviation of the noise on each entry that the policy observes", at_least=0
    )
    action_delay: int = setting(0, "control steps before an action acts", at_least=0, at_most=100)
    history_steps: int = setting(
        0, "earlier observations and actions that each observation holds", at_least=0, at_most=100
    )
    deterministic: bool = setting(False, "ask XLA and Warp for repeatable results on a GPU")

    @abc.abstractmethod
    def sample_context(self, key: jax.Array) -> jax.Array:
        """Draw one episode's context from the task's own distribution, as a single array.

        The context is what may be chosen for an episode: the goal, or whatever else defines it.
        """

    @abc.abstractmethod
    def reset(self, key: jax.Array, context: jax.Array) -> State:
        """Return the first state of an episode with the given `context`.

        `key` supplies any other randomness. The result must depend on the arguments alone.
        """

    @abc.abstractmethod
    def step(self, state: State, action: jax.Array) -> State:
        """Return the state that follows `state` after one control step with `action`.

        `action` has shape `(action_size,)`. The result must have the same structure, shapes and
        types as `state`.
        """

    @final
    def start(self, key: jax.Array) -> State:
        """Return the first state of an episode whose context is drawn by `sample_context`."""
        context_key, reset_key = jax.random.split(key)
        return self.reset(reset_key, self.sample_context(context_key))

    def outcome(self, state: State) -> Outcome:
        """Return the reward, success and termination of the step that led to `state`.

        By default the reward and success come from the state's goals, and no step terminates. A
        task without goals overrides this method, and needs none of the methods that take goals.
        """
        goals = state.obs.achieved_goal, state.obs.desired_goal
        return Outcome(self.reward(*goals), self.success(*goals), jnp.zeros((), bool))

    @property
    def goal_unit(self) -> float:
        """The length that plays the part of a metre: 1,000 if `tolerance` suggests millimetres."""
        return max(1.0, unit_of(self.tolerance / Task.tolerance))

    @property
    def has_goals(self) -> bool:
        """Whether the task is goal-conditioned, which it is if `spec.goal_size` is above 0."""
        return self.spec.goal_size > 0

    @property
    def context_space(self) -> ContextSpace | None:
        """The contexts that teachers may choose from. If None, only the default teacher works."""
        return None

    @property
    def test_contexts(self) -> np.ndarray | None:
        """The contexts on which to evaluate a task without goals, one in each row.

        If this is None, as it is by default, evaluation draws contexts with `sample_context`.
        """
        return None

    def context_metrics(self, contexts: jax.Array) -> dict[str, jax.Array]:
        """Return named metrics of a batch of `contexts`, each with one number for each context.

        Training logs the median of each metric over an epoch's episodes. By default there are none.
        """
        return {}

    def effector(self, obs: Observation) -> jax.Array | None:
        """Return the position of the part that moves the object, or None if that is not known.

        It has the frame and the units of the achieved goal, whose first entries are the object's.
        """
        return None

    def network_inputs(self, obs: Observation) -> tuple[jax.Array, jax.Array]:
        """Return what an agent's networks see of `obs`: a state vector and a goal vector.

        By default these are the observation and the desired goal. `obs` is a single observation,
        and the vectors may have any length. Agents that replay then standardise them.
        """
        return obs.observation, obs.desired_goal

    def critic_hints(self, obs: Observation) -> jax.Array:
        """Return a vector of features of `obs` that ease a critic's work; by default none.

        The setting `critic_hints` appends them to the critic's goal vector. The actor never sees
        them, so they leave the policy's inputs as they are.
        """
        return jnp.zeros(0)

    def waypoint_towards(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return the goal to head for from `achieved`, on the way to `desired`; by default that.

        Shapes are as for `distance`. An agent that replays acts towards this goal and learns with
        it. Success is still judged by `desired`.
        """
        return desired

    def state_change(self, obs: Observation, later: Observation) -> jax.Array:
        """Return, as one vector, how the state changed from `obs` to `later`, a step after it.

        The lookahead critic's model predicts this vector. By default it is the difference of the
        observations, and then that of the achieved goals. `apply_change` must undo it.
        """
        moved = later.observation - obs.observation, later.achieved_goal - obs.achieved_goal
        return jnp.concatenate(moved)

    def apply_change(self, obs: Observation, change: jax.Array) -> Observation:
        """Return the observation that follows `obs` after `change`, a vector of `state_change`."""
        observed, achieved = jnp.split(change, [self.spec.observation_size])
        return obs._replace(
            observation=obs.observation + observed, achieved_goal=obs.achieved_goal + achieved
        )

    @property
    def change_weights(self) -> np.ndarray | float:
        """The weight of each entry of `state_change` in the model's loss, by default 1 for all."""
        return 1.0

    def is_beyond_recovery(self, achieved: jax.Array) -> jax.Array:
        """Return whether the object is out of reach for good, with shapes as for `distance`.

        Hindsight replay avoids such states if it has `relabel_tries` to spare, and the lookahead
        critic does not bootstrap from them. By default there are none.
        """
        return jnp.zeros(achieved.shape[:-1], bool)

    def evaluation_metrics(self, last: Observation) -> dict[str, jax.Array]:
        """Return named scalars to log, from the `last` observations of a batch of episodes.

        An agent that replays on a task with goals logs them after each evaluation.
        """
        return {}

    def without_context(self, observations: jax.Array) -> jax.Array:
        """Return the entries of `observations` that describe the world's state, not the context.

        `observations` may have leading batch axes. By default every entry is kept.
        """
        return observations

    def distance(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return the distance from the `achieved` goal to the `desired` one, by default Euclidean.

        Both have shape `(..., goal_size)`, with any leading batch axes. The result has shape
        `(...)`.
        """
        return jnp.linalg.norm(achieved - desired, axis=-1)

    def success(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return whether `achieved` reaches the goal `desired`, with shapes as for `distance`.

        By default it does if their distance is below `tolerance`.
        """
        return self.distance(achieved, desired) < self.tolerance

    def reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return the reward for being at `achieved` when the goal is `desired`.

        Shapes are as for `distance`. The sparse reward is 0 on success and -1 otherwise. The dense
        reward is minus the distance.
        """
        if self.reward_type == "dense":
            return -self.distance(achieved, desired)
        return self.success(achieved, desired) - 1.0

    def replay_reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return the rewards of a replayed training batch, which by default are those of `reward`.

        `achieved` and `desired` have shape `(batch, goal_size)`, and the result has shape
        `(batch,)`.
        """
        return self.reward(achieved, desired)

    @property
    def reward_range(self) -> tuple[float, float]:
        """The lowest and highest reward of one step, which agents use to clip their targets."""
        if not self.has_goals:
            return -jnp.inf, jnp.inf
        return (-1.0 if self.reward_type == "sparse" else -jnp.inf, 0.0)

    def goal_features(self, goals: jax.Array) -> jax.Array:
        """Return the part of each of `goals` by which replay strategies compare episodes.

        `goals` has shape `(..., goal_size)`, and the result `(..., feature_size)`. By default this
        is the quaternion of a `rotation` goal, and the whole of any other goal.
        """
        return goals[..., 3:] if self.spec.goal_type == "rotation" else goals

    @property
    def symmetry(self) -> Symmetry:
        """The task's symmetry, which the setting `mirror` uses.

        It may be approximate. By default a task declares none.
        """
        return Symmetry()

    def faults(self, state: State) -> dict[str, jax.Array]:
        """Return named counts of simulation faults, such as dropped contacts, up to `state`.

        Each count covers the episode so far. Training sums them over episodes and logs them.
        """
        return {}

    def raise_on_faults(self, faults: Mapping[str, float]) -> None:
        """Raise an error if the summed counts in `faults` make the results worthless.

        This runs on the host, outside `jit`. By default it never raises.
        """

    def notes(self) -> list[str]:
        """Return what a user should know before training on this task, one line for each note."""
        return []

    def provenance(self) -> dict[str, Any]:
        """Return facts for a run to record, so that results of unlike physics are never pooled."""
        return {}
