"""`acdc sweep`."""

import argparse
import math
import re

from acdc_envs.errors import UsageError
from acdc_experiments.arguments import Parser, Report, at_least
from acdc_experiments.settings_input import add_flags
from acdc_experiments.sweeps import slurm
from acdc_experiments.sweeps.plan import Plan, Room, Shard
from acdc_experiments.sweeps.study import SHIPPED, Study
from acdc_experiments.sweeps.sweep import describe_plan, sweep
from acdc_jax import memory
from acdc_jax.config import built_in_settings

# Every run in a wave holds files open, and 1,024 is a common limit.
_MOST_RUNS_IN_A_WAVE = 128


def configure(parser: Parser, argv: list[str]) -> None:
    parser.epilog = "A flag of `acdc train`, such as --wandb, replaces that setting in the study."
    add = parser.add_argument
    add("study", metavar="STUDY", help=f"a TOML file, or one of {', '.join(SHIPPED)}")
    add("--out", default=argparse.SUPPRESS, metavar="DIR", help="the sweep's folder [runs/STUDY]")
    add("--dry-run", action="store_true", help="show the plan and write nothing")
    add("--memory", type=_gigabytes, metavar="GB", help="for one wave [most of the device's]")
    add(
        "--wave",
        type=at_least(1),
        default=_MOST_RUNS_IN_A_WAVE,
        metavar="N",
        help="most runs in one wave [%(default)s]",
    )
    split = parser.add_mutually_exclusive_group().add_argument
    split("--shard", type=_shard, default=Shard(), metavar="I/N", help="run one of N parts")
    split("--slurm", type=at_least(1), metavar="N", help="submit N parts as a Slurm array")
    add("--minutes", type=at_least(1), metavar="N", help="time limit of each Slurm job [1440]")
    add(
        "--sbatch",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="an option for sbatch, such as gres=gpu:1; repeat it for more",
    )
    settings = [setting for name, setting in built_in_settings().items() if name != "out"]
    add_flags(parser, settings, shown=False)


def run(args: argparse.Namespace) -> Report:
    flags = {key: value for key, value in vars(args).items() if key in built_in_settings()}
    study, room = Study.read(args.study, flags), Room(args.wave, args.memory)
    if (args.sbatch or args.minutes) and not args.slurm:
        raise UsageError("--sbatch and --minutes have no effect without --slurm")
    if args.dry_run:
        plan = Plan.of(args.shard.take(study.configs()), room, study.planned_widths)
        return Report(plan.summary(), describe_plan(plan))
    if args.slurm:
        jobs = slurm.submit(study, room, args.slurm, args.minutes or 1440, args.sbatch)
        return Report({"jobs": jobs}, f"Submitted {', '.join(jobs)}. Logs: {study.out / 'slurm'}")

    plan = sweep(study, args.shard, room)
    failures = {str(run.folder.path): run.failure for run in plan.failed}
    lines = [f"Failed: {folder}: {reason}" for folder, reason in failures.items()]
    finished, peak = len(plan.runs) - len(failures), memory.peak_bytes()
    lines.append(f"Peak memory: {peak / 1e9:.1f} GB")
    lines.append(f"{finished} of {len(plan.runs)} runs finished in {study.out}")
    data = plan.summary() | {"out": str(study.out), "failures": failures, "peak_bytes": peak}
    return Report(data, "\n".join(lines), exit_code=1 if failures else 0)


def _shard(text: str) -> Shard:
    found = re.fullmatch(r"(\d{1,6})/([1-9]\d{0,5})", text)
    if not found or int(found[1]) > int(found[2]):
        raise argparse.ArgumentTypeError(f"must be I/N with I from 0 to N, as in 1/4, not {text}")
    return Shard(int(found[1]), int(found[2]))


def _gigabytes(text: str) -> float:
    if not (re.fullmatch(r"[\d.]+", text) and 0 < float(text) < math.inf):
        raise argparse.ArgumentTypeError(f"must be a positive number of gigabytes, not {text}")
    return float(text) * 1e9
