"""From a study's runs to waves that fit in memory."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from acdc_envs.errors import UsageError
from acdc_envs.machine.devices import Device
from acdc_experiments.rows import grouped
from acdc_jax.config.config import Config
from acdc_jax.runs import disk, memory
from acdc_jax.runs.folder import Damaged
from acdc_jax.runs.run import Run
from acdc_jax.runs.shapes import require_shapes
from acdc_jax.runs.wave import Wave

# Every run in a wave holds files open, and 1,024 is a common limit.
MOST_RUNS_IN_A_WAVE = 128


class Shard(NamedTuple):
    """Part `number` of a study that is split into `parts` parts.

    Part `parts` is part 0, so schedulers may count from 0 or from 1.
    """

    number: int = 0
    parts: int = 1

    def take(self, configs: list[Config]) -> list[Config]:
        """Return this shard's share of `configs`, which depends on the study alone.

        Runs that share a compiled program stay together.
        """
        return _shares(configs, self.parts)[self.number % self.parts]


class WaveLimits(NamedTuple):
    """The most runs and memory for one wave, a group of runs that train in one program.

    Without `memory_bytes`, the limit is what the device has.
    """

    most_runs: int = MOST_RUNS_IN_A_WAVE
    memory_bytes: float | None = None

    def budget(self, device: Device | None) -> float:
        """Return the bytes that a wave may take on `device`."""
        return self.memory_bytes or memory.available_bytes(device)

    def size(
        self, runs: int, footprint: memory.Footprint, device: Device | None, earlier: int = 0
    ) -> int:
        """Return the size of the waves that share `runs` runs evenly, or `earlier` if that fits."""
        widest = max(1, min(self.most_runs, footprint.most_runs_in(self.budget(device))))
        return earlier if 0 < earlier <= widest else math.ceil(runs / math.ceil(runs / widest))


@dataclasses.dataclass(frozen=True)
class Program:
    """One compiled program: the waves of runs that use it, and its estimated peak memory."""

    waves: list[Wave]
    peak_bytes: int


@dataclasses.dataclass(frozen=True)
class Plan:
    """The waves that a device trains one after another, and the memory and disk that they take."""

    runs: list[Run]
    programs: list[Program]
    budget_bytes: float
    disk_need: disk.Need

    @classmethod
    def of(
        cls,
        configs: list[Config],
        limits: WaveLimits,
        wave_sizes: Mapping[Path, int] | None = None,
        mend: bool = False,
    ) -> "Plan":
        """Return the plan for `configs` on their device, with waves that stay within `limits`.

        Finished and failed runs get no wave. To `mend` is to read each run's files through, and
        pass over a damaged checkpoint. A run keeps its entry of `wave_sizes` if that fits, since
        another size would round differently.
        """
        runs = [Run(config, fails_alone=True) for config in configs]
        device = configs[0].device if configs else None
        cohorts = collections.defaultdict(list)
        for run in runs:
            if mend and (run.is_finished or not run.failure):
                _mend(run)
            if not (run.is_finished or run.failure):
                structure = jax.tree.structure(run.trainer)
                size = (wave_sizes or {}).get(run.folder.path, 0)
                cohorts[structure, size, run.saved_epochs, run.config["epochs"]].append(run)

        programs: dict[Any, Program] = {}
        for (structure, earlier, _, _), cohort in cohorts.items():
            require_shapes(cohort[0].trainer)  # Before the footprint, which traces the run.
            footprint = memory.footprint(cohort[0].trainer, device)
            size = limits.size(len(cohort), footprint, device, earlier)
            program = programs.setdefault((structure, size), Program([], footprint.of(size)))
            program.waves.extend(
                Wave(cohort[first : first + size], size) for first in range(0, len(cohort), size)
            )
        need = disk.need_of(wave.runs for program in programs.values() for wave in program.waves)
        return cls(runs, list(programs.values()), limits.budget(device), need)

    @classmethod
    def side_by_side(cls, plans: Sequence["Plan"]) -> "Plan":
        """Return one plan that joins the `plans` of devices that train at once and share a disk."""
        return cls(
            [run for plan in plans for run in plan.runs],
            [program for plan in plans for program in plan.programs],
            max(plans, key=lambda plan: len(plan.runs)).budget_bytes,
            functools.reduce(disk.Need.beside, (plan.disk_need for plan in plans)),
        )

    @property
    def wave_sizes(self) -> dict[Path, int]:
        """The size of the wave that each run is planned in, by the run's folder."""
        waves = [wave for program in self.programs for wave in program.waves]
        return {run.folder.path: wave.size for wave in waves for run in wave.runs}

    @property
    def failed(self) -> list[Run]:
        """The runs that failed before they finished."""
        return [run for run in self.runs if run.failure and not run.is_finished]

    def summary(self) -> dict[str, Any]:
        """Return the counts of runs, compilations and waves, and the bytes of memory and disk."""
        return {
            "runs": len(self.runs),
            "finished": sum(run.is_finished for run in self.runs),
            "failed": len(self.failed),
            "compilations": len(self.programs),
            "waves": sum(len(program.waves) for program in self.programs),
            "bytes": max((program.peak_bytes for program in self.programs), default=0),
            "available_bytes": int(self.budget_bytes),
            "disk_bytes": self.disk_need.plain_bytes,
        }

    def describe(self) -> str:
        """Return a line of text on the plan's runs, compilations, waves, memory and disk space."""
        figures = self.summary()
        return (
            "Runs: {runs:,} ({finished:,} finished, {failed:,} failed). "
            "Compilations: {compilations:,}. Waves: {waves:,}. "
            f"Estimated peak memory: {figures['bytes'] / 1e9:.1f} GB, "
            f"of {self.budget_bytes / 1e9:.1f} GB. "
        ).format(**figures) + self.disk_need.describe()

    def require_fit(self) -> None:
        """Raise `UsageError` if a single run is too large for the memory."""
        for program in self.programs:
            run = program.waves[0].runs[0]
            name, device = run.config.group, run.config.device
            if short := memory.shortfall(run.trainer, name, self.budget_bytes, device):
                raise UsageError(f"{short}, or raise --memory")


