"""What `acdc check` runs. A check returns None, or says what is wrong."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from acdc_envs.locations import explain

Check = Callable[[], str | None]
# The check that the others rest on. If it fails, they would only fail for the same reason.
SHAPES = "shapes"


class Finding(NamedTuple):
    check: str
    problem: str | None
    skipped: bool = False


def host_callback_problem(function: Callable, *arguments: Any) -> str | None:
    """Return a sentence if `function`, traced on these arguments, calls the host."""
    program = jax.make_jaxpr(function)(*arguments)
    return "it calls the host, which stalls a GPU" if "_callback[" in str(program) else None


def run_checks(checks: Mapping[str, Check]) -> list[Finding]:
    """Run the checks in order, and report each problem once.

    An exception in the user's code is that check's problem, and comes with their file and line.
    """
    findings: list[Finding] = []
    for name, check in checks.items():
        problems = {finding.check: finding.problem for finding in findings if finding.problem}
        if SHAPES in problems:
            findings.append(Finding(name, None, skipped=True))
            continue
        try:
            problem = check()
        except Exception as error:
            problem = explain(error)
        is_repeat = problem in problems.values()
        findings.append(Finding(name, None if is_repeat else problem, skipped=is_repeat))
    return findings
