"""The loop of an agent that replays single steps, on a task without goals."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
from acdc_jax.data import Batch, Metrics, Progress, Steps
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.practice import Practice
from acdc_jax.loop.rewards import reward_metrics, reward_span
from acdc_jax.loop.schedules import GoalFreeSchedule
from acdc_jax.replay.ring import Ring, transitions
from acdc_jax.streams import Streams
from acdc_jax.teachers.base import Teacher

_NORMALIZER_SAMPLE = 256


class GoalFreeState(NamedTuple):
    agent: AgentState
    teacher: Any
    streams: Streams
    buffer: Ring


class GoalFreeTrainer(NamedTuple):
    schedule: GoalFreeSchedule
    agent: OffPolicyAgent
    teacher: Teacher
    seed: Any

    def init(self) -> GoalFreeState:
        agent, teacher, streams = self._practice.init()
        example, _ = jax.eval_shape(self._transitions, streams.recent)
        return GoalFreeState(
            agent, teacher, streams, Ring.empty(example, self.schedule.buffer_size)
        )

    def epoch(self, state: GoalFreeState, index: jax.Array) -> tuple[GoalFreeState, Metrics]:
        def cycle(state: GoalFreeState, number: jax.Array) -> tuple[GoalFreeState, tuple]:
            with jax.named_scope("collect"):
                act = functools.partial(self._explore, state.agent, number)
                state, steps, log = self._practice.collect(state, act, number)
            with jax.named_scope("store"):
                new, sound = self._transitions(steps)
                buffer, span = state.buffer.insert(new, sound), reward_span(new.reward, sound)
            with jax.named_scope("update"):
                agent, losses = self.learn(state.agent, buffer, number)
            return state._replace(agent=agent, buffer=buffer), (losses, span, log)

        state, (losses, spans, logs) = jax.lax.scan(cycle, state, self.schedule.cycles_of(index))
        learning = jax.tree.map(jnp.mean, losses) | reward_metrics(spans)
        state, metrics = self._practice.conclude(state, logs, index)
        return state, metrics | learning

    def learn(
        self, agent: AgentState, buffer: Ring, cycle: jax.Array
    ) -> tuple[AgentState, Metrics]:
        schedule, key = self.schedule, key_for(self.seed, Purpose.LEARNING, cycle)
        if schedule.normalize_inputs:
            agent = self.agent.observe(agent, buffer.sample(_NORMALIZER_SAMPLE, key))

        def gradient_step(agent: AgentState, number: jax.Array) -> tuple[AgentState, Metrics]:
            sample_key, agent_key = jax.random.split(jax.random.fold_in(key, number))
            progress = Progress.none()._replace(updates=cycle * schedule.updates_per_cycle + number)
            batch = buffer.sample(schedule.batch_size, sample_key)
            return self.agent.update(agent, batch, progress, agent_key)

        agent, losses = jax.lax.scan(gradient_step, agent, jnp.arange(schedule.updates_per_cycle))
        return agent, jax.tree.map(jnp.mean, losses)

    @property
    def _practice(self) -> Practice:
        return Practice(self.schedule, self.agent, self.teacher, self.seed)

    def _explore(self, agent: AgentState, cycle: jax.Array, obs: Any, key: jax.Array) -> jax.Array:
        # Here the random start is counted in steps, so the agent's own is over.
        progress = Progress.none()._replace(episodes=jnp.array(jnp.iinfo(jnp.int32).max))
        action = self.agent.act(agent, obs, True, progress, key)
        is_early = cycle < self.schedule.random_steps / self.schedule.steps_per_cycle
        return jnp.where(is_early, jax.random.uniform(key, action.shape, minval=-1), action)

    def _transitions(self, steps: Steps) -> tuple[Batch, jax.Array]:
        reward = jnp.maximum(steps.outcome.reward, -self.schedule.largest_penalty)
        steps = steps._replace(outcome=steps.outcome._replace(reward=reward))
        return transitions(steps, self.schedule.return_steps)
