"""Named arrays to and from Orbax, under any path and with one plain error for any fault."""

import contextlib
import json
import logging
import os
import re
import sys
import tempfile
import textwrap
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import orbax.checkpoint as ocp

from acdc_envs.errors import UsageError
from acdc_jax.host.files import sync
from acdc_jax.runs.folder import Damaged

Arrays = Mapping[str, np.ndarray]
_CHECKSUM = "checksum"
# Orbax reads other paths as glob patterns, as cloud addresses or as Windows paths.
_PLAIN_PATH = re.compile(r"(?!/(gs|s3|az|hf)/)(?!.*__lock)[\w /.,+=@()-]{1,1000}", re.ASCII)


def write(folder: Path, items: Mapping[str, Arrays]) -> None:
    """Create `folder` with an Orbax item for each entry. A full disk raises `OSError`."""
    trees = {
        name: ocp.args.PyTreeSave({**arrays, _CHECKSUM: _checksum(arrays)})
        for name, arrays in items.items()
    }
    with plainly_named(folder.parent) as parent, _unlogged():
        handlers = {name: _tree_handler() for name in items}
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler(**handlers)) as writer:
                writer.save(parent / folder.name, args=ocp.args.Composite(**trees))
        except ValueError as error:  # How TensorStore reports a full disk.
            code = re.search(r"os_error_code='(\d+)'", str(error))
            raise OSError(os.strerror(int(code[1])) if code else _brief(error)) from error
        for name in items:  # TensorStore syncs its own files.
            sync(parent / folder.name / name / "_METADATA")


def read(folder: Path, item: str) -> dict[str, np.ndarray]:
    """Return the arrays of one item, or raise `Damaged` if they are not those that were saved."""
    with plainly_named(folder) as plain, _unlogged():
        path = plain / item
        try:
            # In Orbax's other layouts an array's name is a path, which could lead anywhere.
            is_ours = json.loads((path / "_METADATA").read_bytes())["use_ocdbt"] is True
            if not is_ours or (path / "checkpoint").exists():
                raise ValueError("it is not in the layout that acdc-jax writes")
            with ocp.Checkpointer(_tree_handler()) as reader:
                arrays = {name: np.asarray(array) for name, array in reader.restore(path).items()}
        except MemoryError:
            raise
        except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception too.
            raise Damaged(f"cannot read the checkpoint {folder}: {_brief(error)}") from error
    if (stored := arrays.pop(_CHECKSUM, None)) is not None and stored != _checksum(arrays):
        raise Damaged(f"the checkpoint {folder} does not hold what was saved")
    return arrays


@contextlib.contextmanager
def plainly_named(folder: Path) -> Iterator[Path]:
    """Give a name for `folder` that Orbax takes literally: its own, or a temporary link."""
    if _PLAIN_PATH.fullmatch(str(real := folder.resolve())):
        yield real
        return
    with tempfile.TemporaryDirectory(prefix="acdc-") as temporary:
        if not _PLAIN_PATH.fullmatch(str(link := Path(temporary, "link"))):
            raise UsageError(
                f"Orbax can use neither {folder} nor a link to it in {link.parents[1]}: "
                "set TMPDIR to a folder whose path has only letters and digits"
            )
        link.symlink_to(real)
        yield link


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Silence the traceback that each array under way prints for a fault that Orbax also raises.

    Those arrays outlive the call that fails, so after a fault their kind of noise stays silenced.
    """
    logger, report = logging.getLogger("absl"), sys.unraisablehook
    was_disabled, logger.disabled = logger.disabled, True
    sys.unraisablehook = lambda one: str(one.exc_value) == "Event loop is closed" or report(one)
    yield
    logger.disabled, sys.unraisablehook = was_disabled, report


def _tree_handler() -> Any:
    """By default Orbax would copy each array first, and a buffer may fill much of the memory."""
    leaves = ocp.type_handlers.NumpyHandler(deepcopy_host_arrays=False)
    registry = ocp.type_handlers.create_type_handler_registry((np.ndarray, leaves))
    return ocp.PyTreeCheckpointHandler(type_handler_registry=registry)


def _checksum(arrays: Arrays) -> np.ndarray:
    """TensorStore guards its index, and not the arrays."""
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return np.array(total, np.uint32)


def _brief(error: Exception) -> str:
    return textwrap.shorten(str(error).partition(" [source locations")[0], 300)
