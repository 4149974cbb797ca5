"""A search's trials as they are stored, scored and shown to Optuna."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_experiments.report.statistics import window_length
from acdc_experiments.sweeps.manifest import name_under
from acdc_experiments.sweeps.ranges import Range
from acdc_jax.host.files import replace_file
from acdc_jax.runs.folder import RunFolder, require_known_format, score_of
from acdc_jax.runs.migrations import current_search

_FORMAT_VERSION = 1
SEARCH_SUFFIX = ".search.json"


class Trial(NamedTuple):
    """One draw of values, and the folders of the runs that try it, with their planned epochs."""

    values: dict[str, float]
    runs: dict[Path, int]

    @property
    def has_begun(self) -> bool:
        """Whether any of the trial's runs has begun."""
        return any(RunFolder(path).has_run for path in self.runs)

    @property
    def failed_seeds(self) -> int:
        """The number of the trial's runs that have failed."""
        return sum(bool(RunFolder(path).read_failure()) for path in self.runs)

    def standing(self, window: int) -> float | None:
        """Return the score, or −∞ if the trial failed, or None if it has not finished."""
        return -math.inf if self.failed_seeds or not self.runs else self.score(window)

    def score(self, window: int) -> float | None:
        """Return the mean of the runs' final scores, or None unless all of them have finished.

        `window` is the number of final epochs that a score averages, or 0 for the last fifth.
        """
        scores = []
        for path, epochs in self.runs.items():
            try:
                lines = RunFolder(path).read_metrics()[:epochs]
                last = [score_of(line) for line in lines[-window_length(epochs, window) :]]
            except (UsageError, LookupError, TypeError, AttributeError):  # A report names it.
                return None
            if len(lines) < epochs or RunFolder(path).read_failure():
                return None
            scores.append(np.mean(last))
        return float(np.mean(scores)) if scores and np.isfinite(scores).all() else None


def _within(ends: Range, value: float) -> float:
    if not ends.low <= value <= ends.high:
        raise ValueError(f"{value} lies outside its range")
    return type(ends.low)(value)


class Trials(NamedTuple):
    """The ranges of a search, and the trials that it has drawn. Whole ends mean whole values.

    `drawing` holds the search's other settings that decide which values are drawn.
    """

    ranges: dict[str, Range]
    drawn: list[Trial]
    drawing: dict[str, int]

    @classmethod
    def read(cls, file: Path) -> "Trials":
        """Return the trials in `file`, or raise `UsageError` if it is damaged."""
        try:
            record = current_search(json.loads(file.read_bytes()))
            require_known_format(record["format_version"], file)
            ranges = {key: Range(**ends) for key, ends in record["ranges"].items()}
            drawn = [
                Trial(
                    {key: _within(ends, trial["values"][key]) for key, ends in ranges.items()},
                    {file.parent / name: int(epochs) for name, epochs in trial["runs"].items()},
                )
                for trial in record["trials"]
            ]
            drawing = dict(record["drawing"])
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{file} is not a search's list of trials: {error}") from error
        return cls(ranges, drawn, drawing)

    def write(self, file: Path) -> None:
        """Replace `file` with these trials."""
        out = file.parent
        trials = [
            {"values": values, "runs": {name_under(out, run): n for run, n in runs.items()}}
            for values, runs in self.drawn
        ]
        ranges = {key: ends._asdict() for key, ends in self.ranges.items()}
        record = {"format_version": _FORMAT_VERSION, "ranges": ranges, "drawing": self.drawing}
        replace_file(file, f"{json.dumps(record | {'trials': trials}, indent=2)}\n".encode())

    def importances(self, window: int) -> dict[str, float]:
        """Return each setting's share in the differences between the scores, if these differ."""
        import optuna

        standings = [trial.standing(window) for trial in self.drawn]
        scores = [one for one in standings if one is not None and one > -math.inf]
        if len(set(scores)) < 2:
            return {}
        sampler, lowest = Sampler(self.ranges), min(scores)
        for trial, standing in zip(self.drawn, standings, strict=True):
            sampler.tell(trial.values, None if standing is None else max(standing, lowest))
        evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
        return dict(optuna.importance.get_param_importances(sampler.study, evaluator=evaluator))


class Sampler:
    """An Optuna study over `ranges`, which is told each trial's score once."""

    def __init__(self, ranges: dict[str, Range]) -> None:
        import optuna
        from optuna.distributions import FloatDistribution, IntDistribution

        def distribution(ends: Any) -> Any:
            kind = IntDistribution if isinstance(ends.low, int) else FloatDistribution
            return kind(ends.low, ends.high, log=ends.log)

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.study, self.told = optuna.create_study(direction="maximize"), 0
        self._ranges = ranges
        self._space = {key: distribution(ends) for key, ends in ranges.items()}

    def tell(self, values: dict[str, float], standing: float | None) -> None:
        """Add the next trial, with its `Trial.standing`."""
        from optuna.trial import create_trial

        self.told += 1
        if standing is not None:
            trial = create_trial(params=values, distributions=self._space, value=standing)
            self.study.add_trial(trial)

    def ask(self, count: int, seed: int, at_random: int) -> list[dict[str, float]]:
        """Return values for `count` more trials. The first `at_random` of a search are random."""
        import optuna

        self.study.sampler = optuna.samplers.TPESampler(
            n_startup_trials=at_random, seed=(seed + 7919 * self.told) % 2**32
        )
        asked = [self.study.ask(self._space) for _ in range(count)]
        for one in asked:  # Withdrawn, since it is their shortened values that train.
            self.study.tell(one, state=optuna.trial.TrialState.FAIL)
        return [{key: self._short(key, x) for key, x in one.params.items()} for one in asked]

    def _short(self, key: str, value: float) -> float:
        """Four digits, which people can read and type."""
        low, high, _ = self._ranges[key]
        return value if isinstance(low, int) else min(max(float(f"{value:.4g}"), low), high)
