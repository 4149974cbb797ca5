"""Keeping standard output for a command's result, whatever libraries and simulators print."""

import json
import os
import sys
from typing import Any, TextIO


def take_standard_output() -> TextIO:
    """Return the only stream to standard output that this process will have from now on.

    All else goes to standard error, even what a thread writes or what is written at exit.
    """
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        pass  # It stands in for a standard stream that the caller closed.
    os.dup2(1, spare, inheritable=False)
    os.dup2(2, 1)
    encoding = sys.stdout.encoding if sys.stdout else None
    return os.fdopen(spare, "w", encoding=encoding, errors="backslashreplace")


def json_text(data: Any) -> str:
    """Return `data` as JSON, with null for each number that is not finite."""
    return json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None))
