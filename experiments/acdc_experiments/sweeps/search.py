"""A search as a series of sweeps. Each adds the trials that the earlier ones' scores suggest."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from acdc_envs.errors import UsageError
from acdc_experiments.sweeps.ranges import Range
from acdc_experiments.sweeps.repeats import unlike_trial
from acdc_experiments.sweeps.study import LABEL, Study
from acdc_experiments.sweeps.trials import SEARCH_SUFFIX, Sampler, Trial, Trials
from acdc_jax.config.config import Config
from acdc_jax.host.console import say
from acdc_jax.runs.folder import RunFolder, unlike


def rounds(study: Study, record: bool = True) -> Iterator[Study]:
    """Yield a study for each round of trials. The caller trains it before it asks for the next.

    The first and the last hold every trial so far, and the others their new ones alone. Trials are
    stored before they train, if asked to `record` them, so a stopped search resumes.
    """
    search, window = study.search, study.report.last_epochs
    assert search
    file = study.out / f"{study.file.stem}{SEARCH_SUFFIX}"
    drawing = {
        "at_once": search.at_once,
        "sampler_seed": search.sampler_seed,
        "last_epochs": window,
    }
    study = dataclasses.replace(study, begun=study.begun_runs())
    trials, seen = Trials(_checked_ranges(study), [], drawing), _contents(file)
    drawn, sampler = trials.drawn, Sampler(trials.ranges)
    if seen is not None:
        study, resumed = _resumed(study, Trials.read(file), trials)
        drawn += resumed
    while True:
        if drawn and not any(one.runs for one in drawn):
            raise UsageError(f"[search] in {study.file}: none of the values drawn can be trained")
        if drawn and record:
            seen = _store(trials, file, seen)
        is_last = len(drawn) >= search.trials
        due = range(0 if is_last else sampler.told, len(drawn))
        if valid := {n + 1: drawn[n].values for n in due if drawn[n].runs}:
            yield _with_trials(study, valid)
        if is_last:
            return
        for trial in drawn[sampler.told :]:
            sampler.tell(trial.values, trial.standing(window))
        count = min(search.at_once, search.trials - len(drawn))
        at_random = max(search.at_once, 2 * len(trials.ranges))
        study, added = _placed(study, sampler.ask(count, search.sampler_seed, at_random))
        drawn += added


def _resumed(study: Study, stored: Trials, asked: Trials) -> tuple[Study, list[Trial]]:
    """The stored trials, if they are this search's. Another is replaced only if it never began."""
    assert study.search
    if stored.ranges != asked.ranges:
        raise UsageError(f"{study.out} holds a search over other ranges. Choose another --out.")
    settled, again = _placed(study, [trial.values for trial in stored.drawn])
    changes, is_same = unlike(stored.drawing, asked.drawing), again == stored.drawn
    begun = next((n for n, trial in enumerate(stored.drawn) if trial.has_begun), None)
    # A begun run keeps its settings, but a new one would get today's preset.
    has_new_runs = len(again) < study.search.trials or not all(
        RunFolder(path).has_run for trial in again for path in trial.runs
    )
    if begun is not None and (has_new_runs or not is_same):
        before, now = stored.drawn[begun], again[begun]
        counts = ({"the number of runs in a trial": len(one.runs)} for one in (before, now))
        configs = [
            one.choosing(settled.settled[one["task"]]) if one.backend_is_auto else one
            for one in _configs(study, now.values)
        ]
        changes += unlike(*counts) or unlike_trial(before, configs)
    if is_same and not changes:
        return settled, again
    if begun is None:
        return study, []
    named = "; ".join(changes[:4]) or "its trials have other runs"
    raise UsageError(
        f"{study.out} holds a search with other settings: {named}. Choose another --out."
    )


def _store(trials: Trials, file: Path, seen: bytes | None) -> bytes | None:
    """Write `trials` if `file` still holds what was `seen` in it, and return what it now holds."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(file.with_name(".sweep.lock")):
        if _contents(file) != seen:
            raise UsageError(f"another process is searching in {file.parent}")
        trials.write(file)
        return _contents(file)


def _contents(file: Path) -> bytes | None:
    return file.read_bytes() if file.exists() else None


def _placed(study: Study, drawn: list[dict[str, float]]) -> tuple[Study, list[Trial]]:
    """The study with `auto` settled, which goes by a whole round, and a trial for each draw."""
    groups = [_configs(study, values) for values in drawn]
    configs, choices = study.place([config for group in groups for config in group])
    runs = ((config.folder, config["epochs"]) for config in configs)
    trials = [
        Trial(values, dict(itertools.islice(runs, len(group))))
        for values, group in zip(drawn, groups, strict=True)
    ]
    return dataclasses.replace(study, settled=choices), trials


def _configs(study: Study, values: dict[str, float]) -> list[Config]:
    """Values that do not go together make a failed trial, which has no runs."""
    try:
        return [config for config, _ in _with_trials(study, {0: values}).asked()]
    except UsageError as error:
        say(f"Warning: a trial fails in {study.file}: {error}")
        return []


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
