"""A search as a series of sweeps. Each adds the trials that the earlier ones' scores suggest."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from acdc_envs.errors import UsageError
from acdc_experiments.sweeps.ranges import Range
from acdc_experiments.sweeps.study import LABEL, Study
from acdc_experiments.sweeps.trials import SEARCH_SUFFIX, Trial, Trials
from acdc_jax.host.console import say


def rounds(study: Study, record: bool = True) -> Iterator[Study]:
    """Yield studies of ever more trials. The caller trains each before it asks for the next.

    Trials are stored before they train, if asked to `record` them, so a stopped search resumes.
    """
    search = study.search
    assert search
    file, ranges = study.out / f"{study.file.stem}{SEARCH_SUFFIX}", _checked_ranges(study)
    trials = Trials.read(file) if file.exists() else Trials(ranges, [])
    if trials.ranges != ranges:
        raise UsageError(f"{study.out} holds a search over other ranges. Choose another --out.")
    drawn = [_trial(study, trial.values) for trial in trials.drawn]
    while True:
        valid = {number: one.values for number, one in enumerate(drawn, 1) if one.runs}
        if valid and not study.settled:  # `auto` goes by the whole round, and names the folders.
            choices = _with_trials(study, valid).resolve().choices
            study = dataclasses.replace(study, settled=choices)
            drawn = [_trial(study, one.values) if one.runs else one for one in drawn]
        trials = Trials(ranges, drawn)
        if valid:
            if record:
                trials.write(file)
            yield _with_trials(study, valid)
        elif drawn:
            raise UsageError(f"[search] in {study.file}: none of the values drawn can be trained")
        if len(drawn) >= search.trials:
            return
        count = min(search.at_once, search.trials - len(drawn))
        at_random = max(search.at_once, 2 * len(ranges))
        asked = trials.ask(count, study.report.last_epochs, search.sampler_seed, at_random)
        drawn = drawn + [_trial(study, values) for values in asked]


def _trial(study: Study, values: dict[str, float]) -> Trial:
    """Values that do not go together make a failed trial, which has no runs."""
    try:
        configs = _with_trials(study, {0: values}).configs()
    except UsageError as error:
        say(f"Warning: a trial fails {error}")
        configs = []
    return Trial(values, {config.folder: config["epochs"] for config in configs})


def _with_trials(study: Study, trials: Mapping[int, dict[str, Any]]) -> Study:
    def label(run: dict[str, Any], number: int) -> str:
        own = (study.shared | run).get(LABEL)
        return f"{own}, trial {number}" if own else f"Trial {number}"

    runs = [run | trials[n] | {LABEL: label(run, n)} for n in trials for run in study.runs]
    return dataclasses.replace(study, runs=runs)


def _checked_ranges(study: Study) -> dict[str, Range]:
    """Each end is tried as a setting, and takes that setting's type."""
    assert study.search
    ranges = {}
    for key, (low, high, log) in study.search.ranges.items():
        if key in ("seed", "epochs"):
            raise UsageError(f"[search] in {study.file}: trials must share their {key}")
        configs = _with_trials(study, {0: {key: low}, 1: {key: high}}).configs()
        known = next(config for config in configs if key in config).parts.settings
        if (kind := known[key].type) not in (int, float):
            raise UsageError(f"[search] in {study.file}: {key} is no number, so put it in [grid]")
        ranges[key] = Range(kind(low), kind(high), log)
    return ranges
