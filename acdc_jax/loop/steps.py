"""The loop that counts in steps: of an on-policy agent, or of any agent on a task without goals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.agents.acting import choose_action
from acdc_jax.agents.base import AgentAsStudent
from acdc_jax.core.data import Batch, Metrics, Progress, Steps
from acdc_jax.core.trees import take
from acdc_jax.episodes.evaluation import evaluate_policy
from acdc_jax.episodes.streams import Propose, Segment, Streams
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.logs import reward_metrics, reward_span
from acdc_jax.loop.teaching import TeachingLog, teach, teaching_metrics
from acdc_jax.replay.ring import Ring, transitions
from acdc_jax.teachers.base import Teacher

_NORMALIZER_SAMPLE = 256


class StepState(NamedTuple):
    """Everything that a `StepTrainer` carries from one epoch to the next."""

    agent: Any
    teacher: Any
    streams: Streams
    buffer: Ring | None  # An on-policy agent has none.


class SegmentLog(NamedTuple):
    """A segment's teaching log, its count of successful episodes and its faults, for the log."""

    teaching: TeachingLog
    succeeded: jax.Array
    faults: Metrics


class StepTrainer(NamedTuple):
    """One run whose episodes may have any length, and run on from one cycle into the next."""

    schedule: Any  # The `StepSchedule` that suits the subclass.
    agent: Any
    teacher: Teacher
    seed: Any

    def init(self) -> StepState:
        """Return the run's state before its first epoch."""
        teacher = self.teacher.init(key_for(self.seed, Purpose.TEACHER))
        task, width = self.schedule.task, self.schedule.num_envs
        key = key_for(self.seed, Purpose.FIRST_EPISODES)
        streams = Streams.start(task, width, self._proposals(teacher), key)
        return StepState(self.agent.init(key_for(self.seed, Purpose.AGENT)), teacher, streams, None)

    def epoch(self, state: StepState, index: jax.Array) -> tuple[StepState, Metrics]:
        """Run the cycles of epoch `index`, then evaluate. Return the next state and the metrics."""

        def cycle(state: StepState, number: jax.Array) -> tuple[StepState, tuple]:
            with jax.named_scope("collect"):
                state, steps, log = self.collect(state, number)
            state, (losses, span) = self.learn(state, steps, number)
            return state, (losses, span, log)

        state, (losses, spans, logs) = jax.lax.scan(cycle, state, self.schedule.cycles_of(index))
        metrics = self._evaluate(state, logs, index) | jax.tree.map(jnp.mean, losses)
        metrics |= {} if spans is None else reward_metrics(spans)
        streams = state.streams.in_order(self.schedule.steps_per_epoch // self.schedule.num_envs)
        return state._replace(streams=streams), metrics

    def collect(self, state: StepState, cycle: jax.Array) -> tuple[StepState, Steps, SegmentLog]:
        """Take the steps of `cycle`, and return the new state, those steps and their log.

        They are taken in segments, and after each the teacher sees the episodes that ended in it.
        """
        task, student = self.schedule.task, AgentAsStudent(self.agent, state.agent)
        schedule, length = self.schedule, self.schedule.steps_per_rollout

        def explore(obs: Any, key: jax.Array) -> jax.Array:
            return self.explore(state, obs, cycle, key)

        def run_segment(carry: tuple[Any, Streams], number: jax.Array) -> tuple[tuple, tuple]:
            teacher, streams = carry
            key = key_for(self.seed, Purpose.EXPLORATION, cycle, number)
            streams, steps, faults = streams.advance(
                task, explore, self._proposals(teacher), length, key
            )
            clock = (cycle % schedule.cycles_per_epoch * schedule.segments + number) * length
            segment = Segment(streams.recent, steps, clock, task.spec.action_limit)
            key = key_for(self.seed, Purpose.TEACHING, cycle, number)
            teacher, totals = teach(self.teacher, teacher, student, segment, key)
            streams = streams.remember(steps, clock)
            teaching = TeachingLog(steps.context, segment.complete, totals)
            log = SegmentLog(teaching, jnp.sum(steps.outcome.success & steps.ended), faults)
            return (teacher, streams), (steps, log)

        carry, numbers = (state.teacher, state.streams), jnp.arange(schedule.segments)
        (teacher, streams), (steps, log) = jax.lax.scan(run_segment, carry, numbers)
        steps = jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), steps)
        return state._replace(teacher=teacher, streams=streams), steps, log

    def explore(self, state: StepState, obs: Any, cycle: jax.Array, key: jax.Array) -> jax.Array:
        """Return the action that training takes for one observation in `cycle`."""
        return self.agent.explore(state.agent, obs, self._progress(state, cycle), key)

    def learn(self, state: StepState, steps: Steps, cycle: jax.Array) -> tuple[StepState, tuple]:
        """Learn from a cycle's `steps`. Also return the losses, and any stored rewards' span."""
        raise NotImplementedError

    def _evaluate(self, state: StepState, logs: SegmentLog, epoch: jax.Array) -> Metrics:
        schedule = self.schedule
        numbers = jnp.arange(schedule.eval_episodes)
        keys = jax.vmap(lambda n: key_for(self.seed, Purpose.EVALUATION, epoch, n))(numbers)

        def act(obs: Any, explore: jax.Array, key: jax.Array) -> jax.Array:
            return choose_action(self.agent, state.agent, obs, explore, Progress.none(), key)

        with jax.named_scope("evaluate"):
            evaluated = evaluate_policy(schedule.task, act, keys, schedule.eval_envs)
        trained = float(schedule.steps_per_epoch)
        return teaching_metrics(self.teacher, state.teacher, logs.teaching) | {
            "episodes": state.streams.finished,
            **evaluated.scores,
            "train_success_rate": logs.succeeded.sum() / logs.teaching.complete.sum(),
            "live_share": (trained + evaluated.live_steps) / (trained + evaluated.simulated_steps),
            **{name: counts.sum() + evaluated.faults[name] for name, counts in logs.faults.items()},
        }

    def _progress(self, state: StepState, cycle: jax.Array, number: Any = 0) -> Progress:
        """Before gradient step `number` of a cycle."""
        updates, cycles = self.schedule.updates_per_cycle, self.schedule.cycles_per_epoch
        done = cycle * updates + number, cycle % cycles * updates + number
        return Progress(state.streams.finished, *done)

    def _proposals(self, teacher: Any) -> Propose:
        return lambda number, key: self.teacher.propose(teacher, number, key)


