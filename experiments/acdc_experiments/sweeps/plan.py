"""From a study's runs to waves that fit in memory."""

import collections
import dataclasses
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax

from acdc_envs.errors import UsageError
from acdc_jax import memory
from acdc_jax.checkpoint import Damaged
from acdc_jax.config import Config
from acdc_jax.run import Run
from acdc_jax.wave import Wave


class Shard(NamedTuple):
    """One of `count` parts. Part `count` is part 0, so schedulers may count from 0 or from 1."""

    number: int = 0
    parts: int = 1

    def take(self, configs: list[Config]) -> list[Config]:
        """Its runs, which depend on the study alone. Runs that share a program stay together."""
        if self.parts == 1:
            return configs
        groups = collections.defaultdict(list)
        for config in configs:
            groups[jax.tree.structure(config.trainer())].append(config)
        ordered = [config for group in groups.values() for config in group]
        start, end = (len(ordered) * (self.number % self.parts + n) // self.parts for n in (0, 1))
        return ordered[start:end]


class Room(NamedTuple):
    """Bounds on one wave. Without `memory_bytes`, it is what the device has."""

    most_runs: int
    memory_bytes: float | None = None


@dataclasses.dataclass(frozen=True)
class Program:
    """One compilation, and the waves that use it."""

    waves: list[Wave]
    peak_bytes: int


@dataclasses.dataclass(frozen=True)
class Plan:
    runs: list[Run]
    programs: list[Program]
    budget_bytes: float

    @classmethod
    def of(
        cls,
        configs: list[Config],
        room: Room,
        widths: Mapping[Path, int] | None = None,
        mend: bool = False,
    ) -> "Plan":
        """Finished and failed runs get no wave. To `mend` is to pass over damaged checkpoints.

        A run keeps its place in `widths` if that fits, since another width would round differently.
        """
        runs = [Run(config) for config in configs]
        budget = room.memory_bytes or memory.available_bytes()
        cohorts = collections.defaultdict(list)
        for run in runs:
            if mend and not (run.is_finished or run.failure):
                _fall_back(run)
            if not (run.is_finished or run.failure):
                structure = jax.tree.structure(run.trainer)
                width = (widths or {}).get(run.folder.path, 0)
                cohorts[structure, width, run.saved_epochs, run.config["epochs"]].append(run)

        programs: dict[Any, Program] = {}
        for (structure, earlier, _, _), cohort in cohorts.items():
            footprint = memory.footprint(cohort[0].trainer)
            widest = max(1, min(room.most_runs, footprint.most_runs_in(budget)))
            even = math.ceil(len(cohort) / math.ceil(len(cohort) / widest))
            width = earlier if 0 < earlier <= widest else even
            program = programs.setdefault((structure, width), Program([], footprint.of(width)))
            program.waves.extend(
                Wave(cohort[first : first + width], width) for first in range(0, len(cohort), width)
            )
        return cls(runs, list(programs.values()), budget)

    @property
    def widths(self) -> dict[Path, int]:
        waves = [wave for program in self.programs for wave in program.waves]
        return {run.folder.path: wave.width for wave in waves for run in wave.runs}

    @property
    def failed(self) -> list[Run]:
        return [run for run in self.runs if run.failure and not run.is_finished]

    def summary(self) -> dict[str, Any]:
        return {
            "runs": len(self.runs),
            "finished": sum(run.is_finished for run in self.runs),
            "failed": len(self.failed),
            "compilations": len(self.programs),
            "waves": sum(len(program.waves) for program in self.programs),
            "bytes": max((program.peak_bytes for program in self.programs), default=0),
            "available_bytes": int(self.budget_bytes),
        }

    def require_fit(self) -> None:
        for program in self.programs:
            run = program.waves[0].runs[0]
            try:
                memory.require_room(run.trainer, run.config.group, self.budget_bytes)
            except UsageError as error:
                raise UsageError(f"{error}, or raise --memory") from None


def _fall_back(run: Run) -> None:
    """A run without any sound checkpoint fails, and the others go on."""
    try:
        run.fall_back_if_damaged()
    except Damaged as error:
        run.failure = str(error)
