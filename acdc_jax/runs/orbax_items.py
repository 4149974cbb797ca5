"""Named arrays to and from Orbax, under any path and with one plain error for any fault."""

import asyncio
import contextlib
import json
import logging
import os
import re
import tempfile
import textwrap
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from acdc_envs.errors import UsageError
from acdc_jax.host.files import sync
from acdc_jax.runs.folder import Damaged

Arrays = Mapping[str, np.ndarray]
_CHECKSUM = "checksum"
# Orbax reads other paths as glob patterns, as cloud addresses or as Windows paths.
_PLAIN_PATH = re.compile(r"(?!/(gs|s3|az|hf)/)(?!.*__lock)[\w /.,+=@()-]{1,1000}", re.ASCII)
# A block of zeros is stored too, so that a missing one is known to be lost.
_ZEROS = {"store_data_equal_to_fill_value": True, "fill_missing_data_reads": False}
_ARRAY = {"driver": "zarr", **_ZEROS}


def write(folder: Path, items: Mapping[str, Arrays]) -> None:
    """Create `folder` with an Orbax item for each entry. A full disk raises `OSError`."""
    import orbax.checkpoint as ocp  # It loads slowly, and nothing else needs it.

    class Writer(ocp.type_handlers.NumpyHandler):
        async def serialize(self, values: Sequence, infos: Sequence, args: Any = None) -> list:
            # Orbax starts this once it has made the item's folder.
            return [ocp.future.CommitFutureAwaitingContractedSignals(_write_arrays(values, infos))]

    trees = {
        name: ocp.args.PyTreeSave(
            {**arrays, _CHECKSUM: _checksum(arrays[k] for k in sorted(arrays))}
        )
        for name, arrays in items.items()
    }
    leaves = ocp.type_handlers.create_type_handler_registry((np.ndarray, Writer()))
    with plainly_named(folder.parent) as parent, _unlogged():
        handlers = {one: ocp.PyTreeCheckpointHandler(type_handler_registry=leaves) for one in items}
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
    with _opened(folder, item) as (stored, expected):
        reads = {name: one.read() for name, one in stored.items()}
        arrays = {name: one.result() for name, one in reads.items()}
    _require_checksum(folder, expected, _checksum(arrays[name] for name in sorted(arrays)))
    return arrays


def verify(folder: Path, item: str) -> None:
    """Raise `Damaged` where `read` would, but hold only a part of one array at a time."""

    def parts(array: Any) -> list[ts.TensorStore]:
        if not array.ndim:
            return [array]
        rows, step = array.shape[0], array.chunk_layout.read_chunk.shape[0]
        return [array[first : min(first + step, rows)] for first in range(0, rows, step)]

    with _opened(folder, item) as (stored, expected):
        each = (part for name in sorted(stored) for part in parts(stored[name]))
        found = _checksum(part.read().result() for part in each)
    _require_checksum(folder, expected, found)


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


async def _write_arrays(values: Sequence, infos: Sequence) -> None:
    """Write Orbax's layout through one open store, and copy no array.

    Orbax's own handler describes the store anew for each array, and TensorStore 0.1.87 never frees
    a description. That would cost 0.2 MB a save.
    """
    store = _store(infos[0].parent_dir)

    async def write_one(name: str, array: np.ndarray) -> None:
        spec = _ARRAY | {"metadata": {"compressor": {"id": "zstd"}}}
        like: dict = {"dtype": array.dtype, "shape": array.shape}
        target = await ts.open(spec, kvstore=store / f"{name}/", create=True, **like)
        await target.write(array, can_reference_source_data_indefinitely=True)

    writes = map(write_one, [info.name for info in infos], values)
    # Any that outlived the first fault would print a traceback.
    for fault in filter(None, await asyncio.gather(*writes, return_exceptions=True)):
        raise fault


@contextlib.contextmanager
def _opened(folder: Path, item: str) -> Iterator[tuple[dict[str, ts.TensorStore], Any]]:
    """Give an item's unread arrays, and their checksum if it has one. A fault raises `Damaged`."""
    with plainly_named(folder) as plain:
        try:
            leaves = json.loads((plain / item / "_METADATA").read_bytes())["tree_metadata"].values()
            names, store = [leaf["key_metadata"][0]["key"] for leaf in leaves], _store(plain / item)
            opened = [ts.open(_ARRAY, kvstore=store / f"{name}/", read=True) for name in names]
            stored = {name: one.result() for name, one in zip(names, opened, strict=True)}
            checksum = stored.pop(_CHECKSUM).read().result() if _CHECKSUM in stored else None
            yield stored, checksum
        except MemoryError:
            raise
        except Exception as error:  # Damage can raise many kinds.
            raise Damaged(f"cannot read the checkpoint {folder}: {_brief(error)}") from error


def _require_checksum(folder: Path, expected: Any, found: np.ndarray) -> None:
    if expected is not None and expected != found:
        raise Damaged(f"the checkpoint {folder} does not hold what was saved")


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Orbax logs the faults that it also raises, and warns that it has no stores to merge."""
    logger = logging.getLogger("absl")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        yield
    finally:
        logger.disabled = was_disabled


def _store(item: Any) -> ts.KvStore:
    """An item's database. Its keys are no paths, so no name in it can lead out of the folder."""
    files = {"driver": "file", "path": f"{item}/"}
    return ts.KvStore.open({"driver": "ocdbt", "base": files}).result()


def _checksum(parts: Iterable[np.ndarray]) -> np.ndarray:
    """TensorStore guards its index, and not the arrays."""
    total = 0
    for part in parts:
        total = zlib.crc32(np.ascontiguousarray(part).data, total)
    return np.array(total, np.uint32)


def _brief(error: Exception) -> str:
    return textwrap.shorten(str(error).partition(" [source locations")[0], 300)
