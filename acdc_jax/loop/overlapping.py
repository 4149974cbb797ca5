"""`--overlap`: a cycle's updates learn from earlier cycles alone, so they need not wait for it."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_jax.core.data import Episodes
from acdc_jax.core.trees import map_rows
from acdc_jax.episodes.rollout import is_valid
from acdc_jax.loop.episodes import EpisodeTrainer, Learned, RunState, only_if
from acdc_jax.loop.logs import RoundLog


class OverlappedTrainer(EpisodeTrainer):
    """A run whose cycle collects and updates side by side, and then stores and scores."""

    def round(self, state: RunState, epoch: jax.Array, number: jax.Array) -> tuple[RunState, Any]:
        played, early = self.collect(state, epoch, number), self.update_early(state, epoch, number)
        return self.absorb(state, played, early, epoch, number)

    def update_early(self, state: RunState, epoch: jax.Array, number: jax.Array) -> Learned:
        """Take the updates of round `number`, if it is a cycle and the buffer has episodes."""
        progress = self.progress(epoch, number)
        is_due = (number < self.schedule.cycles) & (progress.episodes > 0)
        return only_if(is_due, self.update, state, progress, progress.episodes)

    def absorb(
        self, state: RunState, played: tuple, early: Learned, epoch: jax.Array, number: jax.Array
    ) -> tuple[RunState, RoundLog]:
        """Join what `collect` and `update_early` gave: store, score and teach."""
        progress, training = self.progress(epoch, number), number < self.schedule.cycles
        (attempts, faults), episodes = played, Episodes.of(played[0])
        valid = is_valid(episodes, self.schedule.task)
        # Storing must wait for the updates, or XLA would copy the buffer that they read.
        loss = early.log["critic_loss" if "critic_loss" in early.log else "actor_loss"]
        keep = training & valid & jnp.isfinite(loss)
        state, slots = self.store(early.onto(state), episodes, keep)
        scored = only_if(training, self.score, state, episodes, slots, progress)
        state, taught = self.teach(scored.onto(state), attempts, training & valid, progress)
        return state, RoundLog.of(attempts, faults, training, valid, early.log, scored.log, taught)


class OverlappedEpoch:
    """The compiled epoch of stacked `trainers` on a CPU, to be called as `train_epoch` is.

    Within one program XLA lets collecting and updating share memory, and so runs them in turn.
    Here each piece of a round is a program of its own, and two threads call them.
    """

    def __init__(
        self, trainers: OverlappedTrainer, states: Any, options: dict[str, Any], call: Callable
    ) -> None:
        self._rounds, programs = trainers.schedule.rounds, []
        with ThreadPoolExecutor() as compilers:  # Each compiles while the next is traced.

            def compile_piece(piece: Callable, results: tuple, place: tuple) -> Any:
                # A piece that takes results returns the state, and so can reuse its memory.
                work = functools.partial(call, _over_runs(piece))
                mapped = jax.jit(work, donate_argnums=(1,) if results else ())
                lowered = mapped.lower(trainers, states, results, place)
                programs.append(compilers.submit(lowered.compile, options or None))
                return lowered.out_info

            early = compile_piece(OverlappedTrainer.update_early, (), (0, 0))
            played = compile_piece(OverlappedTrainer.collect, (), (0, 0))
            _, log = compile_piece(OverlappedTrainer.absorb, (played, early), (0, 0))
            logs = jax.tree.map(self._stacked_shape, log)
            compile_piece(OverlappedTrainer.end_epoch, (logs,), (0,))
        self._update, self._collect, self._absorb, self._end = (one.result() for one in programs)

    def __call__(self, trainers: OverlappedTrainer, states: Any, epoch: int) -> tuple[Any, Any]:
        """Run one epoch, and return the states and the metrics."""
        logs = []
        with ThreadPoolExecutor(1) as aside:
            for number in range(self._rounds):
                place = epoch, number
                early = aside.submit(_finished, self._update, trainers, states, (), place)
                played = _finished(self._collect, trainers, states, (), place)
                states, log = _finished(
                    self._absorb, trainers, states, (played, early.result()), place
                )
                logs.append(log)
        stacked = jax.tree.map(lambda *rounds: np.stack(rounds, axis=1), *logs)
        return self._end(trainers, states, (stacked,), (epoch,))

    def _stacked_shape(self, leaf: Any) -> jax.ShapeDtypeStruct:
        runs, *rest = leaf.shape
        return jax.ShapeDtypeStruct((runs, self._rounds, *rest), leaf.dtype)


def _over_runs(piece: Callable) -> Callable:
    """All runs share the epoch and the round."""

    def mapped(trainers: OverlappedTrainer, states: Any, results: tuple, place: tuple) -> Any:
        def of_one(trainer: OverlappedTrainer, state: RunState, own: tuple) -> Any:
            return piece(trainer, state, *own, *place)

        return map_rows(of_one, trainers, states, results)

    mapped.__name__ = piece.__name__
    return mapped


def _finished(program: Callable, *arguments: Any) -> Any:
    return jax.block_until_ready(program(*arguments))
