"""`acdc gpu-compile`."""

import argparse
from pathlib import Path
from typing import Any

import jax

from acdc_envs.errors import choose
from acdc_envs.machine.devices import CARD_FACTS
from acdc_experiments.cards.census import census
from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.commands import train
from acdc_experiments.rows import markdown_table
from acdc_jax.host.console import say
from acdc_jax.runs.display import describe_method

_MEMORY = {
    "state_bytes": "State",
    "temp_bytes": "Temporary memory",
    "peak_bytes": "Peak",
    "estimated_bytes": "The planner's estimate",
    "available_bytes": "Available to a wave",
}
_UNITS = {"update": "gradient step", "step": "control step", "substep": "physics substep"}


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc gpu-compile` to `parser`, and keep JAX to the CPU."""
    # On the CPU alone, JAX does not look for CUDA's libraries. Loading a plugin may start JAX.
    jax.config.update("jax_platforms", "cpu")
    train.add_settings(parser, argv)
    parser.usage = "acdc gpu-compile TASK [--card NAME] [--runs N] [--SETTING VALUE ...]"
    parser.epilog = "It also takes every flag of `acdc train`."
    add = parser.add_argument
    add("--card", default="h100", metavar="NAME", help=f"{', '.join(CARD_FACTS)} [%(default)s]")
    parser.add_count("--runs", 1, "in the wave")
    add("--dump", type=Path, metavar="DIR", help="where XLA writes the optimised HLO")


def run(args: argparse.Namespace) -> Report:
    """Compile an epoch for the GPU `args.card`, and return a report of its memory and launches."""
    card = CARD_FACTS[choose("card", args.card, CARD_FACTS)]
    jax.config.update("jax_enable_compilation_cache", False)  # A cached program would dump nothing.
    config = train.read_config(args, card.device)
    if args.dump:
        args.dump.mkdir(parents=True, exist_ok=True)
    say(f"Compiling {args.runs} × {describe_method(config)}, which takes a few minutes")
    figures = census(config, card, args.runs, args.dump)
    return Report(figures, _text(figures))


def _text(figures: dict[str, Any]) -> str:
    sizes = [{"Memory": label, "MB": figures[key] / 1e6} for key, label in _MEMORY.items()]
    totals = [
        {"in_each": unit, "scope": "all"}
        | {name: figures[f"{name}_per_{unit}"] for name in ("launches", "host_waits", "bytes")}
        for unit in _UNITS
        if figures[f"launches_per_{unit}"] is not None
    ]
    work = [
        {
            "In each": _UNITS.get(row["in_each"], row["in_each"]),
            "Scope": row["scope"],
            "Launches": float(row["launches"]),
            "Host waits": float(row["host_waits"]),
            "MB moved": row["bytes"] / 1e6,
        }
        for row in totals + figures["scopes"]
    ]
    fits = "fits" if figures["peak_bytes"] <= figures["available_bytes"] else "DOES NOT FIT"
    verdict = f"By the compiler's count this {fits} the {figures['card']}. Nothing was run."
    verdict += " A loop of unknown length counts as one host wait and one turn."
    return "\n\n".join([markdown_table(sizes), markdown_table(work), verdict])
