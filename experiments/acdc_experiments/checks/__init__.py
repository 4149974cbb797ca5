"""What `acdc check` runs. A check raises an error that says what is wrong."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.plugins.locations import expect, problem_in
from acdc_jax.core.trees import named_leaves, take

Check = Callable[[], None]
# The check that the others rest on. If it fails, they would only fail for the same reason.
SHAPES = "shapes"


class Finding(NamedTuple):
    """The result of one check: its name, the problem or None, and whether it was skipped."""

    check: str
    problem: str | None
    skipped: bool = False


@dataclasses.dataclass
class Exercise:
    """A `part` of a run, which `function` puts through its paces with each case's arguments.

    `function` returns arrays by name, each with a row for every round, and `metrics` among them.
    """

    part: Any
    function: Callable[..., dict[str, Any]]
    cases: Mapping[str, tuple]

    @functools.cached_property
    def results(self) -> dict[str, dict[str, Any]]:
        """The result of each case. They run side by side under `vmap`, as a sweep's runs would."""
        rows = [(self.part, *arguments) for arguments in self.cases.values()]
        stacked = jax.tree.map(lambda *leaves: jnp.array(leaves), *rows)
        results = jax.device_get(jax.jit(jax.vmap(self.function))(*stacked))
        return {case: take(results, row) for row, case in enumerate(self.cases)}

    def scalar_metrics(self) -> None:
        """Check that each of the part's metrics is one number."""
        for result in self.results.values():
            arrays = [name for name, values in result["metrics"].items() if values.ndim != 1]
            expect(not arrays, f"metrics must be scalars: {arrays}", self.part, "metrics")

    def finite(self) -> None:
        """Check that every number in every case's result is finite."""
        for case, result in self.results.items():
            for name, values in named_leaves(result).items():
                expect(np.isfinite(values).all(), f"{name} is not finite ({case})")

    def no_host_callback(self) -> None:
        """Check that the part never calls the host."""
        program = jax.make_jaxpr(self.function)(self.part, *next(iter(self.cases.values())))
        expect("_callback[" not in str(program), "it calls the host, which stalls a GPU")


def run_checks(checks: Mapping[str, Check]) -> list[Finding]:
    """Run `checks` in order, and return a finding for each. A problem is reported only once.

    An exception in the user's code is that check's problem, and comes with their file and line.
    """
    findings: list[Finding] = []
    for name, check in checks.items():
        problems = {finding.check: finding.problem for finding in findings if finding.problem}
        if SHAPES in problems:
            findings.append(Finding(name, None, skipped=True))
            continue
        problem = problem_in(check)
        is_repeat = problem in problems.values()
        findings.append(Finding(name, None if is_repeat else problem, skipped=is_repeat))
    return findings
