"""The earlier run whose networks a new one starts from, under `--init-from`."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.agents.acting import PREFIX
from acdc_jax.config.naming import group_name
from acdc_jax.core.statistics import RunningStatistics
from acdc_jax.core.trees import named_leaves
from acdc_jax.runs import checkpoint
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.migrations import require_repeatable, with_gym_arrays
from acdc_jax.runs.trained import POLICY_FILE, locate


class Source(NamedTuple):
    """All that another run's agent has learned but its optimisers' states, and where it is from."""

    arrays: dict[str, np.ndarray]
    record: dict[str, Any]  # For the new run's config.json.

    @classmethod
    def read(cls, run: str, agent_shapes: Any) -> "Source":
        """Return the latest networks of `run`, or refuse them unless they have `agent_shapes`."""
        folder = RunFolder(locate(Path(run).expanduser()))
        config = folder.read_config()
        if config.get("relative_inputs"):  # Its weights for the hidden inputs never learned.
            require_repeatable(config, run)
        ours = _learned(named_leaves(agent_shapes))
        if is_shipped := "trained" in config:
            epoch, theirs = config["epochs"], _of_shipped(folder, config["trained"], ours)
        else:
            epoch, theirs = _of_checkpoint(folder, run, agent_shapes)
        needed = {name for name in ours if not is_shipped or "actor" in name.split(".")}
        for name in sorted(needed | theirs.keys()):
            there, here = (
                side[name].shape if name in side else "absent" for side in (theirs, ours)
            )
            if there != here:
                raise UsageError(
                    f"cannot start from {run}: {name} is {there} there and {here} here. The agent, "
                    "the networks' sizes and the task's sizes must be the same"
                )
        return cls(
            theirs, {"run_id": config.get("run_id"), "group": group_name(config), "epoch": epoch}
        )

    def into(self, agents: Any, row: int) -> Any:
        """Return the stacked states of a wave's `agents`, with these arrays in `row`."""
        leaves = [
            leaf.at[row].set(self.arrays[name]) if name in self.arrays else leaf
            for name, leaf in named_leaves(agents).items()
        ]
        return jax.tree.unflatten(jax.tree.structure(agents), leaves)


def _of_checkpoint(folder: RunFolder, run: str, agent_shapes: Any) -> tuple[int, dict[str, Any]]:
    epoch, state = checkpoint.read_state(folder.checkpoints)
    if epoch < (logged := folder.sound_epochs()):
        raise UsageError(
            f"cannot start from {run}: it has trained {logged} epochs, and its critic was last "
            f"saved after epoch {epoch}. Let it finish, or repeat its command with --epochs "
            f"{logged}"
        )
    return epoch, _of_agent(with_gym_arrays(state, named_leaves({"agent": agent_shapes})))


def _of_shipped(folder: RunFolder, record: dict[str, Any], ours: dict[str, Any]) -> dict[str, Any]:
    """A shipped policy has the actor that acts and its normaliser, so the critic starts afresh."""
    with np.load(folder.path / POLICY_FILE, allow_pickle=False) as archive:
        arrays = _of_agent(archive)
    copies = {f"{place}.{name}": arrays[name] for name in arrays for place in ("params", "targets")}
    mean, std = arrays["normalizer.mean"], arrays["normalizer.std"]
    # Any further inputs are the critic's, such as the physics' factors, which lie about 1.
    more = max(0, ours.get("normalizer.mean", mean).size - mean.size)
    mean, std = (np.pad(one, (0, more), constant_values=1) for one in (mean, std))
    count = np.array(record["env_steps"] / 2, "f")  # The loop samples half as many as it collects.
    fields: list[Any] = [mean, std, count, count * std**2]
    statistics = named_leaves({"normalizer": RunningStatistics(*fields)})
    return arrays | {name: copies[name] for name in copies.keys() & ours} | statistics


def _of_agent(arrays: Any) -> dict[str, Any]:
    return _learned({k.removeprefix(PREFIX): arrays[k] for k in arrays if k.startswith(PREFIX)})


def _learned(leaves: dict[str, Any]) -> dict[str, Any]:
    return {name: leaf for name, leaf in leaves.items() if leaf.size and "optimizer" not in name}
