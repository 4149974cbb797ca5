"""Where a compiled program's time goes, by the named scopes in its source."""

import collections
import tempfile
from pathlib import Path
from typing import Any

import jax

from acdc_experiments.benchmarks.measuring import Rows
from acdc_experiments.cards import hlo

# A replayed CUDA graph would hide which operation each kernel is.
_OPTIONS: dict[str, Any] = {"xla_gpu_enable_command_buffer": ""}
# Their time is that of the operations inside them.
_CONTAINERS = ("while", "conditional", "call")
_WHOLE_STEP = "substeps"  # It holds every stage of the physics.


class Profiler:
    """The jitted `function`, compiled for a profile of its call on `arguments`."""

    def __init__(self, function: Any, *arguments: Any) -> None:
        # Or the disk cache could give an equal program with other names.
        jax.config.update("jax_compilation_cache_include_metadata_in_key", True)
        self._compiled, self._arguments = function.lower(*arguments).compile(_OPTIONS), arguments

    def by_scope(self) -> Rows:
        """Yield the time in each named scope, longest first.

        One call is profiled, after one that warms it up, so no argument may be donated.
        """
        jax.block_until_ready(self._compiled(*self._arguments))
        with tempfile.TemporaryDirectory() as folder:
            with jax.profiler.trace(folder):
                jax.block_until_ready(self._compiled(*self._arguments))
            (file,) = Path(folder).rglob("*.xplane.pb")
            profile = jax.profiler.ProfileData.from_file(str(file))

        scopes = _scopes(self._compiled.as_text())
        totals = collections.defaultdict[str, float](float)
        on_device = [plane for plane in profile.planes if plane.name.startswith("/device")]
        for plane in on_device or profile.planes:
            for event in (event for line in plane.lines for event in line.events):
                if scope := scopes.get(dict(event.stats).get("hlo_op")):
                    totals[scope] += event.duration_ns / 1e6
        whole = sum(totals.values())
        for scope in sorted(totals, key=totals.__getitem__, reverse=True):
            yield {"scope": scope, "ms": totals[scope], "share": totals[scope] / whole}


def _scopes(program: str) -> dict[Any, str]:
    """The outermost named scope of each operation, or that of the loop or branch it stands in."""
    module, scopes = hlo.parse(program), dict[Any, str]()

    def visit(computation: str, around: str) -> None:
        for one in module.computations[computation].values():
            scope = next((name for name in one.scopes if name != _WHOLE_STEP), around)
            if one.opcode not in _CONTAINERS:
                scopes[one.name] = scope
            for called in one.called if one.opcode in _CONTAINERS else ():
                visit(called, scope)

    visit(module.entry, "other")
    return scopes
