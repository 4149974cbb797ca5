"""A search's trials as they are stored, scored and shown to Optuna."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_experiments.report.statistics import window_length
from acdc_experiments.sweeps.ranges import Range
from acdc_jax.host.files import replace_file
from acdc_jax.runs.folder import RunFolder, require_known_format, score_of

_FORMAT_VERSION = 1
SEARCH_SUFFIX = ".search.json"


class Trial(NamedTuple):
    """One draw of values, and the folders of the runs that try it, with their planned epochs."""

    values: dict[str, float]
    runs: dict[Path, int]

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


class Trials(NamedTuple):
    """The ranges of a search, and the trials that it has drawn. Whole ends mean whole values."""

    ranges: dict[str, Range]
    drawn: list[Trial]

    @classmethod
    def read(cls, file: Path) -> "Trials":
        """Return the trials in `file`, or raise `UsageError` if it is damaged."""
        try:
            record = json.loads(file.read_bytes())
            require_known_format(record["format_version"], file)
            ranges = {key: Range(**ends) for key, ends in record["ranges"].items()}
            drawn = [
                Trial(
                    {key: +trial["values"][key] for key in ranges},
                    {file.parent / name: int(epochs) for name, epochs in trial["runs"].items()},
                )
                for trial in record["trials"]
            ]
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise UsageError(f"{file} is not a search's list of trials: {error}") from error
        return cls(ranges, drawn)

    def write(self, file: Path) -> None:
        """Replace `file` with these trials."""
        trials = [
            {
                "values": trial.values,
                "runs": {
                    run.relative_to(file.parent).as_posix(): n for run, n in trial.runs.items()
                },
            }
            for trial in self.drawn
        ]
        ranges = {key: ends._asdict() for key, ends in self.ranges.items()}
        record = {"format_version": _FORMAT_VERSION, "ranges": ranges, "trials": trials}
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, f"{json.dumps(record, indent=2)}\n".encode())

    def ask(self, count: int, window: int, seed: int, at_random: int) -> list[dict[str, float]]:
        """Return values for `count` more trials. The first `at_random` of a search are random."""
        import optuna

        sampler = optuna.samplers.TPESampler(
            n_startup_trials=at_random, seed=(seed + 7919 * len(self.drawn)) % 2**32
        )
        study, space = self._told(window, sampler), self._space()
        asked = [study.ask(space).params for _ in range(count)]
        return [{key: self._short(key, value) for key, value in one.items()} for one in asked]

    def importances(self, window: int) -> dict[str, float]:
        """Return each setting's share in the differences between the scores, if these differ."""
        import optuna

        study = self._told(window)
        if len({trial.value for trial in study.trials}) < 2:
            return {}
        evaluator = optuna.importance.FanovaImportanceEvaluator(seed=0)
        return dict(optuna.importance.get_param_importances(study, evaluator=evaluator))

    def _told(self, window: int, sampler: Any = None) -> Any:
        """An Optuna study that knows every score. A failed trial gets the lowest of them."""
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(direction="maximize", sampler=sampler)
        scores = [trial.score(window) for trial in self.drawn]
        lowest = min((score for score in scores if score is not None), default=0.0)
        for trial, score in zip(self.drawn, scores, strict=True):
            has_failed = not trial.runs or any(RunFolder(run).read_failure() for run in trial.runs)
            if score is not None or has_failed:
                study.enqueue_trial(trial.values)
                study.tell(study.ask(self._space()), lowest if score is None else score)
        return study

    def _space(self) -> dict[str, Any]:
        from optuna.distributions import FloatDistribution, IntDistribution

        def distribution(ends: Any) -> Any:
            kind = IntDistribution if isinstance(ends.low, int) else FloatDistribution
            return kind(ends.low, ends.high, log=ends.log)

        return {key: distribution(ends) for key, ends in self.ranges.items()}

    def _short(self, key: str, value: float) -> float:
        """Four digits, which people can read and type."""
        low, high, _ = self.ranges[key]
        return value if isinstance(low, int) else min(max(float(f"{value:.4g}"), low), high)
