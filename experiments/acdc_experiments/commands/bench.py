"""`acdc bench`."""

import argparse
import importlib.util
from typing import Any

import numpy as np

from acdc_envs.errors import choose
from acdc_envs.physics.native import usable_cores
from acdc_envs.registry import make
from acdc_experiments import benchmarks
from acdc_experiments.cli import Parser, Report, at_least
from acdc_experiments.tables import markdown_table
from acdc_jax.compile_cache import use_compile_cache
from acdc_jax.config import Config
from acdc_jax.display import say
from acdc_jax.replay import STRATEGIES
from acdc_jax.run import environment

_PHYSICS_TASKS = ("fetch_push", "hand_reach", "hand_block_full", "hand_egg_full", "hand_pen_rotate")


def configure(parser: Parser, argv: list[str]) -> None:
    parser.add_argument("parts", nargs="*", metavar="PART", help="physics or replay [both]")
    parser.add_argument("--repeats", type=at_least(1), default=3, metavar="N", help="[3]")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to try the command")


def run(args: argparse.Namespace) -> Report:
    parts = {"physics": _physics, "replay": _replay}
    chosen = [choose("part", name, parts) for name in args.parts or parts]
    use_compile_cache()
    tables = {name: parts[name](args.repeats, args.toy) for name in chosen}
    machine = environment() | {"cores": usable_cores(), "toy": args.toy}
    heading = "{device}, {cores} cores".format(**machine) + (", toy sizes" if args.toy else "")
    return Report(machine | tables, "\n\n".join([heading, *map(markdown_table, tables.values())]))


def _physics(repeats: int, toy: bool) -> list[dict[str, Any]]:
    rows = []
    for name in _PHYSICS_TASKS[:1] if toy else _PHYSICS_TASKS:
        say(f"timing {name}")
        task = make(name)
        width = 4 if toy else 128 if task.backend == "native" else 4096
        ours = benchmarks.physics_speed(task, width, task.spec.horizon, repeats)["steps_per_second"]
        stock = benchmarks.stock_speed(task, 1 if toy else 10, repeats)
        speeds = {"steps_per_second": ours, "stock_steps_per_second": stock, "ratio": ours / stock}
        if importlib.util.find_spec("envpool"):
            pool = benchmarks.envpool_speed(task, 2 if toy else 16 * usable_cores(), repeats)
            speeds |= {"envpool_steps_per_second": pool, "envpool_ratio": ours / pool}
        rows.append({"task": name, "backend": task.backend, "width": width, **speeds})
    return rows


def _replay(repeats: int, toy: bool) -> list[dict[str, Any]]:
    """Each strategy takes turns with `her`, so that a change in the machine's load hits both."""

    def timer(replay: str) -> benchmarks.UpdateTimer:
        say(f"timing {replay}")
        preset = "smoke" if toy else "paper"
        return benchmarks.UpdateTimer(Config("fetch_push", replay=replay, preset=preset))

    her, rows = timer("her"), []
    for name in ["acdc"] if toy else [name for name in STRATEGIES if name != "her"]:
        other = timer(name)
        turns = [(other.seconds_per_update(), her.seconds_per_update()) for _ in range(repeats)]
        own, hers = 1000 * np.median(turns, axis=0)
        rows.append({"replay": name, "update_ms": own, "her_update_ms": hers, "ratio": own / hers})
    return rows