def widest_waves(configs: list[Config], limits: WaveLimits, shards: int) -> dict[str, list[Config]]:
    """Return, for each task, the wave that simulates the most episodes at once in a new sweep."""
    widest: dict[str, list[Config]] = {}
    for share in _shares(configs, shards):
        for cohort in grouped(share, lambda one: (_program(one), one["epochs"])).values():
            first, trainer = cohort[0], cohort[0].trainer()
            if _episodes(cohort) > _episodes(best := widest.get(first["task"], [])):
                require_shapes(trainer)
                footprint = memory.footprint(trainer, first.device)
                wave = cohort[: limits.size(len(cohort), footprint, first.device)]
                widest[first["task"]] = max(best, wave, key=_episodes)
    return widest


def _episodes(wave: list[Config]) -> int:
    return sum(config["num_envs"] for config in wave)


def _shares(configs: list[Config], parts: int) -> list[list[Config]]:
    if parts == 1:
        return [configs]
    ordered = [config for group in grouped(configs, _program).values() for config in group]
    ends = [len(ordered) * number // parts for number in range(parts + 1)]
    return [ordered[start:end] for start, end in itertools.pairwise(ends)]


def _program(config: Config) -> Any:
    return jax.tree.structure(config.trainer())


def _mend(run: Run) -> None:
    """A run that cannot be mended fails, and the others go on."""
    with run.failing_if_damaged():
        if not (run.is_finished and _has_its_metrics(run)):
            run.fall_back_if_damaged()
        run.drop_unwanted_states()


def _has_its_metrics(run: Run) -> bool:
    """A finished run is skipped on this alone, since reading its checkpoint can take a minute."""
    with contextlib.suppress(Damaged):
        return bool(run.folder.history(run.saved_epochs))
    return False
