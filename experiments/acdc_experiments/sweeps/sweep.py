"""Training a study, wave after wave."""

from acdc_envs.errors import UsageError
from acdc_experiments.sweeps.manifest import write_manifest
from acdc_experiments.sweeps.plan import Plan, Room, Shard
from acdc_experiments.sweeps.study import Study
from acdc_jax import loop
from acdc_jax.console import say
from acdc_jax.display import describe_method
from acdc_jax.run_folder import RunFolder
from acdc_jax.wandb_logger import WandbLogger
from acdc_jax.wave import Wave


def sweep(study: Study, shard: Shard, room: Room) -> Plan:
    """Train what is left of this shard. The plan's runs then say how each ended."""
    configs = study.configs()
    configs[0].require_device()
    plan = Plan.of(shard.take(configs), room, study.planned_widths, mend=True)
    plan.require_fit()
    if RunFolder(study.out).has_run:
        raise UsageError(f"{study.out} holds a single run. Choose another --out.")
    write_manifest(study.out, study.file.stem, configs, study.report.last_epochs, plan.widths)
    say(describe_plan(plan))

    number, total = 0, plan.summary()["waves"]
    with WandbLogger() as wandb:
        for program in plan.programs:
            for wave in program.waves:
                number += 1
                first = wave.runs[0].config
                say(f"Wave {number}/{total}: {len(wave.runs)} × {describe_method(first)}")
                _train(wave, wandb)
            loop.train_epoch.clear_cache()  # type: ignore[attr-defined]
    return plan


def describe_plan(plan: Plan) -> str:
    figures = plan.summary()
    counts = (
        "Runs: {runs:,} ({finished:,} finished, {failed:,} failed). "
        "Compilations: {compilations:,}. Waves: {waves:,}."
    ).format(**figures)
    needed, available = figures["bytes"] / 1e9, figures["available_bytes"] / 1e9
    return f"{counts} Estimated peak memory: {needed:.1f} GB, of {available:.1f} GB."


def _train(wave: Wave, wandb: WandbLogger) -> None:
    for _ in wave.train(wandb):
        pass
    for run in wave.runs:
        run.history = []
        if run.failure:
            say(f"Failed: {run.folder.path}: {run.failure}")
