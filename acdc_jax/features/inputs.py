"""What the networks see of an observation, in an agent that replays."""

import functools
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.parameters import parameters_of
from acdc_envs.plugins.locations import is_ours
from acdc_envs.sensing import for_policy, unwrapped
from acdc_envs.settings import Need, setting
from acdc_envs.task import Observation, Task
from acdc_jax.core.component import Component, inherits
from acdc_jax.core.data import Batch, blank_observation, over_batch_axes
from acdc_jax.core.statistics import SMALLEST_STD, RunningStatistics
from acdc_jax.features.hints import distance_hints
from acdc_jax.features.mirroring import mirrored
from acdc_jax.features.scaling import RAW_LIMIT, raw_inputs, standardize
from acdc_jax.features.waypoints import Steered

_NO_HINTS = np.zeros(0)


class Inputs(NamedTuple):
    """The standardised vectors that the networks see, over any leading batch axes."""

    state: Any
    goal: Any
    hints: Any = _NO_HINTS  # For the critic alone.
    factors: Any = _NO_HINTS  # Of the episode's physics, likewise.

    @property
    def for_critic(self) -> tuple[Any, Any]:
        """The two vectors that a critic takes: the state and factors, and the goal and hints."""
        return _joined(self.state, self.factors), _joined(self.goal, self.hints)


class FeatureSettings(Component):
    """The settings of `Features`. An agent inherits them, and hands them on."""

    raw_input_limit: float = setting(
        RAW_LIMIT,
        "clip of inputs before they are standardised; 0 for none",
        static=True,
        at_least=0,
    )
    normalizer_data: Literal["buffer", "new"] = setting(
        "buffer", "whether input statistics sample the whole buffer or each cycle's new episodes"
    )
    goal_difference: bool = setting(False, "also give the networks desired minus achieved goal")
    critic_hints: bool = setting(False, "also give the critic the features that the task suggests")
    distance_hints: bool = setting(False, "also tell the critic how effector, object and goal lie")
    critic_parameters: bool = setting(
        False, "also tell the critic each episode's true physics", needs=Need.VARIED_PHYSICS
    )
    mirror: bool = setting(False, "also learn from the task's mirror images of each transition")


class Features(FeatureSettings):
    """Turns observations into `Inputs`: it joins the task's vectors, adds to them, and scales them.

    `statistics` covers the state, the goal, the hints and the factors, in that order.
    """

    # Do without the inputs and waypoints of built-in tasks, whose goal vectors show the state.
    plain: bool = False

    def check(self) -> None:
        task = self.task
        mirrors = task.symmetry.mirrors if self.mirror else ()
        sizes = {len(mirror.observation.signs) for mirror in mirrors}
        if self.mirror and sizes != {task.spec.observation_size}:
            raise _unusable("mirror", "needs mirrors of the task's observation, and it has none")
        if not callable(unwrapped(task).effector):
            raise UsageError(f"{type(task).__name__} has an effector that is no method: rename it")
        blank = blank_observation(task)
        if self.critic_hints and not jax.eval_shape(task.critic_hints, blank).size:
            raise _unusable("critic_hints", "needs a task that gives some, and this one gives none")

    def inputs(self, statistics: RunningStatistics, obs: Observation) -> Inputs:
        """Return the inputs of `obs`, which may have batch axes. Its goal is taken as it is."""
        state, joined, hints, factors = self._raw(obs)
        mean, std, size = statistics.mean, statistics.std, joined.shape[-1]
        seen = standardize(joined, mean[:size], std[:size])
        hidden = standardize(_joined(hints, factors), mean[size:], std[size:])
        of_actor = seen[..., : state.shape[-1]], seen[..., state.shape[-1] :]
        return Inputs(*of_actor, hidden[..., : hints.shape[-1]], hidden[..., hints.shape[-1] :])

    def observe(self, statistics: RunningStatistics, batch: Batch) -> RunningStatistics:
        """Return `statistics` with the observations of `batch` added."""
        raw = jnp.concatenate(self._raw(self.for_learning(batch).obs)[1:], axis=-1)
        return statistics.including(raw, SMALLEST_STD)

    def for_learning(self, batch: Batch) -> Batch:
        """Return a replayed `batch`, mirrored if asked. Replay has made its goals waypoints."""
        batch = mirrored(batch, self.task.symmetry.mirrors) if self.mirror else batch
        if not self.has_waypoints:
            return batch
        sequel = batch.sequel and batch.sequel._replace(last_obs=Steered(*batch.sequel.last_obs))
        return batch._replace(
            obs=Steered(*batch.obs), next_obs=Steered(*batch.next_obs), sequel=sequel
        )

    def export(self, statistics: RunningStatistics) -> dict[str, Any]:
        """Return the arrays with which an `.npz` export makes plain inputs."""
        size, limit = len(self.blank.state) + len(self.blank.goal), self.raw_input_limit
        return ({} if limit == RAW_LIMIT else {"raw_input_limit": limit}) | {
            "input_mean": statistics.mean[:size],
            "input_std": statistics.std[:size],
            "goal_difference": self.goal_difference,
        }

    @property
    def blank(self) -> Inputs:
        """Inputs of zeros for one observation, with which to initialise a network."""
        return _blank(self)

    @property
    def has_waypoints(self) -> bool:
        """Whether the agent acts and learns with the task's waypoints in place of its goals."""
        return self._uses("waypoint_towards")

    @property
    def are_plain(self) -> bool:
        """Whether the actor's inputs start from the observation and the real goal as they are."""
        return keeps_observation(self.task, self._uses("network_inputs"), self.has_waypoints)

    def _raw(self, obs: Observation) -> tuple[jax.Array, ...]:
        """The state vector, all that the actor sees, which begins with it, hints and factors."""
        seen = for_policy(self.task, obs)
        vectors = seen.observation, seen.desired_goal
        if self._uses("network_inputs"):
            vectors = over_batch_axes(self.task.network_inputs, seen)
        state, goal = map(jnp.asarray, vectors)
        joined = raw_inputs(state, goal, seen, self.goal_difference, self.raw_input_limit)
        hints = [over_batch_axes(self.task.critic_hints, obs)] if self.critic_hints else []
        if self.distance_hints:
            hints += [over_batch_axes(functools.partial(distance_hints, self.task), obs)]
        count = len(parameters_of(self.task)) if self.critic_parameters else 0
        factors = obs.observation[..., seen.observation.shape[-1] :][..., :count]
        if factors.shape[-1] < count:  # A policy that only acts is given none, and reads none.
            factors = jnp.ones((*joined.shape[:-1], count))
        return state, joined, jnp.concatenate([joined[..., :0], *hints], axis=-1), factors

    def _uses(self, hook: str) -> bool:
        is_left_out = self.plain and is_ours(getattr(unwrapped(self.task), hook).__module__)
        return not (is_left_out or inherits(self.task, Task, hook))


@functools.cache
def keeps_observation(task: Task, own_inputs: bool = True, waypoints: bool = False) -> bool:
    """Say whether the task's inputs and waypoints, as far as they are used, change nothing."""
    task = unwrapped(task)

    def unchanged(obs: Observation) -> Observation | None:
        seen, achieved, desired = obs
        state, goal = task.network_inputs(obs) if own_inputs else (seen, desired)
        ahead = task.waypoint_towards(achieved, desired) if waypoints else desired
        return obs if state is seen and goal is ahead is desired else None

    return jax.eval_shape(unchanged, blank_observation(task)) is not None


@functools.cache
def _blank(features: Features) -> Inputs:
    state, joined, *hidden = jax.eval_shape(features._raw, blank_observation(features.task))
    sizes = state.size, joined.size - state.size, *(one.size for one in hidden)
    return Inputs(*(np.zeros(size, np.float32) for size in sizes))


def _joined(vector: Any, more: Any) -> Any:
    return jnp.concatenate([vector, more], axis=-1) if more.shape[-1] else vector


def _unusable(name: str, reason: str) -> UsageError:
    return UsageError(f"{name} {reason}. Give --{name.replace('_', '-')} false")
