"""The training loop as pure functions of one run. `train_epoch` maps it over many."""

import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_jax.agents.base import Agent, AgentState
from acdc_jax.data import Episodes, Metrics, Progress
from acdc_jax.replay.base import Strategy
from acdc_jax.replay.buffer import Buffer
from acdc_jax.rollout import is_sound, run_episode
from acdc_jax.schedule import Schedule


class Stream(enum.IntEnum):
    """Independent random streams. Every key comes from the seed, a stream and a count."""

    AGENT = 0
    REPLAY = 1
    EXPLORATION = 2
    EVALUATION = 3
    LEARNING = 4


class RunState(NamedTuple):
    agent: AgentState
    replay: Any
    buffer: Buffer


class Trainer(NamedTuple):
    schedule: Schedule
    agent: Agent
    replay: Strategy
    seed: Any

    def init(self) -> RunState:
        capacity = self.schedule.capacity
        return RunState(
            self.agent.init(self._key(Stream.AGENT)),
            self.replay.init(capacity, self._key(Stream.REPLAY)),
            Buffer.empty(self.schedule.task.spec, capacity),
        )

    def epoch(self, state: RunState, index: jax.Array) -> tuple[RunState, Metrics]:
        """Cycles of collecting and learning, then rounds of evaluation.

        One loop runs both, because every place that calls MJX is compiled anew.
        """
        cycles, task = self.schedule.cycles, self.schedule.task

        def run_round(state: RunState, number: jax.Array) -> tuple[RunState, tuple]:
            progress, training = self._progress(index, number), number < cycles
            with jax.named_scope("collect"):
                episodes, faults = self.collect(state.agent, index, number)
            learn = jax.jit(lambda state: self.learn(state, episodes, progress))
            no_losses = jax.tree.map(jnp.zeros_like, learn.eval_shape(state)[1])
            state, losses = jax.lax.cond(training, learn, lambda state: (state, no_losses), state)
            succeeded = task.success(episodes.achieved_goal[:, -1], episodes.desired_goal)
            return state, (losses, succeeded, faults | {"dropped_episodes": ~is_sound(episodes)})

        rounds = jnp.arange(cycles + self.schedule.eval_rounds)
        state, (losses, succeeded, faults) = jax.lax.scan(run_round, state, rounds)
        success_rate = succeeded[cycles:].ravel()[: self.schedule.eval_episodes].mean()
        metrics = {
            "success_rate": success_rate,
            "train_success_rate": succeeded[:cycles].mean(),
            **{name: values[:cycles].mean() for name, values in losses.items()},
            **{name: counts.sum() for name, counts in faults.items()},
        }
        metrics = self.replay.metrics(state.replay, state.buffer) | metrics
        return state._replace(replay=self.replay.end_epoch(state.replay, success_rate)), metrics

    def collect(
        self, agent: AgentState, epoch: jax.Array, number: jax.Array
    ) -> tuple[Episodes, Metrics]:
        """Round `number` of an epoch. Evaluation's goals depend on the seed and epoch alone."""
        cycles, width = self.schedule.cycles, self.schedule.num_envs
        progress, training = self._progress(epoch, number), number < cycles
        stream = self._key(jnp.where(training, Stream.EXPLORATION, Stream.EVALUATION))
        first = jnp.where(training, number, number - cycles) * width

        def episode(lane: jax.Array) -> tuple[Episodes, Metrics]:
            key = jax.random.fold_in(jax.random.fold_in(stream, epoch), first + lane)
            return run_episode(
                self.schedule.task,
                lambda obs, key: self.agent.act(agent, obs, training, progress, key),
                key,
                self.schedule.noise_hold,
            )

        return jax.vmap(episode)(jnp.arange(width))

    # Scores need full float32, which is not a GPU's default. The networks name their own.
    @jax.default_matmul_precision("float32")
    def learn(
        self, state: RunState, episodes: Episodes, progress: Progress
    ) -> tuple[RunState, Metrics]:
        """The rest of a cycle: store, score, update."""
        key = jax.random.fold_in(self._key(Stream.LEARNING), progress.episodes)
        score_key, normalizer_key, update_key = jax.random.split(key, 3)
        with jax.named_scope("store"):
            buffer, slots = state.buffer.insert(episodes, is_sound(episodes))
        with jax.named_scope("score"):
            replay = self.replay.observe(state.replay, buffer, episodes, slots, progress, score_key)
            agent = self._normalize(state.agent, buffer, slots, normalizer_key)
        with jax.named_scope("update"):
            progress = progress._replace(episodes=progress.episodes + len(slots))
            (agent, replay, _), losses = jax.lax.scan(
                functools.partial(self._gradient_step, buffer),
                (agent, replay, progress),
                jax.random.split(update_key, self.schedule.updates_per_cycle),
            )
        return RunState(agent, replay, buffer), jax.tree.map(jnp.mean, losses)

    def _gradient_step(self, buffer: Buffer, carry: tuple, key: jax.Array) -> tuple[tuple, Metrics]:
        agent, replay, progress = carry
        sample_key, agent_key, replay_key = jax.random.split(key, 3)
        replay, batch = self.replay.sample(
            replay, buffer, self.schedule.batch_size, progress, sample_key
        )
        agent, losses = self.agent.update(agent, batch, progress, agent_key)
        replay = self.replay.update(replay, buffer, progress, replay_key)
        progress = Progress(
            progress.episodes, progress.updates + 1, progress.updates_this_epoch + 1
        )
        return (agent, replay, progress), losses

    def _normalize(
        self, agent: AgentState, buffer: Buffer, new: jax.Array, key: jax.Array
    ) -> AgentState:
        """Show the normaliser T transitions for every two episodes, as the authors' workers do."""
        slot_key, transition_key = jax.random.split(key)
        count = max(len(new) * self.schedule.task.spec.horizon // 2, 1)
        slots = buffer.draw_evenly(count, slot_key)
        if self.schedule.normalizer_data == "new":
            recent = jnp.resize(new, (count,))
            slots = jnp.where(recent < buffer.capacity, recent, slots)
        return self.agent.observe(agent, self.replay.transitions(buffer, slots, transition_key))

    def _progress(self, epoch: jax.Array, number: jax.Array) -> Progress:
        schedule = self.schedule
        cycles = epoch * schedule.cycles + number
        updates = schedule.updates_per_cycle
        return Progress(cycles * schedule.num_envs, cycles * updates, number * updates)

    def _key(self, stream: Any) -> jax.Array:
        return jax.random.fold_in(jax.random.key(self.seed), stream)


def stack(trainers: list[Trainer]) -> Trainer:
    """Trainers that differ only in seeds and traced settings, as one with a leading run axis."""
    return jax.tree.map(lambda *values: jnp.array(values), *trainers)


init_runs = jax.jit(jax.vmap(Trainer.init))
train_epoch = jax.jit(jax.vmap(Trainer.epoch, in_axes=(0, 0, None)), donate_argnums=1)
