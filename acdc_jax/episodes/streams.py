"""Episodes of any length, back to back, so that no step is padding."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.task import Outcome, State, Task
from acdc_jax.core.data import Attempt, Metrics, Steps
from acdc_jax.core.trees import where
from acdc_jax.episodes.rollout import Act, checked_step, is_valid, restarted

# A context, from the number of its episode and a key.
Propose = Callable[[jax.Array, jax.Array], jax.Array]


class Envs(NamedTuple):
    """The state, context and step count of each episode under way, along the first axis."""

    state: State
    context: jax.Array
    age: jax.Array


class Streams(NamedTuple):
    """Environments that each start a new episode as soon as one ends."""

    envs: Envs
    begun: jax.Array
    # A horizon of each environment's last steps, which holds every episode's start. It is a ring
    # while an epoch runs, so that nothing copies it, and is in order between epochs.
    recent: Steps

    @classmethod
    def start(cls, task: Task, width: int, propose: Propose, key: jax.Array) -> "Streams":
        """Begin an episode in each of `width` environments, on contexts from `propose`."""
        envs = _fresh(task, propose, jnp.arange(width), key)
        obs, no = envs.state.obs, jnp.zeros(width, bool)
        action, outcome = jnp.zeros((width, task.spec.action_size)), Outcome(1.0 * no, no, no)
        blank = Steps(obs, action, outcome, obs, envs.context, envs.age, no, no)
        shape = (task.spec.horizon,)
        recent = jax.tree.map(lambda x: jnp.zeros(shape + x.shape, x.dtype), blank)
        return cls(envs, jnp.full((), width, jnp.int32), recent)

    @property
    def finished(self) -> jax.Array:
        """The number of episodes that have ended so far."""
        return self.begun - len(self.envs.age)

    def advance(
        self, task: Task, act: Act, propose: Propose, length: int, key: jax.Array
    ) -> tuple["Streams", Steps, Metrics]:
        """Take `length` steps in each environment, with actions from `act`.

        Return the new streams, the steps, and the summed faults of the episodes that ended.
        """
        width, (start_key, action_key) = len(self.envs.age), jax.random.split(key)
        # One vectorised draw of as many starts as could be needed is cheaper than one a step.
        most = width * math.ceil(length / task.spec.shortest_episode)
        waiting = _fresh(task, propose, self.begun + jnp.arange(most), start_key)

        def step(carry: tuple[Envs, jax.Array], keys: jax.Array) -> tuple[tuple, tuple]:
            envs, used = carry
            envs, steps = _step(task, envs, jax.vmap(act)(envs.state.obs, keys))
            faults = jax.vmap(task.faults)(envs.state)
            faults = {name: count.sum(where=steps.ended) for name, count in faults.items()}
            envs = restarted(task, steps.ended, waiting, used + jnp.cumsum(steps.ended) - 1, envs)
            return (envs, used + steps.ended.sum()), (steps, faults)

        keys = jax.random.split(action_key, (length, width))
        with jax.named_scope("steps"):
            (envs, used), (steps, faults) = jax.lax.scan(step, (self.envs, jnp.array(0)), keys)
        faults["dropped_episodes"] = ~steps.valid
        return Streams(envs, self.begun + used, self.recent), steps, jax.tree.map(jnp.sum, faults)

    def remember(self, steps: Steps, clock: jax.Array) -> "Streams":
        """Return the streams with `steps` written over the oldest recent ones.

        `clock` counts the steps that each environment took in this epoch before them.
        """
        horizon, length = len(self.recent.age), len(steps.age)
        kept = np.arange(max(0, length - horizon), length)

        def write(ring: jax.Array, new: jax.Array) -> jax.Array:
            return ring.at[(clock + kept) % horizon].set(new[kept], unique_indices=True)

        return self._replace(recent=jax.tree.map(write, self.recent, steps))

    def in_order(self, clock: int) -> "Streams":
        """Return the streams with the ring `recent` turned so that its oldest step is first.

        `clock` counts each environment's steps in this epoch. They move in place, block by block.
        """
        horizon = len(self.recent.age)
        size, shift = math.gcd(horizon, clock), clock % horizon
        if not shift:
            return self

        def block(ring: Steps, turn: jax.Array | int) -> Steps:
            start = -turn * shift % horizon
            return jax.tree.map(lambda x: jax.lax.dynamic_slice_in_dim(x, start, size), ring)

        # Each block is read a turn early. XLA would copy a ring that one turn reads, then writes.
        def pass_on(turn: jax.Array, carry: tuple[Steps, ...]) -> tuple[Steps, ...]:
            (ring, held, displaced), start = carry, -turn * shift % horizon
            put = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=0)
            ring = jax.tree.map(put, ring, held)
            return ring, displaced, block(ring, turn + 1)

        first = self.recent, block(self.recent, 0), block(self.recent, 1)
        recent, *_ = jax.lax.fori_loop(1, horizon // size + 1, pass_on, first)
        return self._replace(recent=recent)


class Segment(NamedTuple):
    """New steps and the ring of those before them, which give the valid episodes that ended."""

    before: Steps
    steps: Steps
    clock: jax.Array  # The steps that each environment had taken in this epoch, before these.
    action_limit: float

    @property
    def complete(self) -> jax.Array:
        """A flat mask of the steps at which a valid episode ended."""
        return (self.steps.ended & self.steps.valid).ravel()

    def attempt(self, index: jax.Array) -> Attempt:
        """Return the episode that ended at this index of `complete`."""
        horizon, (time, env) = len(self.before.age), jnp.divmod(index, self.steps.age.shape[1])
        length = self.steps.age[time, env] + 1
        times = jnp.minimum(time + 1 - length + jnp.arange(horizon), time)
        earlier = jax.tree.map(lambda x: x[(self.clock + times) % horizon, env], self.before)
        own = where(times < 0, earlier, jax.tree.map(lambda x: x[times.clip(0), env], self.steps))
        obs = jax.tree.map(lambda a, b: jnp.concatenate([a[:1], b]), own.obs, own.next_obs)
        action = own.action.clip(-self.action_limit, self.action_limit)
        return Attempt.of(own.context[0], obs, action, own.outcome, length)


def _fresh(task: Task, propose: Propose, numbers: jax.Array, key: jax.Array) -> Envs:
    context_keys, reset_keys = jax.random.split(key, (2, len(numbers)))
    contexts = jax.vmap(propose)(numbers, context_keys)
    return Envs(jax.vmap(task.reset)(reset_keys, contexts), contexts, jnp.zeros_like(numbers))


def _step(task: Task, envs: Envs, action: jax.Array) -> tuple[Envs, Steps]:
    state = jax.vmap(functools.partial(checked_step, task))(
        envs.state, task.spec.clip_action(action)
    )
    outcome = jax.vmap(task.outcome)(state)
    seen = envs.state.obs, action, outcome, state.obs
    valid = is_valid(seen, task)
    obs, action, outcome, next_obs = where(valid, seen, jax.tree.map(jnp.zeros_like, seen))
    ended = outcome.terminated | (envs.age + 1 == task.spec.horizon) | ~valid
    steps = Steps(obs, action, outcome, next_obs, envs.context, envs.age, ended, valid)
    return Envs(state, envs.context, envs.age + 1), steps
