"""Runs that train side by side in one program. A single run is a wave of one."""

import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from acdc_envs.physics.host_call import plain_failures
from acdc_jax import loop
from acdc_jax.core.trees import take
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.signals import Interrupted, answering_while_compiling, deferred_signals
from acdc_jax.loop.offline import preloaded
from acdc_jax.runs import memory, traces, transfer
from acdc_jax.runs.display import ProgressBar
from acdc_jax.runs.run import Run
from acdc_jax.runs.wandb_logger import WandbLogger
from acdc_jax.runs.watching import watching

# Training runs this many times as long as a save and its reading back took before the next, so
# saving costs under 5%.
_WORK_PER_SAVE = 20


class Wave(NamedTuple):
    """Runs of one structure that stand at one epoch, and end at one epoch.

    The program has `size` rows. Spare ones repeat the last run, so waves can share a compilation.
    """

    runs: list[Run]
    size: int

    def train(self, wandb: WandbLogger) -> Generator[None, None, None]:
        """Train the runs, and yield once each epoch is logged. If one fails, the others go on."""
        clock = time.monotonic()
        done, epochs = self.runs[0].saved_epochs, self.runs[0].config["epochs"]
        with contextlib.ExitStack() as cleanup:
            show = []
            for row, run in enumerate(self.runs):
                cleanup.enter_context(run.claimed())
                run.begin()
                show.append(cleanup.enter_context(watching(run, row, wandb)))
            bar = cleanup.enter_context(ProgressBar(done, epochs))
            bar.line(f"compiling, to resume after epoch {done}" if done else "compiling")
            with answering_while_compiling():
                trainers, states, run_epoch = self._prepare(range(done, epochs))
            bar.line(f"compiled in {time.monotonic() - clock:.0f} s")

            signals = cleanup.enter_context(deferred_signals())
            next_save = 0.0
            for epoch in range(done, epochs):
                started = time.monotonic()
                with plain_failures():
                    states, results = run_epoch(trainers, states, epoch)
                    results, now = jax.device_get(results), time.monotonic()
                logged = self._healthy
                agents = jax.tree.map(np.array, states.agent)  # A view would block its reuse.
                for row, run in logged.items():
                    run.keep_policy(take(agents, row))
                    own = {name: values[row] for name, values in results.items()}
                    run.log(own, now - clock, now - started)
                bar.epoch([run.history for run in logged.values()])
                paused = time.monotonic()
                for row in logged:
                    if signals:  # A wave's films may outlast the notice that a scheduler gives.
                        self._save(states)
                    show[row](states)
                clock = now + time.monotonic() - paused  # Watching adds nothing to `seconds`.
                if not self._healthy:
                    break
                stop = bool(signals)
                if stop or epoch + 1 == epochs or now >= next_save:
                    next_save = self._save(states)
                if stop:
                    break
                try:
                    yield
                except GeneratorExit:  # The caller stops here.
                    self._save(states)
                    raise
        if signals:
            folders = [run.folder.path for run in self.runs]
            place = folders[0] if len(folders) == 1 else Path(os.path.commonpath(folders))
            raise Interrupted(signals[0], place)

    @property
    def _healthy(self) -> dict[int, Run]:
        return {row: run for row, run in enumerate(self.runs) if not run.failure}

    def _prepare(self, epochs: range) -> tuple[loop.Trainer, Any, Any]:
        use_compile_cache()
        spare = self.runs[-1:] * (self.size - len(self.runs))
        trainers = loop.stack([run.trainer for run in self.runs + spare])
        if dataset := self.runs[0].dataset:
            replay = dataclasses.replace(trainers.replay, dataset_episodes=len(dataset.length))
            trainers = trainers._replace(replay=replay)
        layout = loop.init_runs.eval_shape(trainers, traces.call)
        init: Any = None
        with ThreadPoolExecutor(1) as aside:  # Both take seconds.
            if not epochs.start:
                init = aside.submit(loop.init_runs.lower(trainers, traces.call).compile)
            run_epoch = loop.compile_epochs(trainers, layout, epochs, traces.call)
        memory.release_freed()  # The states come after that, or the two peaks would add up.
        if init is None:
            return trainers, transfer.filled(layout, [run.restore for run in self.runs]), run_epoch
        states = init.result()(trainers)
        for row, run in enumerate(self.runs):
            if source := run.source:
                states = states._replace(agent=source.into(states.agent, row))
        if dataset:
            states = preloaded(trainers, states, dataset.episodes(trainers.schedule.task))
        return trainers, states, run_epoch

    def _save(self, states: Any) -> float:
        """Save one run at a time, and return the time after which the next save is due."""
        started = time.monotonic()
        for row, run in self._healthy.items():
            if run.saved_epochs < len(run.history):
                run.save(functools.partial(transfer.lent, states, row))
        memory.release_freed()
        now = time.monotonic()
        return now + _WORK_PER_SAVE * (now - started)
