"""`acdc sweep`."""

import argparse
import dataclasses
import math
import re

from acdc_envs.errors import UsageError, choose
from acdc_envs.machine.devices import CARDS
from acdc_envs.settings import Setting
from acdc_experiments.cli import settings_input
from acdc_experiments.cli.arguments import Parser, Report, at_least, preview
from acdc_experiments.sweeps import search, slurm
from acdc_experiments.sweeps.gpus import several_gpus
from acdc_experiments.sweeps.plan import MOST_RUNS_IN_A_WAVE, Plan, Shard, WaveLimits
from acdc_experiments.sweeps.study import SHIPPED, Study
from acdc_experiments.sweeps.sweep import notes_on, sweep
from acdc_experiments.sweeps.workers import sweep_on_gpus
from acdc_jax.config.declared import built_in_settings
from acdc_jax.runs import disk

# The command's own arguments. Every other flag is a setting.
_OWN = (
    "card", "dry_run", "json", "memory", "minutes", "sbatch", "shard", "slurm", "study", "wave",
)  # fmt: skip


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc sweep` to `parser`, with those of any plugins in `argv`."""
    parser.epilog = "A flag of `acdc train`, such as --wandb, replaces that setting in the study."
    add = parser.add_argument
    add("study", metavar="STUDY", help=f"a TOML file, or one of {', '.join(SHIPPED)}")
    add("--out", default=argparse.SUPPRESS, metavar="DIR", help="the sweep's folder [runs/STUDY]")
    add("--dry-run", action="store_true", help="show the plan and write nothing")
    add("--card", metavar="|".join(CARDS), help="with --dry-run, plan for this GPU without one")
    add("--memory", type=_gigabytes, metavar="GB", help="for one wave [most of the device's]")
    parser.add_count("--wave", MOST_RUNS_IN_A_WAVE, "most runs in one wave")
    split = parser.add_mutually_exclusive_group().add_argument
    split("--shard", type=_shard, default=Shard(), metavar="I/N", help="run one of N parts")
    split("--slurm", type=at_least(1), metavar="N", help="submit N parts as a Slurm array")
    parser.add_count("--minutes", None, "time limit of each Slurm job [1440]")
    add(
        "--sbatch",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option for sbatch, such as gres=gpu:1; repeat it for more",
    )
    built_in = built_in_settings()
    settings_input.add_flags(parser, [built_in[name] for name in built_in if name != "out"])
    flags, words = preview(argv, switches=["--dry-run"])
    if words and flags.keys() - {*_OWN, *built_in}:
        own = _plugin_settings(words[0], flags)
        settings_input.add_flags(parser, [own[name] for name in own.keys() - {*_OWN, *built_in}])


def run(args: argparse.Namespace) -> Report:
    """Train, plan or submit to Slurm the study `args.study`, and return a report of the outcome."""
    flags = {key: value for key, value in vars(args).items() if key not in _OWN}
    study = Study.read(args.study, flags)
    if (args.sbatch or args.minutes) and not args.slurm:
        raise UsageError("--sbatch and --minutes have no effect without --slurm")
    if args.card is not None and not args.dry_run:
        raise UsageError("--card only plans, so it needs --dry-run. A sweep uses the GPUs it finds")
    if study.search and (args.slurm or args.shard.parts > 1):
        raise UsageError("a search waits for its trials' scores, so it runs as one job, unsplit")
    gpus = {} if args.slurm or args.card else several_gpus()
    # The smallest card sizes every wave, so that all agree on the shards.
    smallest = min(gpus.values(), key=lambda gpu: gpu.memory_bytes, default=None)
    study = dataclasses.replace(
        study,
        device=smallest if args.card is None else CARDS[choose("card", args.card, CARDS)],
        limits=WaveLimits(args.wave, args.memory),
        shard=Shard(0, args.slurm) if args.slurm else args.shard,
        gpus=tuple(gpus),
    )
    if args.dry_run:
        return _dry_run(study, every_shard=bool(args.slurm))
    if args.slurm:
        jobs = slurm.submit(study, args.minutes or 1440, args.sbatch)
        return Report({"jobs": jobs}, f"Submitted {', '.join(jobs)}. Logs: {study.out / 'slurm'}")

    for part in search.rounds(study) if study.search else [study]:
        outcome = sweep_on_gpus(part) if gpus else sweep(part)
    failures, runs = outcome["failures"], outcome["runs"]
    lines = [f"Failed: {folder}: {reason}" for folder, reason in failures.items()]
    lines.append(f"Peak memory: {outcome['peak_bytes'] / 1e9:.1f} GB")
    lines.append(f"{runs - len(failures)} of {runs} runs finished in {study.out}")
    data = outcome | {"out": str(study.out)}
    return Report(data, "\n".join(lines), exit_code=1 if failures else 0)


def _dry_run(study: Study, every_shard: bool) -> Report:
    """Show the plan. What would have no room is named, and is no error, as the plan may move."""
    lines = []
    if study.search:
        lines.append(f"The search has {study.search.trials} trials. This plans its next round.")
        study = next(search.rounds(study, record=False))
    plan = Plan.side_by_side(study.plans([Shard()] if every_shard else study.shards))
    reasons = {run.config["task"]: run.config.backend_reason for run in plan.runs}
    lines += [f"{task}: {reason}" for task, reason in reasons.items() if reason]
    lines += [*notes_on(plan, study), plan.describe()]
    try:
        plan.require_fit()
    except UsageError as error:
        lines.append(f"Warning: {error}")
    if shortfall := disk.shortfall(plan.disk_need, study.out):
        lines.append(f"Warning: {shortfall}")
    return Report(plan.summary(), "\n".join(lines))


def _plugin_settings(name: str, flags: dict[str, str]) -> dict[str, Setting]:
    """The settings of the users' own classes that the flags or the study name."""
    roles = settings_input.PLUGIN_ROLES
    study = Study.read(name, {k: v for k, v in flags.items() if k in roles and v})
    several_gpus()  # Before a user's module can open a card.
    return settings_input.plugin_settings(study.values_of)


def _shard(text: str) -> Shard:
    found = re.fullmatch(r"(\d{1,6})/([1-9]\d{0,5})", text)
    if not found or int(found[1]) > int(found[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 0 to N, as in 1/4, not {text}")
    return Shard(int(found[1]), int(found[2]))


def _gigabytes(text: str) -> float:
    if not (re.fullmatch(r"[\d.]+", text) and 0 < float(text) < math.inf):
        raise argparse.ArgumentTypeError(f"must be a positive number of gigabytes, not {text}")
    return float(text) * 1e9
