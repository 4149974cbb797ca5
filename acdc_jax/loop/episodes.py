"""The loop that counts in episodes: of an agent that replays, on a task with goals."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.task import Observation
from acdc_jax.agents.base import AgentAsStudent
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
from acdc_jax.core.data import Attempt, Batch, Episodes, Metrics, Progress
from acdc_jax.episodes.rollout import is_valid, run_episode
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.rewards import reward_metrics, reward_span
from acdc_jax.loop.schedules import EpisodeSchedule
from acdc_jax.loop.teaching import Round, TeachingLog, teach, teaching_metrics
from acdc_jax.replay.base import Strategy
from acdc_jax.replay.buffer import Buffer
from acdc_jax.teachers.base import Teacher


class RunState(NamedTuple):
    """Everything that an `EpisodeTrainer` carries from one epoch to the next."""

    agent: AgentState
    replay: Any
    buffer: Buffer
    teacher: Any


class Learning(NamedTuple):
    """A cycle's mean losses, and the lowest and highest reward in its sample, for the log."""

    losses: Metrics
    reward_span: jax.Array


class Learned(NamedTuple):
    """The agent's and the strategy's states after some learning, and what is to be logged."""

    agent: AgentState
    replay: Any
    log: Any

    def onto(self, state: RunState) -> RunState:
        """Return `state` with these two in it."""
        return state._replace(agent=self.agent, replay=self.replay)


