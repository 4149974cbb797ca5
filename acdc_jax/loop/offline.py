"""Learning from a dataset: filling the buffer with it, and epochs that collect nothing."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from acdc_jax.core.data import Episodes, Metrics, Progress
from acdc_jax.episodes.rollout import is_valid
from acdc_jax.loop.episodes import EpisodeTrainer, RunState, only_if
from acdc_jax.loop.keys import Purpose, key_for
from acdc_jax.loop.logs import RoundLog


@jax.jit(donate_argnums=1)
@jax.default_matmul_precision("float32")
def preloaded(trainers: EpisodeTrainer, states: RunState, episodes: Episodes) -> RunState:
    """Return the first `states` of stacked `trainers`, with `episodes` stored and scored."""

    def load(trainer: EpisodeTrainer, state: RunState) -> RunState:
        buffer, slots = state.buffer.insert_dataset(episodes, trainer.schedule.keep_dataset)
        key = key_for(trainer.seed, Purpose.DATASET)
        replay = trainer.replay.observe(state.replay, buffer, episodes, slots, Progress.none(), key)
        return state._replace(buffer=buffer, replay=replay)

    return jax.vmap(load)(trainers, states)


class OfflineTrainer(EpisodeTrainer):
    """A run in its offline epochs, whose cycles learn as if all their episodes had been dropped.

    `Progress` counts those episodes, so annealing and the curriculum go on as they do online.
    """

    @classmethod
    def of(cls, trainer: Any) -> "OfflineTrainer":
        """Return the offline form of `trainer`, which has the same state."""
        return cls(*trainer._replace(agent=dataclasses.replace(trainer.agent, is_offline=True)))

    def round(self, state: RunState, epoch: jax.Array, number: jax.Array) -> tuple[RunState, Any]:
        schedule, progress = self.schedule, self.progress(epoch, number)
        training, nothing = number < schedule.cycles, jnp.zeros(schedule.num_envs, bool)
        attempts, faults = _zeros_if(training, lambda: self.collect(state, epoch, number))
        episodes, slots = Episodes.of(attempts), jnp.full(len(nothing), schedule.capacity)
        # The counts of a run that overlaps leave out its first cycle's updates.
        is_due = training & (progress.episodes >= schedule.overlap)
        learned = only_if(is_due, self.learn, state, episodes, slots, progress)
        state, taught = self.teach(learned.onto(state), attempts, nothing, progress)
        (losses, span), valid = learned.log, is_valid(episodes, schedule.task)
        span = jnp.where(is_due, span, jnp.array([jnp.inf, -jnp.inf]))
        return state, RoundLog.of(attempts, faults, nothing[0], valid, losses, span, taught)

    def end_epoch(
        self, state: RunState, logs: RoundLog, epoch: jax.Array
    ) -> tuple[RunState, Metrics]:
        state, metrics = super().end_epoch(state, logs, epoch)
        return state, metrics | {"train_success_rate": jnp.array(jnp.nan)}


def _zeros_if(is_idle: jax.Array, work: Callable[[], Any]) -> Any:
    traced = jax.jit(work)  # So it is traced once.
    return jax.lax.cond(is_idle, lambda: jax.tree.map(jnp.zeros_like, traced.eval_shape()), traced)
