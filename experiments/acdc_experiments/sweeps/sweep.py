"""Training a study, wave after wave."""

import collections
import re

import jax

from acdc_envs.errors import UsageError
from acdc_experiments.rows import Row
from acdc_experiments.sweeps.manifest import Manifest
from acdc_experiments.sweeps.plan import Plan
from acdc_experiments.sweeps.study import Study
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.host.console import say
from acdc_jax.runs import disk, memory
from acdc_jax.runs.display import describe_method
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.run import require_32_bits
from acdc_jax.runs.wandb_logger import WandbLogger
from acdc_jax.runs.watching import require_filmable
from acdc_jax.runs.wave import Wave


def sweep(study: Study) -> Row:
    """Train what is left of the shard of `study`, on one device.

    Returns the plan's summary, with each failure's reason and the measured peak memory.
    """
    require_32_bits()
    configs, manifest = study.resolve()
    _require_device(configs[0])
    wave_sizes = Manifest.read(study.manifest_file).wave_sizes
    plan = Plan.of(study.shard.take(configs), study.limits, wave_sizes, mend=True)
    require_startable(plan, study)
    require_filmable(run for run in plan.runs if not (run.is_finished or run.failure))
    manifest._replace(wave_sizes=plan.wave_sizes).add_to(study.manifest_file)
    say("\n".join([*notes_on(plan, study), plan.describe()]))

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
    failures = {str(run.folder.path): run.failure for run in plan.failed}
    return plan.summary() | {"failures": failures, "peak_bytes": memory.peak_bytes()}


def require_startable(plan: Plan, study: Study) -> None:
    """Raise `UsageError` if `plan` does not fit in memory or on disk, or `study.out` is a run."""
    plan.require_fit()
    for run in plan.runs:
        run.require_source()
    if RunFolder(study.out).has_run:
        raise UsageError(f"{study.out} holds a single run. Choose another --out.")
    disk.require_space(plan.disk_need, study.out)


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
