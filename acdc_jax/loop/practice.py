"""What the loops on episodes of any length share: collecting, teaching and evaluating."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.agents.base import Agent, AgentAsStudent
from acdc_jax.data import Metrics, Progress, Steps
from acdc_jax.exam import examine
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.schedules import StreamSchedule
from acdc_jax.loop.teaching import Lesson, teach, teaching_metrics
from acdc_jax.rollout import Act
from acdc_jax.streams import Propose, Streams, Stretch
from acdc_jax.teachers.base import Teacher


class Log(NamedTuple):
    """What a stretch leaves to be logged."""

    lesson: Lesson
    succeeded: jax.Array
    faults: Metrics


class Practice(NamedTuple):
    """`state`, below, is a trainer's: it has an `agent`, a `teacher` and `streams`."""

    schedule: StreamSchedule
    agent: Agent
    teacher: Teacher
    seed: Any

    def init(self) -> tuple[Any, Any, Streams]:
        teacher = self.teacher.init(key_for(self.seed, Purpose.TEACHER))
        task, width = self.schedule.task, self.schedule.num_envs
        key = key_for(self.seed, Purpose.FIRST_EPISODES)
        streams = Streams.start(task, width, self._proposals(teacher), key)
        return self.agent.init(key_for(self.seed, Purpose.AGENT)), teacher, streams

    def collect(self, state: Any, act: Act, cycle: jax.Array) -> tuple[Any, Steps, Log]:
        """A cycle's steps, in stretches. After each, the teacher sees the episodes that ended."""
        task, student = self.schedule.task, AgentAsStudent(self.agent, state.agent)
        schedule, length = self.schedule, self.schedule.steps_per_rollout

        def run_stretch(carry: tuple[Any, Streams], number: jax.Array) -> tuple[tuple, tuple]:
            teacher, streams = carry
            key = key_for(self.seed, Purpose.EXPLORATION, cycle, number)
            streams, steps, faults = streams.advance(
                task, act, self._proposals(teacher), length, key
            )
            clock = (cycle % schedule.cycles_per_epoch * schedule.stretches + number) * length
            stretch = Stretch(streams.recent, steps, clock, task.spec.action_limit)
            key = key_for(self.seed, Purpose.TEACHING, cycle, number)
            teacher, totals = teach(self.teacher, teacher, student, stretch, key)
            streams = streams.remember(steps, clock)
            lesson = Lesson(steps.context, stretch.complete, totals)
            log = Log(lesson, jnp.sum(steps.outcome.success & steps.ended), faults)
            return (teacher, streams), (steps, log)

        carry, numbers = (state.teacher, state.streams), jnp.arange(self.schedule.stretches)
        (teacher, streams), (steps, log) = jax.lax.scan(run_stretch, carry, numbers)
        steps = jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), steps)
        return state._replace(teacher=teacher, streams=streams), steps, log

    def conclude(self, state: Any, logs: Log, epoch: jax.Array) -> tuple[Any, Metrics]:
        """Evaluate, and return the state to keep and the epoch's metrics."""
        schedule = self.schedule
        numbers = jnp.arange(schedule.eval_episodes)
        keys = jax.vmap(lambda n: key_for(self.seed, Purpose.EVALUATION, epoch, n))(numbers)

        def act(obs: Any, explore: jax.Array, key: jax.Array) -> jax.Array:
            return self.agent.act(state.agent, obs, explore, Progress.none(), key)

        with jax.named_scope("evaluate"):
            scores, faults, live, simulated = examine(schedule.task, act, keys, schedule.eval_lanes)
        practised = float(schedule.steps_per_epoch)
        streams = state.streams.in_order(schedule.steps_per_epoch // schedule.num_envs)
        metrics = teaching_metrics(self.teacher, state.teacher, logs.lesson) | {
            "episodes": state.streams.finished,
            **scores,
            "train_success_rate": logs.succeeded.sum() / logs.lesson.complete.sum(),
            "live_share": (practised + live) / (practised + simulated),
            **{name: counts.sum() + faults[name] for name, counts in logs.faults.items()},
        }
        return state._replace(streams=streams), metrics

    def _proposals(self, teacher: Any) -> Propose:
        return lambda number, key: self.teacher.propose(teacher, number, key)
