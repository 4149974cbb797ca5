"""Training a study, wave after wave."""

import collections
import re
from typing import Any

import jax

from acdc_envs.errors import UsageError
from acdc_experiments.sweeps.manifest import write_manifest
from acdc_experiments.sweeps.plan import Plan, Shard, WaveLimits
from acdc_experiments.sweeps.study import Study
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.host.console import say
from acdc_jax.runs import disk, memory
from acdc_jax.runs.display import describe_method
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.run import require_32_bits
from acdc_jax.runs.wandb_logger import WandbLogger
from acdc_jax.runs.wave import Wave


def sweep(study: Study, shard: Shard, limits: WaveLimits) -> Plan:
    """Train what is left of this `shard` of `study` on one device, in waves within `limits`.

    Returns the plan, whose runs then say how each ended.
    """
    require_32_bits()
    labelled, choices = study.resolve()
    configs, labels = [one for one, _ in labelled], {one.folder: name for one, name in labelled}
    _require_device(configs[0])
    plan = Plan.of(shard.take(configs), limits, study.planned_wave_sizes, mend=True)
    require_startable(plan, study)
    window = study.report.last_epochs
    write_manifest(study.out, study.file.stem, configs, window, plan.wave_sizes, labels, choices)
    say("\n".join([*notes_on(plan, study), describe_plan(plan)]))

    number, total = 0, plan.summary()["waves"]
    with WandbLogger() as wandb:
        for program in plan.programs:
            for wave in program.waves:
                number += 1
                first = wave.runs[0].config
                title = f"Wave {number}/{total}: {len(wave.runs)} × {describe_method(first)}"
                say(f"{title}\n{first.backend_reason}".rstrip())
                _train(wave, wandb)
            loop.forget_programs()
    return plan


def require_startable(plan: Plan, study: Study) -> None:
    """Raise `UsageError` if `plan` does not fit in memory or on disk, or `study.out` is a run."""
    plan.require_fit()
    for run in plan.runs:
        run.require_source()
    if RunFolder(study.out).has_run:
        raise UsageError(f"{study.out} holds a single run. Choose another --out.")
    disk.require_space(plan.disk_need, study.out)


def describe_plan(plan: Plan) -> str:
    """Return a line of text on `plan`: its runs, compilations, waves, memory and disk space."""
    figures = plan.summary()
    counts = (
        "Runs: {runs:,} ({finished:,} finished, {failed:,} failed). "
        "Compilations: {compilations:,}. Waves: {waves:,}."
    ).format(**figures)
    needed, available = figures["bytes"] / 1e9, figures["available_bytes"] / 1e9
    in_memory = f"Estimated peak memory: {needed:.1f} GB, of {available:.1f} GB."
    return f"{counts} {in_memory} {plan.disk_need.describe()}"


def notes_on(plan: Plan, study: Study) -> list[str]:
    """Return what the user should know of the runs that `plan` resumes, or trains for new code."""
    begun, folders = study.begun_runs(), collections.defaultdict(list)
    for run in plan.runs:
        for note in filter(None, [begun.why_new(run.config), *run.notes]):
            folders[re.sub(r"-seed\d+", "-seed*", note)].append(run.folder.path)
    return [
        f"{first}{f' and {len(others)} more' * bool(others)}: {note}"
        for note, (first, *others) in folders.items()
    ]


def outcome_of(plan: Plan) -> dict[str, Any]:
    """Return a trained plan's summary, with each failure's reason and the measured peak memory."""
    failures = {str(run.folder.path): run.failure for run in plan.failed}
    return plan.summary() | {"failures": failures, "peak_bytes": memory.peak_bytes()}


def _require_device(config: Config) -> None:
    config.require_device()
    if config.device.platform != "gpu":
        return
    if jax.default_backend() != "gpu":
        raise UsageError("the runs were sized for a GPU, and JAX found none in this process")
    if (count := jax.local_device_count()) > 1:
        say(f"Warning: this job has {count} GPUs and uses one. Ask for one GPU for each job.")


def _train(wave: Wave, wandb: WandbLogger) -> None:
    for _ in wave.train(wandb):
        pass
    for run in wave.runs:
        run.history = []
        if run.failure:
            say(f"Failed: {run.folder.path}: {run.failure}")
