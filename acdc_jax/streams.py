"""Episodes of any length, back to back, so that no step is padding."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.task import Outcome, State, Task
from acdc_jax.data import Attempt, Metrics, Steps
from acdc_jax.rollout import Act, is_sound
from acdc_jax.trees import take, where

# A context, from the number of its episode and a key.
Propose = Callable[[jax.Array, jax.Array], jax.Array]


class Lanes(NamedTuple):
    """The episodes under way, along the first axis."""

    state: State
    context: jax.Array
    age: jax.Array


class Streams(NamedTuple):
    lanes: Lanes
    begun: jax.Array
    recent: Steps  # A horizon of each lane's last steps, in which every episode's start still is.

    @classmethod
    def start(cls, task: Task, width: int, propose: Propose, key: jax.Array) -> "Streams":
        lanes = _fresh(task, propose, jnp.arange(width), key)
        obs, no = lanes.state.obs, jnp.zeros(width, bool)
        action, outcome = jnp.zeros((width, task.spec.action_size)), Outcome(1.0 * no, no, no)
        blank = Steps(obs, action, outcome, obs, lanes.context, lanes.age, no, no)
        shape = (task.spec.horizon,)
        recent = jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), blank)
        return cls(lanes, jnp.full((), width, jnp.int32), recent)

    @property
    def finished(self) -> jax.Array:
        return self.begun - len(self.lanes.age)

    def advance(
        self, task: Task, act: Act, propose: Propose, length: int, key: jax.Array
    ) -> tuple["Streams", "Stretch", Metrics]:
        """`length` steps in every lane, and the faults of the episodes that ended."""
        width, (start_key, action_key) = len(self.lanes.age), jax.random.split(key)
        # One vectorised draw of as many starts as could be needed is cheaper than one a step.
        most = width * math.ceil(length / task.spec.shortest_episode)
        waiting = _fresh(task, propose, self.begun + jnp.arange(most), start_key)

        def step(carry: tuple[Lanes, jax.Array], keys: jax.Array) -> tuple[tuple, tuple]:
            lanes, used = carry
            lanes, steps = _step(task, lanes, jax.vmap(act)(lanes.state.obs, keys))
            faults = jax.vmap(task.faults)(lanes.state)
            faults = {name: count.sum(where=steps.ended) for name, count in faults.items()}
            following = take(waiting, used + jnp.cumsum(steps.ended) - 1)
            lanes = where(steps.ended, following, lanes)
            return (lanes, used + steps.ended.sum()), (steps, faults)

        keys = jax.random.split(action_key, (length, width))
        with jax.named_scope("steps"):
            (lanes, used), (steps, faults) = jax.lax.scan(step, (self.lanes, jnp.array(0)), keys)
        stretch = Stretch(self.recent, steps, task.spec.action_limit)
        recent = jax.tree.map(lambda field: field[length:], stretch.joined)
        faults["dropped_episodes"] = ~steps.sound
        return Streams(lanes, self.begun + used, recent), stretch, jax.tree.map(jnp.sum, faults)


class Stretch(NamedTuple):
    """New steps, and a horizon of those before them. It gives the sound episodes that ended."""

    before: Steps
    steps: Steps
    action_limit: float

    @property
    def joined(self) -> Steps:
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), self.before, self.steps)

    @property
    def complete(self) -> jax.Array:
        return (self.steps.ended & self.steps.sound).ravel()

    def attempt(self, index: jax.Array) -> Attempt:
        """The episode that ended at this index of `complete`."""
        horizon, (time, lane) = len(self.before.age), jnp.divmod(index, self.steps.age.shape[1])
        length, end = self.steps.age[time, lane] + 1, horizon + time
        times = jnp.minimum(end + 1 - length + jnp.arange(horizon), end)
        own = jax.tree.map(lambda field: field[times, lane], self.joined)
        obs = jax.tree.map(lambda a, b: jnp.concatenate([a[:1], b]), own.obs, own.next_obs)
        action = own.action.clip(-self.action_limit, self.action_limit)
        return Attempt.of(own.context[0], obs, action, own.outcome, length)


def _fresh(task: Task, propose: Propose, numbers: jax.Array, key: jax.Array) -> Lanes:
    context_keys, reset_keys = jax.random.split(key, (2, len(numbers)))
    contexts = jax.vmap(propose)(numbers, context_keys)
    return Lanes(jax.vmap(task.reset)(reset_keys, contexts), contexts, jnp.zeros_like(numbers))


def _step(task: Task, lanes: Lanes, action: jax.Array) -> tuple[Lanes, Steps]:
    state = jax.vmap(task.step)(lanes.state, task.spec.clip_action(action))
    outcome = jax.vmap(task.outcome)(state)
    seen = lanes.state.obs, action, outcome, state.obs
    sound = is_sound(seen)
    obs, action, outcome, next_obs = where(sound, seen, jax.tree.map(jnp.zeros_like, seen))
    ended = outcome.terminated | (lanes.age + 1 == task.spec.horizon) | ~sound
    steps = Steps(obs, action, outcome, next_obs, lanes.context, lanes.age, ended, sound)
    return Lanes(state, lanes.context, lanes.age + 1), steps