class EpisodeTrainer(NamedTuple):
    """One run that collects whole episodes of one length, stores them, and replays them."""

    schedule: EpisodeSchedule
    agent: OffPolicyAgent
    replay: Strategy
    teacher: Teacher
    seed: Any

    def init(self) -> RunState:
        """Return the run's state before its first epoch."""
        task, capacity = self.schedule.task, self.schedule.capacity
        return RunState(
            self.agent.init(key_for(self.seed, Purpose.AGENT)),
            self.replay.init(capacity, key_for(self.seed, Purpose.REPLAY)),
            Buffer.empty(task.spec, capacity, task.marks_ends),
            self.teacher.init(key_for(self.seed, Purpose.TEACHER)),
        )

    def epoch(self, state: RunState, index: jax.Array) -> tuple[RunState, Metrics]:
        """Run the cycles of epoch `index`, then evaluate. Return the next state and the metrics.

        One loop both trains and evaluates, because every place that calls MJX is compiled anew.
        """

        def run_round(state: RunState, number: jax.Array) -> tuple[RunState, tuple]:
            with jax.named_scope("collect"):
                played = self.collect(state, index, number)
            early = self.update_early(state, index, number) if self.schedule.overlap else None
            return self.absorb(state, played, early, index, number)

        state, logs = jax.lax.scan(run_round, state, jnp.arange(self.schedule.rounds))
        return self.end_epoch(state, index, logs)

    def update_early(self, state: RunState, epoch: jax.Array, number: jax.Array) -> Learned:
        """Under `overlap`, take the updates of round `number`, which do not need its episodes."""
        progress = self._progress(epoch, number)
        is_due = (number < self.schedule.cycles) & (progress.episodes > 0)
        return _only_if(is_due, self.update, state, progress, progress.episodes)

    def absorb(
        self,
        state: RunState,
        played: tuple[Attempt, Metrics],
        early: Learned | None,
        epoch: jax.Array,
        number: jax.Array,
    ) -> tuple[RunState, tuple]:
        """Store what a round has `played`, learn, and teach. Return the state and the round's log.

        `early` is what `update_early` gave, if the round's updates have been taken already.
        """
        (attempts, faults), progress = played, self._progress(epoch, number)
        episodes, training = Episodes.of(attempts), number < self.schedule.cycles
        valid = is_valid(episodes, task := self.schedule.task)
        if early is None:
            state, slots = self.store(state, episodes, training & valid)
            learned = _only_if(training, self.learn, state, episodes, slots, progress)
            learning = learned.log
        else:
            # Storing must wait for the updates, or XLA would copy the buffer that they read.
            keep = training & valid & jnp.isfinite(early.log["critic_loss"])
            state, slots = self.store(early.onto(state), episodes, keep)
            learned = _only_if(training, self.score, state, episodes, slots, progress)
            learning = Learning(early.log, learned.log)
        with jax.named_scope("teach"):
            taught = Round(attempts, training & valid)
            state, teaching = self._teach(learned.onto(state), taught, progress)
        faults = faults | {"dropped_episodes": ~valid}
        if task.marks_ends:
            faults |= {"padded_steps": training * (task.spec.horizon - attempts.length)}
            # A sample could miss a rare penalty.
            paid = valid[:, None] & jax.vmap(lambda attempt: attempt.live)(attempts)
            spans = jnp.stack([learning.reward_span, reward_span(attempts.reward, paid)])
            learning = learning._replace(
                reward_span=jnp.stack([spans[:, 0].min(), spans[:, 1].max()])
            )
        last = jax.tree.map(lambda field: field[:, -1], attempts.obs)
        return state, (learning, attempts.success, last, teaching, faults)

    def end_epoch(self, state: RunState, epoch: jax.Array, logs: tuple) -> tuple[RunState, Metrics]:
        """Sum up the stacked `logs` of an epoch's rounds, and tell the strategy its success."""
        metrics = self._metrics(state, epoch, *logs)
        replay = self.replay.end_epoch(state.replay, metrics["success_rate"])
        return state._replace(replay=replay), metrics

    @jax.named_scope("store")
    def store(
        self, state: RunState, episodes: Episodes, keep: jax.Array
    ) -> tuple[RunState, jax.Array]:
        """Add the `episodes` marked `keep` to the buffer. Return the new state and their slots."""
        buffer, slots = state.buffer.insert(episodes, keep)
        return state._replace(buffer=buffer), slots

    def learn(
        self, state: RunState, episodes: Episodes, slots: jax.Array, progress: Progress
    ) -> tuple[RunState, Learning]:
        """Let the strategy score the new `episodes` in `slots`, and take the cycle's updates."""
        state, span = self.score(state, episodes, slots, progress)
        state, losses = self.update(state, progress, progress.episodes + len(slots))
        return state, Learning(losses, span)

    # Scores need full float32, which is not a GPU's default. The networks name their own.
    @jax.default_matmul_precision("float32")
    @jax.named_scope("score")
    def score(
        self, state: RunState, episodes: Episodes, slots: jax.Array, progress: Progress
    ) -> tuple[RunState, jax.Array]:
        """Show the new `episodes` to the strategy and the agent. Also return the rewards' span."""
        score_key, normalizer_key, _ = self._learning_keys(progress)
        replay = self.replay.observe(
            state.replay, state.buffer, episodes, slots, progress, score_key
        )
        sample = self._normalizer_sample(state.buffer, slots, normalizer_key)
        agent = self.agent.observe(state.agent, sample)
        return state._replace(agent=agent, replay=replay), reward_span(sample.reward)

    @jax.default_matmul_precision("float32")
    @jax.named_scope("update")
    def update(
        self, state: RunState, progress: Progress, stored: jax.Array
    ) -> tuple[RunState, Metrics]:
        """Take a cycle's updates, once `stored` episodes are in. Also return their mean losses."""
        keys = jax.random.split(self._learning_keys(progress)[2], self.schedule.updates_per_cycle)
        keys = jax.vmap(lambda key: jax.random.split(key, 3))(keys)
        progress = progress._replace(episodes=stored)
        step = functools.partial(self._gradient_step, state.buffer)
        (agent, replay, _), losses = jax.lax.scan(step, (state.agent, state.replay, progress), keys)
        with jax.named_scope("strategy"):
            replay = self.replay.after_updates(replay, state.buffer, progress, keys[:, 2])
        return state._replace(agent=agent, replay=replay), jax.tree.map(jnp.mean, losses)

    def collect(
        self, state: RunState, epoch: jax.Array, number: jax.Array
    ) -> tuple[Attempt, Metrics]:
        """Play round `number` of `epoch`, and return its episodes and their faults.

        The rounds after the last cycle evaluate, on goals that depend on the seed and epoch alone.
        """
        task, cycles, width = self.schedule.task, self.schedule.cycles, self.schedule.num_envs
        progress, training = self._progress(epoch, number), number < cycles
        purpose = jnp.where(training, Purpose.EXPLORATION, Purpose.EVALUATION)
        first = jnp.where(training, number, number - cycles) * width

        def episode(env: jax.Array) -> tuple[Attempt, Metrics]:
            def choose_context(key: jax.Array) -> jax.Array:
                proposed = self.teacher.propose(state.teacher, progress.episodes + env, key)
                return jnp.where(training, proposed, task.sample_context(key))

            return run_episode(
                task,
                lambda obs, key: self.agent.act(state.agent, obs, training, progress, key),
                key_for(self.seed, purpose, epoch, first + env),
                self.schedule.noise_hold,
                choose_context,
            )

        return jax.vmap(episode)(jnp.arange(width))

    def _learning_keys(self, progress: Progress) -> jax.Array:
        return jax.random.split(key_for(self.seed, Purpose.LEARNING, progress.episodes), 3)

    def _metrics(
        self,
        state: RunState,
        epoch: jax.Array,
        learning: Learning,
        success: jax.Array,
        last: Observation,
        logs: TeachingLog,
        faults: Metrics,
    ) -> Metrics:
        cycles = self.schedule.cycles
        # A cycle that takes no updates logs zeros.
        learned = jnp.maximum(cycles - self.schedule.overlap * (epoch == 0), 1)

        def evaluated(values: jax.Array) -> jax.Array:
            return jax.lax.collapse(values[cycles:], 0, 2)[: self.schedule.eval_episodes]

        return {
            **self.schedule.task.evaluation_metrics(jax.tree.map(evaluated, last)),
            **self.replay.metrics(state.replay, state.buffer),
            **teaching_metrics(self.teacher, state.teacher, logs),
            "success_rate": evaluated(success).mean(),
            "train_success_rate": success[:cycles].mean(),
            **{name: values[:cycles].sum() / learned for name, values in learning.losses.items()},
            **reward_metrics(learning.reward_span[:cycles]),
            **{name: counts.sum() for name, counts in faults.items()},
        }

    def _teach(
        self, state: RunState, played: Round, progress: Progress
    ) -> tuple[RunState, TeachingLog]:
        student = AgentAsStudent(self.agent, state.agent)
        key = key_for(self.seed, Purpose.TEACHING, progress.episodes)
        teacher, totals = teach(self.teacher, state.teacher, student, played, key)
        teaching = TeachingLog(played.attempts.context, played.complete, totals)
        return state._replace(teacher=teacher), teaching

    def _gradient_step(
        self, buffer: Buffer, carry: tuple, keys: jax.Array
    ) -> tuple[tuple, Metrics]:
        (agent, replay, progress), (sample_key, agent_key, replay_key) = carry, keys
        with jax.named_scope("sample"):
            replay, batch = self.replay.sample(
                replay, buffer, self.schedule.batch_size, progress, sample_key
            )
        with jax.named_scope("agent"):
            agent, losses = self.agent.learn(agent, batch, progress, agent_key)
        with jax.named_scope("strategy"):
            replay = self.replay.update(replay, buffer, progress, replay_key)
        progress = Progress(
            progress.episodes, progress.updates + 1, progress.updates_this_epoch + 1
        )
        return (agent, replay, progress), losses

    def _normalizer_sample(self, buffer: Buffer, new: jax.Array, key: jax.Array) -> Batch:
        """T transitions for every two episodes, which is what the authors' workers take."""
        slot_key, transition_key = jax.random.split(key)
        count = max(len(new) * self.schedule.task.spec.horizon // 2, 1)
        slots = buffer.draw_evenly(count, slot_key)
        if self.agent.normalizer_data == "new":
            recent = jnp.resize(new, (count,))
            slots = jnp.where(recent < buffer.capacity, recent, slots)
        return self.replay.transitions(buffer, slots, transition_key)

    def _progress(self, epoch: jax.Array, number: jax.Array) -> Progress:
        schedule = self.schedule
        cycles = epoch * schedule.cycles + number
        updates, learned = schedule.updates_per_cycle, jnp.maximum(cycles - schedule.overlap, 0)
        in_epoch = jnp.minimum(number, learned)
        return Progress(cycles * schedule.num_envs, learned * updates, in_epoch * updates)


def _only_if(
    is_due: jax.Array, work: Callable[..., tuple[RunState, Any]], state: RunState, *rest: Any
) -> Learned:
    """Return what `work(state, *rest)` has learned, or else what `state` holds and a log of zeros.

    The buffer is only read here. If it came out of the `cond`, a GPU would copy it.
    """

    @jax.jit  # So it is traced once.
    def learn() -> Learned:
        after, log = work(state, *rest)
        return Learned(after.agent, after.replay, log)

    nothing = jax.tree.map(jnp.zeros_like, learn.eval_shape().log)
    return jax.lax.cond(is_due, learn, lambda: Learned(state.agent, state.replay, nothing))
