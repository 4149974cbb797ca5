"""`acdc disagreement`."""

import argparse
from pathlib import Path

from acdc_experiments.cli.arguments import Parser, Report
from acdc_experiments.disagreement import protocol
from acdc_experiments.disagreement.figure import disagreement_curves
from acdc_experiments.report.style import render
from acdc_experiments.rows import csv_text, markdown_table
from acdc_jax.host.compile_cache import use_compile_cache
from acdc_jax.host.console import say
from acdc_jax.host.files import replace_file, require_replaceable

_TABLE, _FIGURES = "disagreement.csv", ("disagreement.pdf", "disagreement.png")


def configure(parser: Parser, argv: list[str]) -> None:
    """Add the arguments of `acdc disagreement` to `parser`."""
    add = parser.add_argument
    add("--out", type=Path, default=Path("runs/disagreement"), metavar="DIR", help="[%(default)s]")
    parser.add_count("--seeds", 10, "of each variant", least=2)
    parser.add_count("--training-steps", 5, "of the ensembles")


def run(args: argparse.Namespace) -> Report:
    """Run the disagreement study, write its files to `args.out`, and return its table."""
    use_compile_cache()
    out = args.out.expanduser()
    for name in (_TABLE, *_FIGURES):
        require_replaceable(out / name, "from this study", lambda _: _holds_the_table(out))
    out.mkdir(parents=True, exist_ok=True)
    measured = {}
    for name, variant in protocol.VARIANTS.items():
        say(f"Measuring {name}")
        measured[name] = protocol.measure(variant, args.seeds, args.training_steps)
    rows = [row for name, values in measured.items() for row in protocol.rows(name, values)]
    files = render(lambda: disagreement_curves(measured), "disagreement")
    for name, content in ({_TABLE: csv_text(rows).encode()} | files).items():
        replace_file(out / name, content)
    return Report(rows, f"{markdown_table(rows)}\n{out / 'disagreement.png'}")


def _holds_the_table(out: Path) -> bool:
    return (out / _TABLE).is_file() and (out / _TABLE).read_bytes().startswith(b"variant,term,")
