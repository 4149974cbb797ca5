"""The loop that counts in episodes: of an agent that replays, on a task with goals."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.agents.acting import choose_action
from acdc_jax.agents.base import AgentAsStudent
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
from acdc_jax.core.data import ERRORS, Attempt, Batch, Episodes, Metrics, Progress
from acdc_jax.episodes.rollout import is_valid, run_episode
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.logs import RoundLog, reward_span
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
            Buffer.empty(task.spec, capacity, for_dataset=bool(self.schedule.dataset)),
            self.teacher.init(key_for(self.seed, Purpose.TEACHER)),
        )

    def epoch(self, state: RunState, index: jax.Array) -> tuple[RunState, Metrics]:
        """Run the rounds of epoch `index`. Return the next state and the metrics.

        The first rounds are cycles, and the rest evaluate. One loop serves both, because every
        place that calls MJX is compiled anew.
        """
        numbers = jnp.arange(self.schedule.rounds)
        state, logs = jax.lax.scan(lambda state, n: self.round(state, index, n), state, numbers)
        return self.end_epoch(state, logs, index)

    def round(self, state: RunState, epoch: jax.Array, number: jax.Array) -> tuple[RunState, Any]:
        """Collect episodes. In a cycle, then store them, score them, update and teach."""
        progress, training = self.progress(epoch, number), number < self.schedule.cycles
        attempts, faults = self.collect(state, epoch, number)
        episodes = Episodes.of(attempts)
        valid = is_valid(episodes, self.schedule.task)
        state, slots = self.store(state, episodes, training & valid)
        learned = only_if(training, self.learn, state, episodes, slots, progress)
        state, teaching = self.teach(learned.onto(state), attempts, training & valid, progress)
        losses, span = learned.log
        return state, RoundLog.of(attempts, faults, training, valid, losses, span, teaching)

    def learn(
        self, state: RunState, episodes: Episodes, slots: jax.Array, progress: Progress
    ) -> tuple[RunState, tuple[Metrics, jax.Array]]:
        """Score the new `episodes` in `slots`, and take the cycle's updates."""
        state, span = self.score(state, episodes, slots, progress)
        state, losses = self.update(state, progress, progress.episodes + len(slots))
        return state, (losses, span)

    @jax.named_scope("collect")
    def collect(
        self, state: RunState, epoch: jax.Array, number: jax.Array
    ) -> tuple[Attempt, Metrics]:
        """Play round `number` of `epoch`, and return its episodes and their faults.

        The rounds after the last cycle evaluate, on goals that depend on the seed and epoch alone.
        """
        task, cycles, width = self.schedule.task, self.schedule.cycles, self.schedule.num_envs
        progress, training = self.progress(epoch, number), number < cycles
        purpose = jnp.where(training, Purpose.EXPLORATION, Purpose.EVALUATION)
        first = jnp.where(training, number, number - cycles) * width

        def episode(env: jax.Array) -> tuple[Attempt, Metrics]:
            def choose_context(key: jax.Array) -> jax.Array:
                proposed = self.teacher.propose(state.teacher, progress.episodes + env, key)
                return jnp.where(training, proposed, task.sample_context(key))

            return run_episode(
                task,
                lambda obs, key: choose_action(
                    self.agent, state.agent, obs, training, progress, key
                ),
                key_for(self.seed, purpose, epoch, first + env),
                self.schedule.noise_hold,
                choose_context,
            )

        return jax.vmap(episode)(jnp.arange(width))

    @jax.named_scope("store")
    def store(
        self, state: RunState, episodes: Episodes, keep: jax.Array
    ) -> tuple[RunState, jax.Array]:
        """Add the `episodes` marked `keep` to the buffer. Return the new state and their slots."""
        buffer, slots = state.buffer.insert(episodes, keep)
        return state._replace(buffer=buffer), slots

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

        def step(carry: tuple, keys: jax.Array) -> tuple[tuple, dict]:
            carry, losses = self._gradient_step(state.buffer, carry, keys)
            # As one array under all their names, they cost a GPU one launch and not one each.
            return carry, {tuple(losses): jnp.stack([*map(jnp.mean, losses.values())])}

        (agent, replay, _), log = jax.lax.scan(step, (state.agent, state.replay, progress), keys)
        ((names, losses),) = log.items()
        with jax.named_scope("strategy"):
            replay = self.replay.after_updates(replay, state.buffer, progress, keys[:, 2])
        means = dict(zip(names, losses.mean(axis=0), strict=True))
        return state._replace(agent=agent, replay=replay), means

    @jax.named_scope("teach")
    def teach(
        self, state: RunState, attempts: Attempt, shown: jax.Array, progress: Progress
    ) -> tuple[RunState, TeachingLog]:
        """Show the teacher those `attempts` that the mask `shown` marks."""
        student = AgentAsStudent(self.agent, state.agent)
        key = key_for(self.seed, Purpose.TEACHING, progress.episodes)
        teacher, totals = teach(self.teacher, state.teacher, student, Round(attempts, shown), key)
        return state._replace(teacher=teacher), TeachingLog(attempts.context, shown, totals)

    def end_epoch(
        self, state: RunState, logs: RoundLog, epoch: jax.Array
    ) -> tuple[RunState, Metrics]:
        """Sum up the stacked `logs` of an epoch's rounds, and tell the strategy its success."""
        metrics = logs.metrics(
            self.schedule,
            epoch,
            self.replay.metrics(state.replay, state.buffer)
            | teaching_metrics(self.teacher, state.teacher, logs.teaching),
        )
        replay = self.replay.end_epoch(state.replay, metrics["success_rate"])
        return state._replace(replay=replay), metrics

    def progress(self, epoch: jax.Array, number: jax.Array) -> Progress:
        """Return the counts of the work that precedes round `number` of `epoch`."""
        schedule, cycles = self.schedule, epoch * self.schedule.cycles + number
        updates, learned = schedule.updates_per_cycle, jnp.maximum(cycles - schedule.overlap, 0)
        in_epoch = jnp.minimum(number, learned)
        return Progress(cycles * schedule.num_envs, learned * updates, in_epoch * updates)

    def _learning_keys(self, progress: Progress) -> jax.Array:
        return jax.random.split(key_for(self.seed, Purpose.LEARNING, progress.episodes), 3)

    def _gradient_step(
        self, buffer: Buffer, carry: tuple, keys: jax.Array
    ) -> tuple[tuple, Metrics]:
        (agent, replay, progress), (sample_key, agent_key, replay_key) = carry, keys
        with jax.named_scope("sample"):
            replay, batch = self.replay.sample(
                replay, buffer, self.schedule.batch_size, progress, sample_key
            )
        with jax.named_scope("agent"):
            if self.replay.takes_feedback and batch.weights is None:
                batch = batch._replace(weights=jnp.ones_like(batch.reward))
            agent, losses = self.agent.learn(agent, batch, progress, agent_key)
        with jax.named_scope("strategy"):
            if ERRORS in losses:
                replay = self.replay.feedback(replay, batch, losses.pop(ERRORS))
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


def only_if(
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
