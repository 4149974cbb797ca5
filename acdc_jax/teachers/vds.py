"""Value disagreement sampling (Zhang et al. 2020): practise where Q-networks disagree."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from acdc_envs.settings import setting
from acdc_envs.task import Observation
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.core.trees import take
from acdc_jax.networks.layers import Mlp
from acdc_jax.teachers.base import Student, Teacher

_MEMBERS = 5
_ROUNDS = 3
_BATCH = 256
_Q_NETWORK = Mlp((128, 128, 128, 1), activation=jnp.tanh)
_OPTIMIZER = optax.adam(1e-3)


class Transitions(NamedTuple):
    """The steps that the teacher's Q-networks learn from, along the first axis."""

    obs: Observation
    action: jax.Array
    reward: jax.Array
    next_obs: Observation
    terminated: jax.Array


class Critics(NamedTuple):
    """The ensemble of Q-networks, and the candidate contexts with its disagreement on each."""

    params: Any
    optimizer: optax.OptState
    candidates: jax.Array
    disagreements: jax.Array


class VdsState(NamedTuple):
    """The Q-networks, their buffer of recent transitions, and the count of steps seen."""

    critics: Critics
    replay: Transitions
    steps: jax.Array


class Vds(Teacher):
    """`vds`: draws contexts in proportion to how much an ensemble of Q-networks disagrees."""

    vds_period: int = setting(4096, "steps between trainings; five periods are kept", at_least=1)
    vds_batches: int = setting(20, "gradient steps in each of a training's 3 rounds", at_least=1)
    vds_candidates: int = setting(1000, "uniform contexts to draw among", at_least=1)

    def init(self, key: jax.Array) -> VdsState:
        spec, size = self.task.spec, max(5 * self.vds_period, self.task.spec.horizon)
        widths = spec.observation_size, spec.goal_size, spec.goal_size
        obs = Observation(*(jnp.zeros((size, width)) for width in widths))
        action = jnp.zeros((size, spec.action_size))
        replay = Transitions(obs, action, jnp.zeros(size), obs, jnp.zeros(size, bool))
        keys = jax.random.split(key, 1 + _MEMBERS)
        params = jax.vmap(_Q_NETWORK.init, (0, None))(keys[1:], _inputs(obs, action)[0])
        candidates = self.space.uniform(keys[0], self.vds_candidates)
        critics = Critics(params, _OPTIMIZER.init(params), candidates, jnp.ones(len(candidates)))
        return VdsState(critics, replay, jnp.zeros((), int))

    def propose(self, state: VdsState, number: jax.Array, key: jax.Array) -> jax.Array:
        weights = state.critics.disagreements
        return jax.random.choice(key, state.critics.candidates, p=weights / weights.sum())

    def observe(
        self, state: VdsState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[VdsState, Metrics]:
        size, times = len(state.replay.reward), jnp.arange(len(attempt.reward))
        obs, next_obs = (jax.tree.map(lambda x, t=t: x[t], attempt.obs) for t in (times, times + 1))
        terminated = attempt.terminated & (times == attempt.length - 1)
        new = Transitions(obs, attempt.action, attempt.reward, next_obs, terminated)
        slots = jnp.where(attempt.live, (state.steps + times) % size, size)
        replay = jax.tree.map(lambda old, rows: old.at[slots].set(rows), state.replay, new)
        after = VdsState(state.critics, replay, state.steps + attempt.length)
        is_due = after.steps // self.vds_period > state.steps // self.vds_period
        critics = jax.lax.cond(
            is_due, lambda: self._train(after, student, key), lambda: state.critics
        )
        return after._replace(critics=critics), {}

    def metrics(self, state: VdsState) -> Metrics:
        return {"value_disagreement": state.critics.disagreements.mean()}

    def _train(self, state: VdsState, student: Student, key: jax.Array) -> Critics:
        """Each member evaluates the student's policy, on batches of its own."""
        row_key, context_key, start_key = jax.random.split(key, 3)

        def loss(params: Any, targets: Any, rows: jax.Array) -> jax.Array:
            batch = take(state.replay, rows)
            later = _q(targets, batch.next_obs, jax.vmap(student.action)(batch.next_obs))
            target = batch.reward + student.discount * ~batch.terminated * later
            return jnp.mean(jnp.square(_q(params, batch.obs, batch.action) - target))

        def run_round(start: Critics, batches: jax.Array) -> tuple[Critics, None]:
            def step(critics: Critics, rows: jax.Array) -> tuple[Critics, None]:
                gradients = jax.vmap(jax.grad(loss))(critics.params, start.params, rows)
                changes, optimizer = _OPTIMIZER.update(gradients, critics.optimizer)
                params = optax.apply_updates(critics.params, changes)
                return critics._replace(params=params, optimizer=optimizer), None

            return jax.lax.scan(step, start, batches)

        stored = jnp.minimum(state.steps, len(state.replay.reward))
        rows = jax.random.randint(row_key, (_ROUNDS, self.vds_batches, _MEMBERS, _BATCH), 0, stored)
        critics = jax.lax.scan(run_round, state.critics, rows)[0]
        candidates = self.space.uniform(context_key, self.vds_candidates)
        starts = jax.vmap(self.task.reset)(jax.random.split(start_key, len(candidates)), candidates)
        actions = jax.vmap(student.action)(starts.obs)
        values = jax.vmap(_q, (0, None, None))(critics.params, starts.obs, actions)
        return critics._replace(candidates=candidates, disagreements=values.std(axis=0))


def _inputs(obs: Observation, action: jax.Array) -> jax.Array:
    return jnp.concatenate([obs.observation, obs.desired_goal, action], axis=-1)


def _q(params: Any, obs: Observation, action: jax.Array) -> jax.Array:
    return jnp.asarray(_Q_NETWORK.apply(params, _inputs(obs, action)))[:, 0]
