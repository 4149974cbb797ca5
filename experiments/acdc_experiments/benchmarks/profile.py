"""Where a compiled program's time goes, by the named scopes in its source."""

import collections
import re
import tempfile
from pathlib import Path
from typing import Any

import jax

from acdc_experiments.benchmarks.measuring import Rows

# A replayed CUDA graph would hide which operation each kernel is.
_OPTIONS: dict[str, Any] = {"xla_gpu_enable_command_buffer": ""}
# Their time is that of the operations inside them.
_CONTAINERS = ("while", "conditional", "call")
_CONTROL_FLOW = re.compile(r"while|body|cond|branch_\d+_fun|closed_call|physics|")


def by_scope(function: Any, *arguments: Any) -> Rows:
    """Of one call of a jitted function, after one that warms it up. No argument may be donated."""
    # Or the disk cache could give an equal program with other names.
    jax.config.update("jax_compilation_cache_include_metadata_in_key", True)
    compiled = function.lower(*arguments).compile(_OPTIONS)
    jax.block_until_ready(compiled(*arguments))
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            jax.block_until_ready(compiled(*arguments))
        (file,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(file))

    scopes, totals = _scopes(compiled.as_text()), collections.defaultdict[str, float](float)
    on_device = [plane for plane in profile.planes if plane.name.startswith("/device")]
    for plane in on_device or profile.planes:
        for event in (event for line in plane.lines for event in line.events):
            if scope := scopes.get(dict(event.stats).get("hlo_op")):
                totals[scope] += event.duration_ns / 1e6
    for scope in sorted(totals, key=totals.__getitem__, reverse=True):
        yield {"scope": scope, "ms": totals[scope], "share": totals[scope] / sum(totals.values())}


def _scopes(program: str) -> dict[Any, str]:
    """The outermost named scope of each operation in compiled HLO.

    An operation that XLA added, such as a copy, has that of the loop or branch it stands in.
    """
    scopes: dict[Any, str] = {}
    inherited: dict[str, str] = {}
    # A computation is printed before those that call it.
    for computation in reversed(program.split("\n}\n")):
        heading = re.search(r"%([\w.-]+) \(.*\{\n", computation)
        around = inherited.get(heading[1], "other") if heading else "other"
        for name, kind, rest in re.findall(r"%([\w.-]+) = .*? ([a-z-]+)\((.*)", computation):
            scope = _named_scope(rest) or around
            if kind in _CONTAINERS:
                inherited |= dict.fromkeys(re.findall(r"%([\w.-]+)", rest), scope)
            else:
                scopes[name] = scope
    return scopes


def _named_scope(operation: str) -> str | None:
    source = re.search(r'op_name="([^"]*)/', operation)
    # Transformations wrap the names: vmap(update), but jit(a_function).
    path = re.sub(r"jit\([^)]*\)|\w+\(|\)", "", source[1] if source else "").split("/")
    return next((part for part in path if not _CONTROL_FLOW.fullmatch(part)), None)