class OnPolicyTrainer(StepTrainer):
    """A run that makes shuffled passes over each cycle's steps, and then discards them."""

    @jax.named_scope("update")
    def learn(self, state: StepState, steps: Steps, cycle: jax.Array) -> tuple[StepState, tuple]:
        agent, schedule = state.agent, self.schedule
        agent = self.agent.observe_steps(agent, steps)
        samples = self.agent.prepare(agent, steps)
        keys = jax.random.split(key_for(self.seed, Purpose.LEARNING, cycle), schedule.passes)
        orders = jax.vmap(lambda key: jax.random.permutation(key, schedule.steps_per_cycle))(keys)
        minibatches = orders.reshape(-1, schedule.batch_size)

        def gradient_step(agent: Any, turn: tuple) -> tuple[Any, Metrics]:
            number, rows = turn
            key = key_for(self.seed, Purpose.MINIBATCH, cycle, number)
            return self.agent.update(
                agent, take(samples, rows), self._progress(state, cycle, number), key
            )

        turns = jnp.arange(len(minibatches)), minibatches
        agent, losses = jax.lax.scan(gradient_step, agent, turns)
        return state._replace(agent=agent), (losses, None)


class GoalFreeTrainer(StepTrainer):
    """A run that starts with random actions, stores single steps and replays them uniformly."""

    def init(self) -> StepState:
        state = super().init()
        example, _ = jax.eval_shape(self._transitions, state.streams.recent)
        return state._replace(buffer=Ring.empty(example, self.schedule.buffer_size))

    def explore(self, state: StepState, obs: Any, cycle: jax.Array, key: jax.Array) -> jax.Array:
        action = super().explore(state, obs, cycle, key)
        is_early = cycle < self.schedule.random_steps / self.schedule.steps_per_cycle
        return jnp.where(is_early, jax.random.uniform(key, action.shape, minval=-1), action)

    def learn(self, state: StepState, steps: Steps, cycle: jax.Array) -> tuple[StepState, tuple]:
        with jax.named_scope("store"):
            assert state.buffer is not None
            new, valid = self._transitions(steps)
            buffer, span = state.buffer.insert(new, valid), reward_span(new.reward, valid)
        agent, losses = self._update(state, buffer, cycle)
        return state._replace(agent=agent, buffer=buffer), (losses, span)

    @jax.named_scope("update")
    def _update(self, state: StepState, buffer: Ring, cycle: jax.Array) -> tuple[Any, Metrics]:
        agent, schedule = state.agent, self.schedule
        key = key_for(self.seed, Purpose.LEARNING, cycle)
        if schedule.normalize_inputs:
            agent = self.agent.observe(agent, buffer.sample(_NORMALIZER_SAMPLE, key))

        def gradient_step(agent: Any, number: jax.Array) -> tuple[Any, Metrics]:
            sample_key, agent_key = jax.random.split(jax.random.fold_in(key, number))
            batch = buffer.sample(schedule.batch_size, sample_key)
            return self.agent.learn(agent, batch, self._progress(state, cycle, number), agent_key)

        agent, losses = jax.lax.scan(gradient_step, agent, jnp.arange(schedule.updates_per_cycle))
        return agent, jax.tree.map(jnp.mean, losses)

    def _transitions(self, steps: Steps) -> tuple[Batch, jax.Array]:
        reward = jnp.maximum(steps.outcome.reward, -self.schedule.largest_penalty)
        action = self.schedule.task.spec.clip_action(steps.action)
        steps = steps._replace(action=action, outcome=steps.outcome._replace(reward=reward))
        return transitions(steps, self.schedule.return_steps)
