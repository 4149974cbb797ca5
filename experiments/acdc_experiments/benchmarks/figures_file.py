"""A JSON file of figures, written as they come. Parts add up over commands on one machine."""

import contextlib
import importlib.metadata
import json
import math
import platform
from collections.abc import Iterable
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_envs.machine.devices import usable_cores
from acdc_experiments.rows import Row, markdown_table
from acdc_jax.host.console import say
from acdc_jax.host.files import replace_file
from acdc_jax.runs.run import environment

_PEERS = ("envpool", "sbx-rl", "stable-baselines3", "torch")


def describe_machine() -> Row:
    """Return this machine's device, processor, cores and package versions, the peers' included."""
    machine: Row = environment() | {"processor": _processor(), "cores": usable_cores()}
    for package in _PEERS:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            machine["versions"][package] = importlib.metadata.version(package)
    return machine


class FiguresFile:
    """The JSON file at `path` that collects benchmark figures, rewritten after each change.

    An existing file is continued if it describes the same `machine`, and refused otherwise.
    """

    def __init__(self, path: Path, machine: Row) -> None:
        self.path = path
        self.content = _read(path, machine) if path.exists() else machine | {"parts": {}}
        self.new_rows: dict[str, list[Row]] = {}
        self._write()

    def add(self, part: str, row: Row) -> None:
        """Print and save `row` under `part`. A part's first new row replaces its earlier rows."""
        say(f"{part}: {row}")
        # JSON has no NaN.
        row |= {k: None for k, v in row.items() if isinstance(v, float) and not math.isfinite(v)}
        self.new_rows.setdefault(part, []).append(row)
        self.content["parts"] |= self.new_rows
        self._write()

    def set_outcome(self, part: str, outcome: Row) -> None:
        """Save `outcome`, which says how the benchmark `part` ended."""
        self.content.setdefault("outcomes", {})[part] = outcome
        self._write()

    def new_rows_of(self, name: str) -> list[Row]:
        """Return the rows that this command added to the part `name`, or to the parts below it."""
        below = (part for part in self.new_rows if f"{part}:".startswith(f"{name}:"))
        return [row for part in below for row in self.new_rows[part]]

    def tables(self, names: Iterable[str]) -> str:
        """Return the figures that this command added, as a Markdown table for each of `names`."""
        heading = "{device}; {cores} cores of {processor}".format(**self.content)
        found = {name: self.new_rows_of(name) for name in names}
        tables = [f"{name}\n{markdown_table(rows)}" for name, rows in found.items() if rows]
        toy = "; toy sizes" if self.content["toy"] else ""
        return "\n\n".join([heading + toy, *tables, f"Figures: {self.path}"])

    def _write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(self.path, json.dumps(self.content, indent=2).encode() + b"\n")


def _read(path: Path, machine: Row) -> Row:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        content = json.loads(path.read_bytes())
        tables = content["parts"], content.get("outcomes", {})
        is_valid = all(isinstance(table, dict) for table in tables)
        if is_valid and all(content[key] == value for key, value in machine.items()):
            return content
    raise UsageError(
        f"{path} does not hold figures of this machine and size. Choose another --out."
    )


def _processor() -> str:
    """On Linux, `platform` knows only the architecture."""
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.processor())
