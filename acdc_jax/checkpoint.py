"""Orbax checkpoints of one run: its whole state, and its policy for reading alone."""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from acdc_envs.errors import UsageError
from acdc_jax.policy import Policy

_KEPT = 2


def latest_epoch(folder: Path) -> int:
    """The newest complete checkpoint, or 0. Orbax gives a save its number only once it is whole."""
    return max((int(path.name) for path in folder.glob("*") if path.name.isdigit()), default=0)


def save(folder: Path, epoch: int, state: Any, policy: Policy) -> None:
    # Host arrays under flat names: they open on any devices, and without our classes.
    arrays = {name: np.asarray(leaf) for name, leaf in _named_leaves(state).items() if leaf.size}
    options = ocp.CheckpointManagerOptions(
        max_to_keep=_KEPT, enable_async_checkpointing=False, cleanup_tmp_directories=True
    )
    with ocp.CheckpointManager(folder.resolve(), options=options) as manager:
        items = {"state": arrays, "policy": dict(policy.arrays)}
        manager.save(
            epoch,
            args=ocp.args.Composite(**{k: ocp.args.StandardSave(v) for k, v in items.items()}),
        )


def restore(folder: Path, epoch: int, shapes: Any) -> Any:
    """The state saved at `epoch`, as host arrays in the structure of `shapes`."""
    arrays = _read(folder, epoch, "state")
    leaves = [
        arrays[name] if leaf.size else np.zeros(leaf.shape, leaf.dtype)
        for name, leaf in _named_leaves(shapes).items()
    ]
    return jax.tree.unflatten(jax.tree.structure(shapes), leaves)


def restore_policy(folder: Path) -> Policy:
    if not (epoch := latest_epoch(folder)):
        raise UsageError(f"{folder.parent} has no checkpoint yet")
    return Policy(_read(folder, epoch, "policy"))


def _read(folder: Path, epoch: int, item: str) -> dict[str, np.ndarray]:
    path = (folder / str(epoch) / item).resolve()
    try:
        with ocp.Checkpointer(ocp.PyTreeCheckpointHandler()) as reader:
            return {name: np.asarray(array) for name, array in reader.restore(path).items()}
    except Exception as error:  # Orbax and TensorStore raise many kinds, plain Exception too.
        raise UsageError(
            f"cannot read the checkpoint {path.parent}; remove it to use the one before: {error}"
        ) from error


def _named_leaves(tree: Any) -> dict[str, Any]:
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }
