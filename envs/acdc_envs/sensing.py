"""What lies between a policy and any task: noisy sensors, late actions, and a memory of both.

The task itself goes on seeing its true state, and so its rewards and its success are as before.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.robot import factors_in
from acdc_envs.symmetry import Mirror, Reflection, Symmetry
from acdc_envs.task import Observation, Outcome, State, Task, TaskSpec

_SETTINGS = ("observation_noise", "action_delay", "history_steps")
# Folded into an episode's key, so that it has the same start with and without noise.
_NOISE_KEYS = 2**31 - 2


class Sensed(NamedTuple):
    """The `State.sim` of a task with noise, a delay or a history."""

    true: State  # The task's own state.
    key: jax.Array  # The bits of the key for the next noise.
    goal_error: jax.Array  # The noise on the achieved goal, as the policy sees that.
    pending: jax.Array  # The actions that are still on their way, oldest first.


@dataclasses.dataclass(frozen=True, eq=False)
class Sensing:
    """The members of `task` that noise, a delay and a history change.

    An observation is the task's own with noise, and then each earlier one with its action, newest
    first. The achieved goal stays true, since replay computes rewards from it.

    A learner's observations go on with what it must store and no policy is given: so many `factors`
    of the physics, and `error_size` entries of noise to add to the achieved goal.
    """

    task: Task
    factors: int = 0
    error_size: int = 0

    @functools.cached_property
    def spec(self) -> TaskSpec:
        """The task's sizes, with the longer observation."""
        size = self.policy_size + self.factors + self.error_size
        return dataclasses.replace(self.task.spec, observation_size=size)

    @property
    def policy_size(self) -> int:
        """The length of the observation that a policy is given."""
        own, steps = self.task.spec, self.task.history_steps
        return own.observation_size + steps * (own.observation_size + own.action_size)

    start = Task.start

    def sample_context(self, key: jax.Array) -> jax.Array:
        """Draw one of the task's contexts."""
        return self.task.sample_context(key)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        """Return the first state of an episode."""
        return self.first(self.task.reset(key, context), jax.random.fold_in(key, _NOISE_KEYS))

    def step(self, state: State, action: jax.Array) -> State:
        """Return the state after `action` is sent, and the one that is due has acted."""
        return self.later(state, action, self.task.step(state.sim.true, self.due(state, action)))

    def first(self, true: State, key: jax.Array) -> State:
        """Sense an episode's first state. It seems to follow a time of rest with zero actions."""
        still = jnp.zeros(self.task.spec.action_size)
        seen, sim = self._measured(true, key, jnp.tile(still, (self.task.action_delay, 1)))
        return self._state(sim, seen, jnp.tile(jnp.append(seen, still), self.task.history_steps))

    def due(self, state: State, action: jax.Array) -> jax.Array:
        """Return the action that acts in the step in which `action` is sent."""
        return state.sim.pending[0] if self.task.action_delay else action

    def later(self, state: State, action: jax.Array, true: State) -> State:
        """Sense `true`, the task's state in the step after `action` was sent in `state`."""
        action, key = self.spec.clip_action(action), jax.random.wrap_key_data(state.sim.key)
        seen, sim = self._measured(true, key, jnp.vstack([state.sim.pending, action])[1:])
        return self._state(sim, seen, self._history_after(state.obs, action))

    def outcome(self, state: State) -> Outcome:
        """Return the outcome of the true state."""
        return self.task.outcome(state.sim.true)

    def faults(self, state: State) -> dict[str, jax.Array]:
        """Return the faults of the true state."""
        return self.task.faults(state.sim.true)

    def for_policy(self, obs: Observation) -> Observation:
        """Return what a policy was given at `obs`, which may be a learner's and have batch axes."""
        seen = obs.observation[..., : self.policy_size]
        error = obs.observation[..., self.policy_size + self.factors :][..., : self.error_size]
        achieved = obs.achieved_goal + error if error.size else obs.achieved_goal
        return obs._replace(observation=seen, achieved_goal=achieved)

    def network_inputs(self, obs: Observation) -> tuple[jax.Array, jax.Array]:
        """Return the task's inputs, with the history after the state's."""
        obs = self.for_policy(obs)
        state, goal = self.task.network_inputs(self._newest(obs))
        return jnp.append(state, obs.observation[self.task.spec.observation_size :]), goal

    def effector(self, obs: Observation) -> jax.Array | None:
        """Return the task's effector."""
        return self.task.effector(self._newest(obs))

    def critic_hints(self, obs: Observation) -> jax.Array:
        """Return the task's hints."""
        return self.task.critic_hints(self._newest(obs))

    def evaluation_metrics(self, last: Observation) -> dict[str, jax.Array]:
        """Return the task's metrics."""
        return self.task.evaluation_metrics(self._newest(last))

    def without_context(self, observations: jax.Array) -> jax.Array:
        """Return what the task keeps of the newest observation."""
        return self.task.without_context(observations[..., : self.task.spec.observation_size])

    def state_change(self, obs: Observation, later: Observation) -> jax.Array:
        """Return the task's change, then the action that a history gains, and then any noise.

        That is the achieved goal's own, and what a task gets by reading it from the observation.
        """
        change = self.task.state_change(self._newest(obs), self._newest(later))
        action = later.observation[2 * self.task.spec.observation_size :][: self._action_entries]
        read = self.task.apply_change(self._newest(obs), change)
        noise = [one.achieved_goal - later.achieved_goal for one in (self.for_policy(later), read)]
        return jnp.concatenate([change, action, *(noise if self.task.observation_noise else ())])

    def apply_change(self, obs: Observation, change: jax.Array) -> Observation:
        """Return the observation after `change`. Its achieved goal is true, for the reward."""
        own, added = jnp.split(change, [len(change) - self._added_entries])
        action, noise = jnp.split(added, [self._action_entries])
        error, misread = jnp.split(noise, 2)
        later = self.task.apply_change(self._newest(obs), own)
        stored = obs.observation[self.policy_size :][: self.factors], error[: self.error_size]
        seen = jnp.concatenate([later.observation, self._history_after(obs, action), *stored])
        achieved = later.achieved_goal - misread if noise.size else later.achieved_goal
        return later._replace(observation=seen, achieved_goal=achieved)

    @property
    def change_weights(self) -> np.ndarray | float:
        """The task's weights, and 1 for the action and the noise."""
        own = self.task.change_weights
        return np.r_[own, np.ones(self._added_entries)] if np.ndim(own) else own

    @property
    def symmetry(self) -> Symmetry:
        """The task's mirrors, which reflect the history and the noise too."""
        return Symmetry(tuple(map(self._mirror, self.task.symmetry.mirrors)))

    def _mirror(self, mirror: Mirror) -> Mirror:
        seen, goal, action = mirror
        parts = [seen, *[seen, action] * self.task.history_steps]
        parts += [Reflection(np.ones(self.factors), np.zeros(self.factors))]
        parts += [Reflection(goal.signs[: self.error_size], np.zeros(self.error_size))]
        return Mirror(Reflection(*np.hstack(parts)), goal, action)

    def _measured(self, true: State, key: jax.Array, pending: Any) -> tuple[jax.Array, Sensed]:
        seen, error = true.obs.observation, jnp.zeros(self.spec.goal_size)
        if deviation := self.task.observation_noise:
            key, noise_key = jax.random.split(key)
            noise = deviation * jax.random.normal(noise_key, (len(seen) + len(error),))
            seen, error = seen + noise[: len(seen)], noise[len(seen) :]
        return seen, Sensed(true, jax.random.key_data(key), error, pending)

    def _state(self, sim: Sensed, seen: jax.Array, history: jax.Array) -> State:
        stored = factors_in(sim.true)[: self.factors], sim.goal_error[: self.error_size]
        observation = jnp.concatenate([seen, history, *stored])
        return State(sim, sim.true.obs._replace(observation=observation))

    def _history_after(self, obs: Observation, action: jax.Array) -> jax.Array:
        newest, earlier = jnp.split(obs.observation, [self.task.spec.observation_size])
        return jnp.concatenate([newest, action, earlier])[: self.policy_size - len(newest)]

    def _newest(self, obs: Observation) -> Observation:
        return obs._replace(observation=obs.observation[..., : self.task.spec.observation_size])

    @property
    def _action_entries(self) -> int:
        return self.spec.action_size if self.task.history_steps else 0

    @property
    def _added_entries(self) -> int:
        return self._action_entries + 2 * self.spec.goal_size * (self.task.observation_noise > 0)


