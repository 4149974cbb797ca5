"""`acdc gpu-check`. This process only waits, so that it holds no device and outlives any part."""

import argparse
import contextlib
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from acdc_envs.errors import SimulationError, choose
from acdc_envs.machine import cuda
from acdc_envs.machine.devices import Device, host_bytes, local_device, usable_cores
from acdc_experiments.benchmarks import gpu, race, smoke
from acdc_experiments.benchmarks.figures_file import FiguresFile, describe_machine
from acdc_experiments.benchmarks.isolation import Ending, Worker
from acdc_experiments.benchmarks.measuring import Budget, Row, Rows, installed_backends
from acdc_experiments.cli.arguments import Parser, Report, at_least
from acdc_experiments.rows import markdown_table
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
# The room left for each part that compiles beside others, in main memory and on the card.
_CORES_PER_PART, _BYTES_PER_PART = 2, 6 * 10**9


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
    add("--jobs", type=at_least(1), metavar="N", help="parts that compile at once [as many as fit]")
    add("--toy", action="store_true", help="tiny sizes, on any device")


def run(args: argparse.Namespace) -> Report:
    """Run the GPU checks that `args` names, and return a report of their figures and outcomes."""
    parts = [part for part in _parts(args.parts) if not (args.toy and part.endswith(":warp"))]
    found: list[Row] = []
    with Worker(_survey) as survey:
        ending = survey.listen(found.append, max(args.patience, _PATIENCE))
    if not found:
        raise SimulationError(f"JAX did not start: {ending.reason}")
    device, machine = found[0]["device"], found[0]["machine"]
    if device.platform != "gpu" and not args.toy:
        message = "JAX found no GPU, so nothing was measured. --toy tries the parts on this CPU."
        return Report({"gpu": None}, f"{message}\n{cuda.unused_card() or ''}".strip(), exit_code=1)

    figures = FiguresFile(args.out, machine | {"toy": args.toy})
    endings: dict[str, Ending] = {}
    for batch in _batches(parts, args.jobs or _most_at_once(device)):
        endings |= _run_batch(batch, device, figures, args)
    return _report(endings, figures)


def _report(endings: dict[str, Ending], figures: FiguresFile) -> Report:
    # The smoke test's paths share a table, and so do a race's entrants.
    shared = ("smoke" if "smoke:" in part else ":".join(part.split(":")[:2]) for part in endings)
    outcomes = [{"part": part} | figures.content["outcomes"][part] for part in endings]
    text, data = [figures.tables(shared), markdown_table(outcomes)], dict(figures.content)
    races = (race.recommendations(t, figures.new_rows_of(f"race:{t}")) for t in PAPER_TASKS)
    if advice := list(itertools.chain(*races)):
        text.append(f"Recommended flags\n{markdown_table(advice)}")
        data["recommended"] = advice
    lists = {
        heading: [part for part, ending in endings.items() if ending.verdict == heading.lower()]
        for heading in ("FAILED", "Unfinished")
    }
    verdict = [f"{heading}: {', '.join(named)}" for heading, named in lists.items() if named]
    is_faulty = any(ending.status in ("failed", "hung") for ending in endings.values())
    return Report(data, "\n\n".join([*text, *(verdict or ["Passed"])]), exit_code=int(is_faulty))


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


def _survey() -> Rows:
    yield {"device": local_device(), "machine": describe_machine()}


def _run_batch(
    parts: list[str], device: Device, figures: FiguresFile, args: argparse.Namespace
) -> dict[str, Ending]:
    """Let `parts` compile side by side, and then give each the machine to itself."""
    started, endings = time.monotonic(), {}
    say(f"Starting {', '.join(parts)}")
    with contextlib.ExitStack() as cleanup:
        workers = {}
        for part in parts:
            figures.set_outcome(part, {"status": "unfinished", "reason": "the command was stopped"})
            workers[part] = cleanup.enter_context(Worker(_measure(part, device, args)))
        while waiting := [part for part in parts if part not in endings]:
            for part in waiting:
                ending = workers[part].listen(functools.partial(figures.add, part), args.patience)
                if ending.status != "waiting":
                    endings[part] = _record(part, ending, time.monotonic() - started, figures)
    return {part: endings[part] for part in parts}


def _measure(part: str, device: Device, args: argparse.Namespace) -> Callable[[], Rows]:
    kind, *arguments = part.split(":")
    seconds = args.seconds or (math.inf if kind == "race" else _SECONDS)
    budget = Budget(device, seconds, args.toy, runs=args.out.with_name(f"{args.out.stem}-runs"))
    return functools.partial(KINDS[kind][0], *arguments, budget)


def _record(part: str, ending: Ending, seconds: float, figures: FiguresFile) -> Ending:
    rows = figures.new_rows.get(part, [])
    if ending.status != "failed" and not all(row.get("passed", True) for row in rows):
        ending = ending._replace(status="failed", reason="a check in its table did not pass")
    outcome = {"status": ending.verdict, "seconds": seconds}
    figures.set_outcome(part, outcome | {"peak_gb": ending.peak_gb, "reason": ending.reason})
    say(f"{part}: {ending.verdict}. {ending.reason}".strip())
    return ending
