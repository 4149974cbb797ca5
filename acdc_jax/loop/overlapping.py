"""An epoch whose collecting and learning run at the same time, on a CPU.

Within one program XLA lets the two share memory, and so runs them in turn. Here each piece of
`EpisodeTrainer.epoch` is a program of its own, and two threads call them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from acdc_jax.loop.episodes import EpisodeTrainer


class OverlappedEpoch:
    """The compiled epoch of stacked `trainers`, to be called as `train_epoch` is."""

    def __init__(self, trainers: EpisodeTrainer, states: Any, options: dict[str, Any]) -> None:
        self._rounds, programs = trainers.schedule.rounds, []
        with ThreadPoolExecutor() as compilers:  # Each compiles while the next is traced.

            def compile_piece(piece: Callable, *rest: Any, donates: bool = False) -> Any:
                mapped = jax.jit(_over_runs(piece), donate_argnums=(1,) * donates)
                lowered = mapped.lower(trainers, states, *rest)
                programs.append(compilers.submit(lowered.compile, options or None))
                return lowered.out_info

            place = 0, 0
            early = compile_piece(_update, (), place)
            played = compile_piece(_collect, (), place)
            _, log = compile_piece(_absorb, (played, early), place, donates=True)
            logs = jax.tree.map(self._stacked_shape, log)
            compile_piece(_end, logs, place, donates=True)
        self._update, self._collect, self._absorb, self._end = (one.result() for one in programs)

    def __call__(self, trainers: EpisodeTrainer, states: Any, epoch: int) -> tuple[Any, Any]:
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
        return self._end(trainers, states, stacked, (epoch, 0))

    def _stacked_shape(self, leaf: Any) -> jax.ShapeDtypeStruct:
        runs, *rest = leaf.shape
        return jax.ShapeDtypeStruct((runs, self._rounds, *rest), leaf.dtype)


def _update(trainer: EpisodeTrainer, state: Any, _: Any, place: tuple) -> Any:
    return trainer.update_early(state, *place)


def _collect(trainer: EpisodeTrainer, state: Any, _: Any, place: tuple) -> Any:
    return trainer.collect(state, *place)


def _absorb(trainer: EpisodeTrainer, state: Any, results: tuple, place: tuple) -> Any:
    return trainer.absorb(state, *results, *place)


def _end(trainer: EpisodeTrainer, state: Any, logs: tuple, place: tuple) -> Any:
    return trainer.end_epoch(state, place[0], logs)


def _over_runs(piece: Callable) -> Callable:
    """All runs share the epoch and the round. A lone run is spared the tracing of `vmap`."""

    def mapped(trainers: EpisodeTrainer, states: Any, results: Any, place: tuple) -> Any:
        if trainers.seed.shape != (1,):
            return jax.vmap(piece, (0, 0, 0, None))(trainers, states, results, place)
        own = jax.tree.map(lambda leaf: leaf[0], (trainers, states, results))
        return jax.tree.map(lambda leaf: leaf[None], piece(*own, place))

    return mapped


def _finished(program: Callable, *arguments: Any) -> Any:
    return jax.block_until_ready(program(*arguments))
