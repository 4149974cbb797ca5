"""`acdc gpu-check`."""

import argparse
from pathlib import Path

import jax

from acdc_envs.errors import choose
from acdc_experiments.arguments import Parser, Report, at_least
from acdc_experiments.benchmarks import gpu
from acdc_experiments.benchmarks.figures_file import FiguresFile, describe_machine
from acdc_jax.compile_cache import use_compile_cache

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
    "train": (gpu.learning, tuple(gpu.SUCCESS_TARGETS)),
    "sweep": (gpu.sweep_gain, ("fetch_push",)),
    "table1": (gpu.table1_share, PAPER_TASKS),
    "profile": (gpu.scopes, ("fetch_push", "hand_block_full")),
    "repeat": (gpu.run_twice, ("fetch_push",)),
    "walker": (gpu.walking, ("walker_trivial",)),
}
_PARTS = [f"{kind}:{task}" for kind, (_, tasks) in _KINDS.items() for task in tasks]


def configure(parser: Parser, argv: list[str]) -> None:
    parser.epilog = f"Parts: {', '.join(_PARTS)}"
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help="KIND:TASK, or all of a KIND or TASK [all]")
    add("--out", type=Path, default=Path("gpu-check.json"), help="[%(default)s]")
    add("--seconds", type=at_least(1), default=420, help="until a part starts nothing new [420]")
    add("--toy", action="store_true", help="tiny sizes, on any device")


def run(args: argparse.Namespace) -> Report:
    words = [choose("part", word, [*_KINDS, *PAPER_TASKS, *_PARTS]) for word in args.parts]
    parts = [part for word in words for part in _PARTS if word in (part, *part.split(":"))]
    parts = list(dict.fromkeys(parts or _PARTS))
    if jax.default_backend() != "gpu" and not args.toy:
        message = "JAX found no GPU, so nothing was measured. --toy tries the parts on this CPU."
        return Report({"gpu": None}, message, exit_code=1)
    use_compile_cache()
    figures = FiguresFile(args.out, describe_machine() | {"toy": args.toy})
    budget = gpu.Budget(args.seconds, args.toy, args.out.with_name(f"{args.out.stem}-runs"))
    for part in parts:
        kind, task = part.split(":")
        figures.record(part, _KINDS[kind][0](task, budget))

    rows = figures.content["parts"]
    failed = [part for part in parts if not all(row.get("passed", True) for row in rows[part])]
    verdict = f"FAILED: {', '.join(failed)}" if failed else "Passed"
    return Report(
        figures.content, f"{figures.tables(parts)}\n{verdict}", exit_code=bool(failed) * 1
    )
