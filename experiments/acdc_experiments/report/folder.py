"""Putting a report's files in place, so that a full disk leaves the earlier report or nothing."""

import contextlib
import shutil
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path

from acdc_envs.errors import UsageError
from acdc_jax.host.files import write_through

PAGE, DOCUMENT = "index.html", "tables.tex"
_PAGE_MARK = b'<meta name="generator" content="acdc-jax">'
_DRAFT = ".report-draft-"


def require_replaceable(out: Path) -> None:
    """Refuse `out` unless it is new, empty or a report."""
    if out.exists() and (out.is_file() or not _holds_a_report_or_nothing(out)):
        raise UsageError(f"{out} is neither a report nor an empty folder. Choose another --out.")


def publish(out: Path, files: Mapping[str, bytes], names: Collection[str]) -> None:
    """Write `files` into `out`, and drop an earlier report's other `names`. The rest is kept."""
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
    for name in {*names} - {*files}:
        (out / name).unlink(missing_ok=True)


def _holds_a_report_or_nothing(out: Path) -> bool:
    held = {item.name for item in out.iterdir() if not item.name.startswith(_DRAFT)}
    if not (out / PAGE).is_file():
        return not held
    return _PAGE_MARK in (out / PAGE).read_bytes()
