"""A sweep as a Slurm array, one shard to a job, through submitit."""

import dataclasses
import re
import shutil
import signal
from collections.abc import Sequence
from typing import Any

from acdc_envs.errors import SimulationError, UsageError
from acdc_experiments.sweeps.plan import Shard
from acdc_experiments.sweeps.slurm_resources import asks_for_a_gpu, resources
from acdc_experiments.sweeps.study import Study
from acdc_experiments.sweeps.sweep import sweep
from acdc_jax.host.console import say
from acdc_jax.host.signals import patiently

# A job is warned this long before its time is up, to finish an epoch and save.
_WARNING_SECONDS = 300
_MOST_TIMEOUTS = 100


@dataclasses.dataclass(frozen=True)
class ShardJob:
    """A Slurm job that, when called, trains the shard of `study`."""

    study: Study

    def __call__(self) -> dict[str, Any]:
        """Slurm's warning of a pre-emption or time-out stops the sweep as Ctrl-C does."""
        warnings = []

        def stop(number: int, _: Any) -> None:
            warnings.append(number)
            if len(warnings) == 1:
                signal.raise_signal(signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        requeue: Any = signal.signal(signal.SIGUSR2, stop)
        try:
            with patiently():
                outcome = sweep(self.study)
        except KeyboardInterrupt:
            if warnings:
                requeue(signal.SIGUSR2, None)
            raise
        if outcome["failed"]:
            raise SimulationError("{failed} of {runs} runs failed".format(**outcome))
        return outcome

    def checkpoint(self) -> Any:
        """Return this same job for submitit to requeue, since the run folders hold the progress."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def submit(study: Study, minutes: int, sbatch: Sequence[str]) -> list[str]:
    """Queue each shard of `study` as a job of `minutes`, and return the ids of the array's jobs.

    `sbatch` holds options such as `gres=gpu:1`.
    """
    options = _options(sbatch)
    logs = study.out.resolve() / "slurm"
    if re.search(r"""[%'"\\\n\r]""", str(logs)):  # Slurm would expand or unquote these.
        raise UsageError(f"Slurm cannot log to {logs}: choose an --out without %, quotes or \\")
    if not shutil.which("sbatch"):
        raise UsageError("--slurm needs sbatch, which is not on PATH. --shard suits any scheduler.")
    try:
        import submitit
    except ImportError as error:
        raise UsageError('--slurm needs its extra: pip install ".[slurm]"') from error
    if asks_for_a_gpu(options):
        study = dataclasses.replace(study, shared={"require_gpu": True} | study.shared)
    jobs = min(study.shard.parts, len(study.configs()))
    if asked := resources(study, jobs, options):
        listing = " and ".join(f"{name}={value}" for name, value in asked.items())
        say(f"Each job asks for {listing}. --sbatch sets other values.")
    options |= asked
    # In Slurm 22.05, srun does not inherit this from sbatch.
    cores = [f"--cpus-per-task={options['cpus-per-task']}"] if "cpus-per-task" in options else []

    executor = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_TIMEOUTS)
    executor.update_parameters(
        job_name=re.sub(r"[^\w-]", "_", f"acdc-{study.file.stem}"),
        time=minutes,
        signal_delay_s=min(_WARNING_SECONDS, 30 * minutes),
        stderr_to_stdout=True,
        wckey=None,
        srun_args=cores,
        additional_parameters={"requeue": True} | options,
    )
    shards = [ShardJob(dataclasses.replace(study, shard=Shard(n, jobs))) for n in range(jobs)]
    try:
        return [job.job_id for job in executor.submit_array(shards)]
    except submitit.core.utils.FailedJobError as error:
        raise UsageError(f"sbatch refused the array: {error}") from error


def _options(pairs: Sequence[str]) -> dict[str, Any]:
    options = {}
    for pair in pairs:
        if not (found := re.fullmatch(r"-*([a-z][a-z_-]*)(?:=([^'\n\r]+))?", pair)):
            raise UsageError(f"--sbatch takes NAME or NAME=VALUE on one line, not {pair!r}")
        if found[1] in ("time", "array", "signal", "output"):
            raise UsageError(f"--sbatch cannot set {found[1]}: --slurm and --minutes decide it")
        options[found[1].replace("_", "-")] = found[2] or True
    return options