_REPLACED = {"spec", *(name for name in vars(Sensing).keys() & vars(Task) if name[0] != "_")}


@functools.cache  # Compiled programs are cached by the task's identity.
def with_sensing(task: Task, factors: int = 0, error_size: int = 0) -> Task:
    """Return `task` with the noise, the delay and the history that its settings ask for, if any.

    The result passes for `task`, and has a `Sensing`'s members in place of its own.
    """
    sensing, cls = Sensing(task, factors, error_size), type(task)
    for name in _SETTINGS:  # A class that reads its own would get the noise or the delay twice.
        if any(name in vars(base) for base in cls.__mro__ if base is not Task):
            raise UsageError(f"{cls.__name__} and acdc both use {name}: rename yours")
    if not (factors or any(getattr(task, name) for name in _SETTINGS)):
        return task

    def member(_: Task, name: str) -> Any:
        return (
            sensing if name == "_sensing" else getattr(sensing if name in _REPLACED else task, name)
        )

    names = {name: getattr(cls, name) for name in ("__module__", "__qualname__")}
    return object.__new__(type(cls.__name__, (cls,), names | {"__getattribute__": member}))


def sensing_of(task: Task) -> Sensing | None:
    """Return what `with_sensing` put around `task`, if anything."""
    return getattr(task, "_sensing", None)


def unwrapped(task: Task) -> Task:
    """Return `task` as its own class wrote it, without any noise, delay or history."""
    return sensing.task if (sensing := sensing_of(task)) else task


def for_learner(task: Task, factors: int) -> Task:
    """Return `task` with observations that also hold so many `factors`, and its goals' noise."""
    error_size = task.spec.goal_size if task.observation_noise else 0
    return with_sensing(unwrapped(task), factors, error_size) if factors or error_size else task


def for_policy(task: Task, obs: Observation) -> Observation:
    """Return what a policy was given at `obs`, which may be a learner's observation of `task`."""
    return sensing.for_policy(obs) if (sensing := sensing_of(task)) else obs


def true_state(state: State) -> State:
    """Return the task's own state, whether or not `state` has noise, a delay or a history."""
    return state.sim.true if isinstance(state.sim, Sensed) else state


def seen_in(state: State) -> Observation:
    """Return what a policy is given in `state`, where the achieved goal has its noise too."""
    if not isinstance(state.sim, Sensed):
        return state.obs
    return state.obs._replace(achieved_goal=state.obs.achieved_goal + state.sim.goal_error)
