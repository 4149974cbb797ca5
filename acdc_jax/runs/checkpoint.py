"""The checkpoints of one run: its whole state, and its policy for reading alone.

A checkpoint is written as a draft. It gets its epoch's number, and older ones are deleted, only
once it has been read back.
"""

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.core.trees import named_leaves
from acdc_jax.host.console import say
from acdc_jax.host.files import sync, write_through
from acdc_jax.runs import orbax_items
from acdc_jax.runs.folder import Damaged
from acdc_jax.runs.migrations import with_current_names, with_gym_arrays

_METRICS = "metrics.json"
# This file tells a state that was dropped on purpose from one that was lost.
_POLICY_ONLY = "policy-only"


def saved_epochs(folder: Path) -> list[int]:
    """Return the epochs that have a checkpoint, the newest first."""
    names = [path.name for path in folder.glob("*")]
    return sorted((int(name) for name in names if name.isdecimal()), reverse=True)


def latest_epoch(folder: Path) -> int:
    """Return the epoch of the newest checkpoint in `folder`, or 0 if it has none."""
    return max(saved_epochs(folder), default=0)


def is_policy_only(folder: Path, epoch: int) -> bool:
    """Say whether `--keep policy` dropped the state of this epoch's checkpoint."""
    return (folder / str(epoch) / _POLICY_ONLY).exists()


@contextlib.contextmanager
def saving(folder: Path, epoch: int, kept: int) -> Iterator[Path]:
    """Yield the path at which to `write` a draft, which then becomes the checkpoint of `epoch`.

    Once it has been read back, all but the newest `kept` checkpoints in `folder` are deleted.
    """
    with _scratch(folder) as scratch:
        yield (draft := scratch / "draft")
        try:
            _read_through(draft, _items(draft))
        except Damaged as error:
            raise OSError(f"a new checkpoint did not read back: {error}") from error
        draft.rename(folder / str(epoch))
        sync(folder)
        _discard_older(folder, kept, scratch)


def write(draft: Path, state: Any | None, policy: Mapping[str, Any], metrics_line: bytes) -> None:
    """Write a checkpoint, with its epoch's metrics. Without a `state`, it cannot be resumed."""
    items = {"policy": {name: np.array(array) for name, array in policy.items()}}
    if state is not None:
        # Host arrays under flat names: they open on any devices, and without our classes.
        leaves = named_leaves(state)
        items["state"] = {name: np.asarray(leaf) for name, leaf in leaves.items() if leaf.size}
    orbax_items.write(draft, items)
    write_through(draft / _METRICS, "wb", metrics_line)
    if state is None:
        write_through(draft / _POLICY_ONLY, "wb", b"")


def drop_states(folder: Path) -> None:
    """Delete everything but the newest checkpoint's policy, once that has been read back."""
    newest = folder / str(latest_epoch(folder))
    _read_through(newest, ["policy"])
    write_through(newest / _POLICY_ONLY, "wb", b"")
    with _scratch(folder) as scratch:
        _discard_older(folder, 1, scratch)
    shutil.rmtree(newest / "state", ignore_errors=True)


def saved_metrics(folder: Path, epoch: int) -> dict[str, Any] | None:
    """Return the checkpoint's copy of its line of metrics. Early releases kept none."""
    try:
        line = json.loads((folder / str(epoch) / _METRICS).read_bytes())
        return line if line["epoch"] == epoch else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def newest_readable(folder: Path, epochs: Sequence[int]) -> int:
    """Return the first of `epochs` that reads back whole, and warn of those that do not."""
    return _first_read(folder, epochs, lambda saved: _read_through(saved, _items(saved)))[0]


def set_aside_after(folder: Path, epoch: int) -> None:
    """Move any checkpoint after `epoch` to `damaged-checkpoint`, replacing one moved before."""
    aside = folder.with_name("damaged-checkpoint")
    for newer in (number for number in saved_epochs(folder) if number > epoch):
        shutil.rmtree(aside, ignore_errors=True)
        (folder / str(newer)).rename(aside)


def restore(folder: Path, epoch: int, shapes: Any) -> Any:
    """Return the state saved at `epoch`, as host arrays in the structure of `shapes`."""
    saved = folder / str(epoch)
    return as_state(with_current_names(orbax_items.read(saved, "state")), shapes, saved)


def as_state(arrays: Mapping[str, np.ndarray], shapes: Any, saved: Path) -> Any:
    """Return the `arrays` of the checkpoint `saved` in the structure of `shapes`."""
    leaves, arrays = [], with_gym_arrays(arrays, named_leaves(shapes))
    for name, leaf in named_leaves(shapes).items():
        array = arrays.get(name) if leaf.size else np.zeros(leaf.shape, leaf.dtype)
        if array is None:
            raise UsageError(f"the checkpoint {saved} lacks {name}")
        if array.shape != leaf.shape:
            raise UsageError(
                f"the checkpoint {saved} holds {name} with the shape {array.shape}, "
                f"and the run now needs {leaf.shape}"
            )
        leaves.append(array)
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def read_policy(folder: Path, epoch: int) -> dict[str, np.ndarray] | None:
    """Return the policy in the checkpoint of `epoch`, or None if that epoch has no checkpoint."""
    saved = folder / str(epoch)
    return orbax_items.read(saved, "policy") if saved.exists() else None


def read_state(folder: Path, epoch: int | None = None) -> tuple[int, dict[str, np.ndarray]]:
    """Return the epoch and the state's arrays of a checkpoint, by default the newest that reads."""
    if is_policy_only(folder, latest_epoch(folder)):
        raise UsageError(f"{folder.parent} kept only its policy, and no critic or buffer")
    epochs = [epoch] if epoch else saved_epochs(folder)
    epoch, arrays = _first_read(folder, epochs, lambda saved: orbax_items.read(saved, "state"))
    return epoch, with_current_names(arrays)


def _first_read(
    folder: Path, epochs: Sequence[int], read: Callable[[Path], Any]
) -> tuple[int, Any]:
    faults: list[Damaged] = []
    for epoch in epochs:
        try:
            content = read(folder / str(epoch))
        except Damaged as fault:
            faults.append(fault)
            continue
        for newer in faults:
            say(f"Warning: {newer}. Using that of epoch {epoch}.")
        return epoch, content
    raise faults[0] if faults else UsageError(f"{folder.parent} has no checkpoint yet")


def _items(checkpoint: Path) -> list[str]:
    return ["policy"] if (checkpoint / _POLICY_ONLY).exists() else ["state", "policy"]


def _read_through(checkpoint: Path, items: Sequence[str]) -> None:
    for item in items:
        orbax_items.verify(checkpoint, item)


def _discard_older(folder: Path, kept: int, scratch: Path) -> None:
    """By renaming, so that a kill never leaves a part of a checkpoint under its number."""
    for epoch in saved_epochs(folder)[kept:]:
        (folder / str(epoch)).rename(scratch / str(epoch))


@contextlib.contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    """An empty folder that is deleted afterwards, along with whatever a killed save left."""
    scratch = folder / ".scratch"
    for leftover in [scratch, *folder.glob("*.orbax-checkpoint-tmp*")]:
        shutil.rmtree(leftover, ignore_errors=True)
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
