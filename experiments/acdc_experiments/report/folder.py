"""Putting a report's files in place, so that a full disk leaves the earlier report or nothing."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_jax.host.files import write_through

PAGE = "index.html"
_PAGE_MARK = b'<meta name="generator" content="acdc-jax">'
_DRAFT = ".report-draft-"


def require_replaceable(out: Path) -> None:
    """Refuse `out` unless it is new, empty or a report."""
    is_report = (out / PAGE).is_file() and _PAGE_MARK in (out / PAGE).read_bytes()
    is_empty = not out.is_file() and all(one.name.startswith(_DRAFT) for one in out.glob("*"))
    if not (is_report or is_empty):
        raise UsageError(f"{out} is neither a report nor an empty folder. Choose another --out.")


def publish(out: Path, files: Mapping[str, bytes], stale: Iterable[str]) -> None:
    """Write `files` into `out`, and drop the `stale` ones of an earlier report. Others stay."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        for abandoned in out.glob(f"{_DRAFT}*"):
            shutil.rmtree(abandoned)
        with tempfile.TemporaryDirectory(prefix=_DRAFT, dir=out) as draft:
            for name, content in files.items():
                write_through(Path(draft, name), "wb", content)
            # The page goes first, because it marks the folder as a report.
            for name in sorted(files, key=lambda name: name != PAGE):
                Path(draft, name).replace(out / name)
    except OSError as error:
        with contextlib.suppress(OSError):
            out.rmdir()
        raise OSError(f"cannot write the report to {out}: {error.strerror}") from error
    for name in stale:
        (out / name).unlink(missing_ok=True)
