"""`acdc gpu-check`. This process only waits, so that it holds no device and outlives any part."""

import argparse
import functools
import math
import time
from pathlib import Path

from acdc_envs import cuda
from acdc_envs.devices import Device, local_device
from acdc_envs.errors import SimulationError, choose
from acdc_experiments.arguments import Parser, Report, at_least
from acdc_experiments.benchmarks import gpu, race
from acdc_experiments.benchmarks.figures_file import FiguresFile, describe_machine
from acdc_experiments.benchmarks.isolation import Ending, rows_apart, run_apart, run_here
from acdc_experiments.benchmarks.measuring import Budget, Rows
from acdc_experiments.tables import markdown_table
from acdc_jax.host.console import say

PAPER_TASKS = (
    "fetch_push",
    "fetch_pick_and_place",
    "hand_reach",
    "hand_block_full",
    "hand_egg_full",
    "hand_pen_rotate",
)
_KINDS = {
    "physics": (gpu.agreement_and_speed, PAPER_TASKS),
    "teacher": (gpu.teaching, ("fetch_push", "point_mass")),
    "train": (gpu.learning, tuple(gpu.SUCCESS_TARGETS)),
    "walker": (gpu.walking, ("walker_trivial",)),
    "sweep": (gpu.sweep_gain, ("fetch_push",)),
    "table1": (gpu.table1_share, PAPER_TASKS),
    "profile": (gpu.scopes, ("fetch_push", "hand_block_full")),
    "repeat": (gpu.run_twice, ("fetch_push",)),
    "race": (race.race, PAPER_TASKS),
}
# The most telling figures come first. A race for each robot then decides the later parts' physics.
_FIRST = ("train:fetch_push", "physics", "race:fetch_push", "race:hand_egg_full")
_SECONDS = 420
_PATIENCE = 900


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc gpu-check` to `parser`."""
    parser.epilog = f"Parts, in their default order: {', '.join(_parts([]))}"
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="KIND:TASK, or all of a KIND or TASK [all]")
    add("--out", type=Path, default=Path("gpu-check.json"), help="[%(default)s]")
    add(
        "--seconds",
        type=at_least(1),
        help=f"until a part starts nothing new [{_SECONDS}, and no limit for a race]",
    )
    add(
        "--patience",
        type=at_least(1),
        default=_PATIENCE,
        metavar="SECONDS",
        help="until a process that gives no figure is ended [%(default)s]",
    )
    add("--toy", action="store_true", help="tiny sizes, on any device")


def run(args: argparse.Namespace) -> Report:
    """Run the GPU checks that `args` names, and return a report of their figures and outcomes."""
    parts = _parts(args.parts)
    found, ending = rows_apart(_survey, max(args.patience, _PATIENCE))
    if not found:
        raise SimulationError(f"JAX did not start: {ending.reason}")
    device, machine = found[0]["device"], found[0]["machine"]
    if device.platform != "gpu" and not args.toy:
        message = "JAX found no GPU, so nothing was measured. --toy tries the parts on this CPU."
        return Report({"gpu": None}, f"{message}\n{cuda.unused_card() or ''}".strip(), exit_code=1)

    figures = FiguresFile(args.out, machine | {"toy": args.toy})
    endings = {part: _run_part(part, device, figures, args) for part in parts}
    outcomes = [{"part": part} | figures.content["outcomes"][part] for part in parts]
    lists = {
        heading: [part for part in parts if endings[part].verdict == heading.lower()]
        for heading in ("FAILED", "Unfinished")
    }
    verdict = [f"{heading}: {', '.join(named)}" for heading, named in lists.items() if named]
    text = "\n\n".join([figures.tables(), markdown_table(outcomes), *(verdict or ["Passed"])])
    is_faulty = any(ending.status in ("failed", "hung") for ending in endings.values())
    return Report(figures.content, text, exit_code=int(is_faulty))


def _parts(words: list[str]) -> list[str]:
    def named(words: list[str], among: list[str]) -> list[str]:
        chosen = [part for word in words for part in among if word in (part, *part.split(":"))]
        return list(dict.fromkeys(chosen))

    every = [f"{kind}:{task}" for kind, (_, tasks) in _KINDS.items() for task in tasks]
    ordered = named([*_FIRST, *every], every)
    known = dict.fromkeys(word for part in every for word in (*part.split(":"), part))
    return named([choose("part", word, known) for word in words], ordered) or ordered


def _survey() -> Rows:
    yield {"device": local_device(), "machine": describe_machine()}


def _run_part(part: str, device: Device, figures: FiguresFile, args: argparse.Namespace) -> Ending:
    kind, task = part.split(":")
    started, seconds = time.monotonic(), args.seconds or (math.inf if kind == "race" else _SECONDS)
    runs = args.out.with_name(f"{args.out.stem}-runs")
    budget = Budget(device, started + seconds, args.patience, args.toy, runs)
    measure = functools.partial(_KINDS[kind][0], task, budget)
    on_row = functools.partial(figures.add, part)

    say(f"{part}: started")
    figures.set_outcome(part, {"status": "unfinished", "reason": "the command was stopped"})
    # A race gives each of its entrants a process.
    ending = (
        run_here(measure, on_row) if kind == "race" else run_apart(measure, on_row, args.patience)
    )
    rows = figures.new_rows.get(part, [])
    if ending.status != "failed" and not all(row.get("passed", True) for row in rows):
        ending = ending._replace(status="failed", reason="a check in its table did not pass")
    outcome = {"status": ending.verdict, "seconds": time.monotonic() - started}
    figures.set_outcome(part, outcome | {"peak_gb": ending.peak_gb, "reason": ending.reason})
    say(f"{part}: {ending.verdict}. {ending.reason}".strip())
    return ending
