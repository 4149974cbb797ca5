"""What `acdc check` runs. A check returns None, or says what is wrong."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

Check = Callable[[], str | None]


class Finding(NamedTuple):
    check: str
    problem: str | None


def run_checks(checks: Mapping[str, Check]) -> list[Finding]:
    """Run each check. An exception in the user's code is that check's finding."""
    findings = []
    for name, check in checks.items():
        try:
            problem = check()
        except Exception as error:
            first_line = str(error).partition("\n")[0]
            problem = f"{type(error).__name__}: {first_line}"
        findings.append(Finding(name, problem))
    return findings
