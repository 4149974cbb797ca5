"""Named arrays to and from Orbax, under any path and with one plain error for any fault."""

import asyncio
import contextlib
import copy
import json
import logging
import os
import re
import tempfile
import textwrap
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import orbax.checkpoint as ocp
import tensorstore as ts

from acdc_envs.errors import UsageError
from acdc_jax.host.files import sync
from acdc_jax.runs.folder import Damaged

Arrays = Mapping[str, np.ndarray]
_CHECKSUM = "checksum"
# Orbax reads other paths as glob patterns, as cloud addresses or as Windows paths.
_PLAIN_PATH = re.compile(r"(?!/(gs|s3|az|hf)/)(?!.*__lock)[\w /.,+=@()-]{1,1000}", re.ASCII)


def write(folder: Path, items: Mapping[str, Arrays]) -> None:
    """Create `folder` with an Orbax item for each entry. A full disk raises `OSError`."""
    leaves = _PatientHandler()
    trees = {
        name: ocp.args.PyTreeSave({**arrays, _CHECKSUM: _checksum(arrays)})
        for name, arrays in items.items()
    }
    with plainly_named(folder.parent) as parent, _unlogged(), _unleaked():
        handlers = {name: _tree_handler(leaves) for name in items}
        try:
            with ocp.Checkpointer(ocp.CompositeCheckpointHandler(**handlers)) as writer:
                writer.save(parent / folder.name, args=ocp.args.Composite(**trees))
        except ValueError as error:  # How TensorStore reports a full disk.
            leaves.faults.append(error)
        if leaves.faults:
            code = re.search(r"os_error_code='(\d+)'", str(fault := leaves.faults[0]))
            raise OSError(os.strerror(int(code[1])) if code else _brief(fault)) from fault
        for name in items:  # TensorStore syncs its own files.
            sync(parent / folder.name / name / "_METADATA")


def read(folder: Path, item: str) -> dict[str, np.ndarray]:
    """Return the arrays of one item, or raise `Damaged` if they are not those that were saved."""
    with plainly_named(folder) as plain, _unlogged(), _unleaked():
        path = plain / item
        try:
            # In Orbax's other layouts an array's name is a path, which could lead anywhere.
            is_ours = json.loads((path / "_METADATA").read_bytes())["use_ocdbt"] is True
            if not is_ours or (path / "checkpoint").exists():
                raise ValueError("it is not in the layout that acdc-jax writes")
            with ocp.Checkpointer(_tree_handler(_PatientHandler())) as reader:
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
    """Orbax logs a traceback in each of its threads for a fault that it also raises."""
    logger = logging.getLogger("absl")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


@contextlib.contextmanager
def _unleaked() -> Iterator[None]:
    """Have TensorStore describe each folder once, though Orbax asks again for every array.

    TensorStore 0.1.87 never frees the strings of a description, which would cost 0.1 MB a save.
    """
    describe = ts.KvStore.Spec.to_json
    described: dict[str, Any] = {}

    def describe_once(spec: ts.KvStore.Spec, **options: Any) -> Any:
        if (key := repr((spec, options))) not in described:
            described[key] = describe(spec, **options)
        return copy.deepcopy(described[key])

    with mock.patch.object(ts.KvStore.Spec, "to_json", describe_once):
        yield


class _PatientHandler(ocp.type_handlers.NumpyHandler):
    """Lets every array finish when one fails.

    Orbax would close its event loop at the first fault, and each array still under way would then
    print a traceback.
    """

    def __init__(self) -> None:
        super().__init__(deepcopy_host_arrays=False)
        self.faults: list[Exception] = []

    async def _open_and_write(self, *arguments: Any) -> None:
        try:
            await super()._open_and_write(*arguments)
        except ValueError as error:
            self.faults.append(error)

    async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
        read_one = super().deserialize
        reads = [read_one([info]) for info in infos]
        arrays = []
        for outcome in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome
            arrays += outcome
        return arrays


def _tree_handler(leaves: _PatientHandler) -> Any:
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
