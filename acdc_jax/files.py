"""Writing files so that neither a kill nor a power cut leaves a part of one."""

import os
from pathlib import Path


def replace_file(file: Path, content: bytes) -> None:
    write_through(draft_of(file), "wb", content)
    draft_of(file).replace(file)


def write_through(file: Path, mode: str, content: bytes) -> None:
    """Through to the disk, so that after a power cut no checkpoint is ahead of its metrics."""
    with file.open(mode) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def draft_of(file: Path) -> Path:
    return file.with_name(f".{file.name}.draft")
