"""The loop of an agent that learns from the steps it has just taken."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.agents.base import AgentAsStudent
from acdc_jax.agents.ppo import Ppo, PpoState
from acdc_jax.data import Attempt, Metrics, Progress, Steps
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.schedules import OnPolicySchedule
from acdc_jax.loop.teaching import Lesson, teach, teaching_metrics
from acdc_jax.rollout import Act, is_sound, run_episode
from acdc_jax.streams import Propose, Streams
from acdc_jax.teachers.base import Teacher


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
        teacher = self.teacher.init(key_for(self.seed, Purpose.TEACHER))
        task, width = self.schedule.task, self.schedule.num_envs
        key = key_for(self.seed, Purpose.FIRST_EPISODES)
        streams = Streams.start(task, width, self._proposals(teacher), key)
        return OnPolicyState(self.agent.init(key_for(self.seed, Purpose.AGENT)), teacher, streams)

    def epoch(self, state: OnPolicyState, index: jax.Array) -> tuple[OnPolicyState, Metrics]:
        def cycle(state: OnPolicyState, number: jax.Array) -> tuple[OnPolicyState, tuple]:
            with jax.named_scope("collect"):
                state, (steps, lessons, faults) = self.collect(state, number)
            with jax.named_scope("update"):
                agent, losses = self.learn(state.agent, steps, number)
            succeeded = (steps.outcome.success & steps.ended).sum()
            return state._replace(agent=agent), (losses, succeeded, lessons, faults)

        cycles = index * self.schedule.cycles_per_epoch + jnp.arange(self.schedule.cycles_per_epoch)
        state, (losses, succeeded, lessons, faults) = jax.lax.scan(cycle, state, cycles)
        with jax.named_scope("evaluate"):
            scores, more_faults = self.evaluate(state.agent, index)
        return state, teaching_metrics(self.teacher, state.teacher, lessons) | {
            "episodes": state.streams.finished,
            **scores,
            "train_success_rate": succeeded.sum() / lessons.complete.sum(),
            **jax.tree.map(jnp.mean, losses),
            **{name: counts.sum() + more_faults[name].sum() for name, counts in faults.items()},
        }

    def collect(
        self, state: OnPolicyState, cycle: jax.Array
    ) -> tuple[OnPolicyState, tuple[Steps, Lesson, Metrics]]:
        """A cycle's steps, in stretches. After each, the teacher sees the episodes that ended."""
        task, student = self.schedule.task, AgentAsStudent(self.agent, state.agent)

        def run_stretch(carry: tuple[Any, Streams], number: jax.Array) -> tuple[tuple, tuple]:
            teacher, streams = carry
            streams, stretch, faults = streams.advance(
                task,
                self._acting(state.agent, explore=True),
                self._proposals(teacher),
                self.schedule.stretch,
                key_for(self.seed, Purpose.EXPLORATION, cycle, number),
            )
            key = key_for(self.seed, Purpose.TEACHING, cycle, number)
            teacher, totals = teach(self.teacher, teacher, student, stretch, key)
            lesson = Lesson(stretch.steps.context, stretch.complete, totals)
            return (teacher, streams), (stretch.steps, lesson, faults)

        carry, numbers = (state.teacher, state.streams), jnp.arange(self.schedule.stretches)
        carry, (steps, lessons, faults) = jax.lax.scan(run_stretch, carry, numbers)
        steps = jax.tree.map(lambda field: jax.lax.collapse(field, 0, 2), steps)
        return OnPolicyState(state.agent, *carry), (steps, lessons, faults)

    def learn(self, agent: PpoState, steps: Steps, cycle: jax.Array) -> tuple[PpoState, Metrics]:
        samples, schedule = self.agent.appraise(agent, steps), self.schedule
        keys = jax.random.split(key_for(self.seed, Purpose.LEARNING, cycle), schedule.passes)
        orders = jax.vmap(lambda key: jax.random.permutation(key, schedule.steps_per_cycle))(keys)

        def gradient_step(agent: PpoState, rows: jax.Array) -> tuple[PpoState, Metrics]:
            return self.agent.update(agent, jax.tree.map(lambda field: field[rows], samples))

        return jax.lax.scan(gradient_step, agent, orders.reshape(-1, schedule.batch_size))

    def evaluate(self, agent: PpoState, epoch: jax.Array) -> tuple[Metrics, Metrics]:
        """Success without noise. A task without goals is also scored by return, with noise."""
        task = self.schedule.task

        def episode(explore: jax.Array, number: jax.Array) -> tuple[Attempt, Metrics]:
            key = key_for(self.seed, Purpose.EVALUATION, epoch, number)
            return run_episode(task, self._acting(agent, explore), key)

        modes = jnp.array([False] if task.has_goals else [False, True])
        explore, numbers = jnp.meshgrid(
            modes, jnp.arange(self.schedule.eval_episodes), indexing="ij"
        )
        attempts, faults = jax.vmap(episode)(explore.ravel(), numbers.ravel())
        scores = {"success_rate": attempts.success.mean(where=~explore.ravel())}
        if not task.has_goals:
            returns = attempts.discounted_return(task.return_discount)
            scores["eval_return"] = returns.mean(where=explore.ravel() & is_sound(attempts))
        return scores, faults | {"dropped_episodes": ~is_sound(attempts)}

    def _acting(self, agent: PpoState, explore: Any) -> Act:
        progress = Progress.none()
        return lambda obs, key: self.agent.act(agent, obs, explore, progress, key)

    def _proposals(self, teacher: Any) -> Propose:
        return lambda number, key: self.teacher.propose(teacher, number, key)
