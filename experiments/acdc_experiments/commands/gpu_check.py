"""`acdc gpu-check`. This process only waits, so that it holds no device and outlives any part."""

import argparse
import contextlib
import functools
import itertools
import math
import time
from collections.abc import Iterator
from pathlib import Path

from acdc_envs.errors import choose
from acdc_envs.machine import cuda
from acdc_envs.machine.devices import Device, host_bytes, local_device, usable_cores
from acdc_experiments.benchmarks import gpu, race, smoke
from acdc_experiments.benchmarks.figures_file import FiguresFile, describe_machine
from acdc_experiments.benchmarks.measuring import Budget, installed_backends
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.processes import Hung, OutOfTime, Worker
from acdc_experiments.rows import Row, markdown_table
from acdc_jax.host.console import say

PAPER_TASKS = (
    "fetch_push",
    "fetch_pick_and_place",
    "hand_reach",
    "hand_block_full",
    "hand_egg_full",
    "hand_pen_rotate",
)
_ENTRANTS = [name for name, its in race.ENTRANTS.items() if its["backend"] in installed_backends()]
# Each kind's function, and the choices for each of its arguments before the budget.
KINDS: dict[str, tuple] = {
    "smoke": (smoke.try_path, smoke.PATHS),
    "physics": (gpu.agreement_and_speed, PAPER_TASKS),
    "teacher": (gpu.teaching, ("fetch_push", "point_mass")),
    "train": (gpu.learning, gpu.SUCCESS_TARGETS),
    "walker": (gpu.walking, ("walker_trivial",)),
    "sweep": (gpu.sweep_gain, ("fetch_push",)),
    "table1": (gpu.table1_share, PAPER_TASKS),
    "profile": (gpu.scopes, ("fetch_push", "hand_block_full")),
    "repeat": (gpu.run_twice, ("fetch_push",)),
    "race": (race.heats, PAPER_TASKS, _ENTRANTS),
}
# The most telling figures come first, and wait for no later part to compile.
_FIRST_STAGES = (
    ["smoke"],
    ["train:fetch_push", "physics:fetch_push", "physics:hand_egg_full", "train:hand_egg_full"],
    ["race:fetch_push", "race:hand_egg_full"],
)
_SECONDS = 420
_PATIENCE = 900
_SHARING: Row = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}  # Parts share the card.
# The room left for each part that compiles beside others, in main memory and on the card.
_CORES_PER_PART, _BYTES_PER_PART = 2, 6 * 10**9


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc gpu-check` to `parser`."""
    parser.epilog = f"Parts, in their default order: {', '.join(_parts([]))}"
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="KIND:TASK, or all of a KIND or TASK [all]")
    add("--out", type=Path, default=Path("gpu-check.json"), help="[%(default)s]")
    until = f"until a part starts nothing new [{_SECONDS}, and no limit for a race]"
    parser.add_count("--seconds", None, until)
    parser.add_count("--patience", _PATIENCE, "seconds until a part that gives no figure is ended")
    parser.add_count("--jobs", None, "parts that compile at once [as many as fit]")
    add("--toy", action="store_true", help="tiny sizes, on any device")


def run(args: argparse.Namespace) -> Report:
    """Run the GPU checks that `args` names, and return a report of their figures and outcomes."""
    parts = [part for part in _parts(args.parts) if not (args.toy and part.endswith(":warp"))]
    with Worker(_survey, **_SHARING) as survey:
        machine = survey.result(max(args.patience, _PATIENCE))
    device = machine.pop("planned_for")
    if device.platform != "gpu" and not args.toy:
        message = "JAX found no GPU, so nothing was measured. --toy tries the parts on this CPU."
        return Report({"gpu": None}, f"{message}\n{cuda.unused_card() or ''}".strip(), exit_code=1)

    figures = FiguresFile(args.out, machine | {"toy": args.toy})
    batches = _batches(parts, args.jobs or _most_at_once(device))
    faults = [_run_batch(batch, device, figures, args) for batch in batches]
    return _report(parts, figures)._replace(exit_code=int(any(faults)))


def _report(parts: list[str], figures: FiguresFile) -> Report:
    # The smoke test's paths share a table, and so do a race's entrants.
    shared = ("smoke" if "smoke:" in part else ":".join(part.split(":")[:2]) for part in parts)
    outcomes = [{"part": part} | figures.content["outcomes"][part] for part in parts]
    text, data = [figures.tables(shared), markdown_table(outcomes)], dict(figures.content)
    races = (race.recommendations(t, figures.new_rows_of(f"race:{t}")) for t in PAPER_TASKS)
    if advice := list(itertools.chain(*races)):
        text.append(f"Recommended flags\n{markdown_table(advice)}")
        data["recommended"] = advice
    verdicts = [
        f"{heading}: {', '.join(named)}"
        for heading in ("FAILED", "Unfinished")
        if (named := [one["part"] for one in outcomes if one["status"] == heading.lower()])
    ]
    return Report(data, "\n\n".join([*text, *(verdicts or ["Passed"])]))


def _parts(words: list[str]) -> list[str]:
    every = [
        ":".join([kind, *arguments])
        for kind, (_, *choices) in KINDS.items()
        for arguments in itertools.product(*choices)
    ]
    ordered = _named([*itertools.chain(*_FIRST_STAGES), *every], every)
    known = dict.fromkeys(word for part in every for word in _names_of(part))
    return _named([choose("part", word, known) for word in words], ordered) or ordered


def _named(words: list[str], among: list[str]) -> list[str]:
    return list(dict.fromkeys(part for word in words for part in among if word in _names_of(part)))


def _names_of(part: str) -> list[str]:
    """A part is chosen by its kind, by its task, by both, or by its whole name."""
    kind, task, *_ = part.split(":")
    return [kind, f"{kind}:{task}", part] + [task] * (kind != "smoke")


def _batches(parts: list[str], size: int) -> Iterator[list[str]]:
    def stage(part: str) -> list[bool]:
        return [bool(_named(words, [part])) for words in _FIRST_STAGES]

    for _, group in itertools.groupby(parts, stage):
        alike = list(group)
        yield from (alike[start : start + size] for start in range(0, len(alike), size))


def _most_at_once(device: Device) -> int:
    room = min(host_bytes(), device.memory_bytes) // _BYTES_PER_PART
    return max(1, min(usable_cores() // _CORES_PER_PART, room))


def _survey() -> Row:
    return describe_machine() | {"planned_for": local_device()}


def _run_batch(
    parts: list[str], device: Device, figures: FiguresFile, args: argparse.Namespace
) -> bool:
    """Let `parts` compile side by side, then give each the machine, and say if any is at fault."""
    started, waiting, is_faulty = time.monotonic(), [], False
    runs = args.out.with_name(f"{args.out.stem}-runs")
    say(f"Starting {', '.join(parts)}")
    with contextlib.ExitStack() as cleanup:
        for part in parts:
            figures.set_outcome(part, {"status": "unfinished", "reason": "the command was stopped"})
            kind, *arguments = part.split(":")
            seconds = args.seconds or (math.inf if kind == "race" else _SECONDS)
            budget = Budget(device, seconds, args.toy, runs)
            worker = Worker(functools.partial(KINDS[kind][0], *arguments, budget), **_SHARING)
            waiting.append((part, cleanup.enter_context(worker)))
        for turn, (part, worker) in enumerate(waiting):  # One that waits joins the end of the list.
            if turn >= len(parts):
                worker.resume()
            if worker.listen(functools.partial(figures.add, part), args.patience):
                is_faulty |= _record(part, worker, time.monotonic() - started, figures)
            else:
                waiting.append((part, worker))
    return is_faulty


def _record(part: str, worker: Worker, seconds: float, figures: FiguresFile) -> bool:
    """Save how `part` ended, and return whether it failed or hung."""
    error, reason = worker.error, " ".join(str(worker.error or "").split())
    is_cut = isinstance(error, OutOfTime | Hung)
    status = "unfinished" if is_cut else "failed" if error else "passed"
    rows = figures.new_rows.get(part, [])
    if status != "failed" and not all(row.get("passed", True) for row in rows):
        status, reason = "failed", "a check in its table did not pass"
    outcome = {"status": status, "seconds": seconds, "peak_gb": worker.peak_gb, "reason": reason}
    figures.set_outcome(part, outcome)
    say(f"{part}: {status}. {reason}".strip())
    return status == "failed" or isinstance(error, Hung)
