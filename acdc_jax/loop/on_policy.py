"""The loop of an agent that learns from the steps it has just taken."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.agents.ppo import Ppo, PpoState
from acdc_jax.data import Metrics, Progress, Steps
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.practice import Practice
from acdc_jax.loop.schedules import OnPolicySchedule
from acdc_jax.streams import Streams
from acdc_jax.teachers.base import Teacher
from acdc_jax.trees import take


class OnPolicyState(NamedTuple):
    agent: PpoState
    teacher: Any
    streams: Streams


class OnPolicyTrainer(NamedTuple):
    schedule: OnPolicySchedule
    agent: Ppo
    teacher: Teacher
    seed: Any

    def init(self) -> OnPolicyState:
        return OnPolicyState(*self._practice.init())

    def epoch(self, state: OnPolicyState, index: jax.Array) -> tuple[OnPolicyState, Metrics]:
        def cycle(state: OnPolicyState, number: jax.Array) -> tuple[OnPolicyState, tuple]:
            with jax.named_scope("collect"):
                act = functools.partial(self._explore, state.agent)
                state, steps, log = self._practice.collect(state, act, number)
            with jax.named_scope("update"):
                agent, losses = self.learn(state.agent, steps, number)
            return state._replace(agent=agent), (losses, log)

        state, (losses, logs) = jax.lax.scan(cycle, state, self.schedule.cycles_of(index))
        state, metrics = self._practice.conclude(state, logs, index)
        return state, metrics | jax.tree.map(jnp.mean, losses)

    def learn(self, agent: PpoState, steps: Steps, cycle: jax.Array) -> tuple[PpoState, Metrics]:
        samples, schedule = self.agent.appraise(agent, steps), self.schedule
        keys = jax.random.split(key_for(self.seed, Purpose.LEARNING, cycle), schedule.passes)
        orders = jax.vmap(lambda key: jax.random.permutation(key, schedule.steps_per_cycle))(keys)

        def gradient_step(agent: PpoState, rows: jax.Array) -> tuple[PpoState, Metrics]:
            return self.agent.update(agent, take(samples, rows))

        return jax.lax.scan(gradient_step, agent, orders.reshape(-1, schedule.batch_size))

    @property
    def _practice(self) -> Practice:
        return Practice(self.schedule, self.agent, self.teacher, self.seed)

    def _explore(self, agent: PpoState, obs: Any, key: jax.Array) -> jax.Array:
        return self.agent.act(agent, obs, True, Progress.none(), key)
