"""Keeping standard output for a command's result, whatever libraries and simulators print."""

import contextlib
import ctypes
import json
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


def take_standard_output() -> TextIO:
    """Return the only stream to standard output that this process will have from now on.

    All else goes to standard error, even what a thread writes or what is written at exit.
    """
    kept = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    return kept


@contextlib.contextmanager
def chatter_to_stderr() -> Iterator[None]:
    """Send to standard error what Python, C code or a child process prints meanwhile."""
    _flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        _flush()
        os.dup2(kept, 1)
        os.close(kept)


def json_text(data: Any) -> str:
    """Return `data` as JSON, with null for each number that is not finite."""
    return json.dumps(json.loads(json.dumps(data), parse_constant=lambda _: None))


def _flush() -> None:
    sys.stdout.flush()
    ctypes.CDLL(None).fflush(None)  # C has buffers of its own.
