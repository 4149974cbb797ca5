"""What `acdc check` runs. A check returns None, or says what is wrong."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax

from acdc_envs.plugins.locations import explain

Check = Callable[[], str | None]
# The check that the others rest on. If it fails, they would only fail for the same reason.
SHAPES = "shapes"


class Finding(NamedTuple):
    """The result of one check: its name, the problem or None, and whether it was skipped."""

    check: str
    problem: str | None
    skipped: bool = False


def host_callback_problem(function: Callable, *arguments: Any) -> str | None:
    """Return a problem if `function`, traced on `arguments`, calls the host, and otherwise None."""
    program = jax.make_jaxpr(function)(*arguments)
    return "it calls the host, which stalls a GPU" if "_callback[" in str(program) else None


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
        try:
            problem = check()
        except Exception as error:
            problem = explain(error)
        is_repeat = problem in problems.values()
        findings.append(Finding(name, None if is_repeat else problem, skipped=is_repeat))
    return findings
