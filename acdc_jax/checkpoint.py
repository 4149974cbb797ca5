"""Orbax checkpoints of one run: its whole state, and its policy for reading alone."""

import json
import os
import re
import shutil
import textwrap
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from acdc_envs.errors import UsageError
from acdc_jax.console import say
from acdc_jax.policy import Policy

_KEPT = 2
_CHECKSUM = "checksum"


class Damaged(UsageError):
    pass


def saved_epochs(folder: Path) -> list[int]:
    """The newest first. Orbax gives a save its number only once it is whole."""
    return sorted(
        (int(path.name) for path in folder.glob("*") if path.name.isdigit()), reverse=True
    )


def latest_epoch(folder: Path) -> int:
    return max(saved_epochs(folder), default=0)


def save(folder: Path, epoch: int, state: Any, policy: Policy) -> None:
    # Host arrays under flat names: they open on any devices, and without our classes.
    arrays = {name: np.asarray(leaf) for name, leaf in _named_leaves(state).items() if leaf.size}
    items = {
        name: ocp.args.StandardSave({**item, _CHECKSUM: _checksum(item)})
        for name, item in (("state", arrays), ("policy", policy.arrays))
    }
    options = ocp.CheckpointManagerOptions(
        max_to_keep=_KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    try:
        with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
            manager.save(epoch, args=ocp.args.Composite(**items))
    except ValueError as error:  # How TensorStore reports a full disk.
        code = re.search(r"os_error_code='(\d+)'", str(error))
        raise OSError(os.strerror(int(code[1])) if code else _brief(error)) from error


def newest_sound(folder: Path, items: Sequence[str] = ("state", "policy")) -> int:
    """The newest epoch whose `items` read back whole. It warns of newer ones that do not."""
    faults: list[Damaged] = []
    for epoch in saved_epochs(folder):
        try:
            for item in items:
                _read(folder, epoch, item)
        except Damaged as fault:
            faults.append(fault)
            continue
        for newer in faults:
            say(f"Warning: {newer}. Using that of epoch {epoch}.")
        return epoch
    raise faults[0] if faults else UsageError(f"{folder.parent} has no checkpoint yet")


def set_aside_after(folder: Path, epoch: int) -> None:
    """Move the newer checkpoint out of the way, in place of any that was moved before."""
    aside = folder.with_name("damaged-checkpoint")
    for newer in (number for number in saved_epochs(folder) if number > epoch):
        shutil.rmtree(aside, ignore_errors=True)
        (folder / str(newer)).rename(aside)


def restore(folder: Path, epoch: int, shapes: Any) -> Any:
    """The state saved at `epoch`, as host arrays in the structure of `shapes`."""
    arrays = _read(folder, epoch, "state")
    if missing := [n for n, leaf in _named_leaves(shapes).items() if leaf.size and n not in arrays]:
        raise UsageError(f"the checkpoint {folder / str(epoch)} lacks {missing[0]}")
    leaves = [
        arrays[name] if leaf.size else np.zeros(leaf.shape, leaf.dtype)
        for name, leaf in _named_leaves(shapes).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def restore_policy(folder: Path) -> Policy:
    return Policy(_read(folder, newest_sound(folder, ["policy"]), "policy"))


def _read(folder: Path, epoch: int, item: str) -> dict[str, np.ndarray]:
    path = (folder / str(epoch) / item).resolve()
    try:
        # In Orbax's other layouts an array's name is a path, which could lead anywhere.
        is_ours = json.loads((path / "_METADATA").read_bytes())["use_ocdbt"] is True
        if not is_ours or (path / "checkpoint").exists():
            raise ValueError("it is not in the layout that acdc-jax writes")
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as reader:
            arrays = {name: np.asarray(array) for name, array in reader.restore(path).items()}
    except MemoryError:
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception too.
        raise Damaged(f"cannot read the checkpoint {path.parent}: {_brief(error)}") from error
    if (stored := arrays.pop(_CHECKSUM, None)) is not None and stored != _checksum(arrays):
        raise Damaged(f"the checkpoint {path.parent} does not hold what was saved")
    return arrays


def _checksum(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
    """TensorStore guards its index, and not the arrays."""
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).data, total)
    return np.array(total, np.uint32)


def _brief(error: Exception) -> str:
    return textwrap.shorten(str(error).partition(" [source locations")[0], 300)


def _named_leaves(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
