"""Where each run of a sweep goes: OUT/BACKEND/GROUP-seedN, unless it has begun elsewhere."""

from collections.abc import Sequence
from pathlib import Path

from acdc_envs.physics import BACKENDS
from acdc_jax.config.config import Config
from acdc_jax.runs.placing import BegunRuns


def begun_in(out: Path) -> BegunRuns:
    """Return the runs that sweeps have begun under `out`."""
    return BegunRuns(folder for backend in BACKENDS for folder in out.glob(f"{backend}/*-seed*"))


def placed(configs: Sequence[Config], out: Path, begun: BegunRuns) -> list[Config]:
    """Return each of `configs` with its run folder set, under `out`."""
    usual = [c.moved_to(out / c["backend"] / f"{c.group}-seed{c['seed']}") for c in configs]
    found = [config.moved_to(begun.folder_of(config)) for config in usual]
    return [config.as_long_as(begun.stored.get(config.folder, {})) for config in found]
