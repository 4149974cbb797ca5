"""`acdc gpu-check`. Each figure is written to the JSON file as soon as it is measured."""

import argparse
import contextlib
import json
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose
from acdc_experiments import agreement, benchmarks
from acdc_experiments.cli import Parser, Report, at_least
from acdc_experiments.tables import markdown_table
from acdc_jax.compile_cache import use_compile_cache
from acdc_jax.config import Config
from acdc_jax.display import say
from acdc_jax.training import environment, train_epochs

Rows = Iterator[dict[str, Any]]
PAPER_TASKS = (
    "fetch_push",
    "fetch_pick_and_place",
    "hand_reach",
    "hand_block_full",
    "hand_egg_full",
    "hand_pen_rotate",
)
_WIDTHS = (256, 2048, 8192)
# A part starts nothing new after this long, so that it ends within ten minutes.
_LAST_START_SECONDS = 360
_PUSH_TARGET = 0.9


def configure(parser: Parser, argv: list[str]) -> None:
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help="train, or a task to compare and time [train and the paper's six]",
    )
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"), help="[gpu-check.json]")
    parser.add_argument(
        "--seconds",
        type=at_least(1),
        default=420,
        help="of the train part, compiling included [420]",
    )
    parser.add_argument("--toy", action="store_true", help="tiny sizes, on any device")


def run(args: argparse.Namespace) -> Report:
    names = ["train", *registry.TASKS]
    parts = [choose("part", name, names) for name in args.parts or ["train", *PAPER_TASKS]]
    if jax.default_backend() != "gpu" and not args.toy:
        message = "JAX found no GPU, so nothing was measured. --toy tries the parts on this CPU."
        return Report({"gpu": None}, message, exit_code=1)
    use_compile_cache()
    results = _earlier_results(args.out, environment() | {"toy": args.toy})
    _write(args.out, results)
    for part in parts:
        rows = results["parts"][part] = []
        for row in _train(args.seconds, args.toy) if part == "train" else _physics(part, args.toy):
            say(f"{part}: {row}")
            rows.append(row)
            _write(args.out, results)
    passed = all(row.get("passed", True) for part in parts for row in results["parts"][part])
    tables = [f"{part}\n{markdown_table(results['parts'][part])}" for part in parts]
    verdict = f"{'Passed' if passed else 'FAILED'} on {results['device']}. Figures: {args.out}"
    return Report(results, "\n\n".join([*tables, verdict]), exit_code=0 if passed else 1)


def _physics(name: str, toy: bool) -> Rows:
    started = time.monotonic()
    errors = agreement.one_step_errors(name, "mjx")
    yield agreement.summarize(errors) | {"passed": agreement.agrees(errors)}
    for width in (2,) if toy else _WIDTHS:
        if time.monotonic() - started > _LAST_START_SECONDS:
            yield {"width": width, "steps_per_second": "not measured: out of time"}
        else:
            speed = benchmarks.physics_speed(registry.make(name, "mjx"), width, 2 if toy else 20, 3)
            yield {"width": width, **speed}


def _train(seconds: int, toy: bool) -> Rows:
    deadline = time.monotonic() + seconds
    sizes = {"preset": "smoke"} if toy else {"epochs": 10**6}
    with tempfile.TemporaryDirectory() as folder:
        config = Config("fetch_push", backend="mjx", out=folder, **sizes)
        shown = (
            "epoch",
            "env_steps",
            "seconds",
            "steps_per_second",
            "success_rate",
            "dropped_contacts",
        )
        with contextlib.closing(train_epochs(config)) as epochs:
            for metrics in epochs:
                yield {key: metrics[key] for key in shown}
                if time.monotonic() > deadline:
                    break
    if not toy:
        yield {"target": _PUSH_TARGET, "passed": metrics["success_rate"] >= _PUSH_TARGET}


def _earlier_results(file: Path, machine: dict[str, Any]) -> dict[str, Any]:
    """Parts add up over several commands, as long as the machine and software are the same."""
    if not file.exists():
        return machine | {"parts": {}}
    try:
        results = json.loads(file.read_bytes())
        if isinstance(results["parts"], dict) and all(results[k] == v for k, v in machine.items()):
            return results
    except (ValueError, KeyError, TypeError):
        pass
    raise UsageError(
        f"{file} does not hold figures of this machine and size. Choose another --out."
    )


def _write(file: Path, results: dict[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(results, indent=2) + "\n", "utf-8")
