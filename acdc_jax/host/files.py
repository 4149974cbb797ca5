"""Finding files, and writing them so that neither a kill nor a power cut leaves a part of one."""

import fnmatch
import os
from collections.abc import Callable
from pathlib import Path

from acdc_envs.errors import UsageError


def require_replaceable(file: Path, kind: str, is_ours: Callable[[Path], bool]) -> None:
    """Refuse a path that the user named, unless it is new, an empty file or of our own `kind`."""
    if file.exists() and not (file.is_file() and (not file.stat().st_size or is_ours(file))):
        raise UsageError(f"{file} exists and is not {kind}, so it stays as it is")


def replace_file(file: Path, content: bytes) -> None:
    """Replace `file` with `content` atomically, by writing a draft and renaming it."""
    write_through(draft_of(file), "wb", content)
    draft_of(file).replace(file)


def write_through(file: Path, mode: str, content: bytes) -> None:
    """Write `content` to `file`, opened in `mode`, and wait until it is on the disk.

    The wait ensures that after a power cut no checkpoint is ahead of its metrics.
    """
    with file.open(mode) as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def sync(path: Path) -> None:
    """Wait until a file that another library wrote, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def draft_of(file: Path) -> Path:
    """Return the hidden path beside `file` at which `replace_file` writes its draft."""
    return file.with_name(f".{file.name}.draft")


def find_files(folder: Path, pattern: str) -> list[Path]:
    """Return the files under `folder` whose names match, in order, following links to folders.

    Each real folder is searched once, under its own name if it lies inside `folder`.
    """
    found: list[Path] = []
    seen: set[Path] = set()
    roots = [folder]
    for root in roots:  # Links join the end of the list, and so come after the real folders.
        for name, folders, files in os.walk(root):
            here = Path(name)
            if (real := here.resolve()) in seen:
                folders.clear()
                continue
            seen.add(real)
            found += [here / file for file in fnmatch.filter(files, pattern)]
            folders.sort()
            links = [here / child for child in folders if (here / child).is_symlink()]
            # A link to a folder above would bring in everything beside this one.
            roots += [link for link in links if not real.is_relative_to(link.resolve())]
    return sorted(found)
