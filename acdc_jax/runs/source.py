"""The earlier run whose networks a new one starts from, under `--init-from`."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.agents.acting import PREFIX
from acdc_jax.config.naming import group_name
from acdc_jax.core.trees import named_leaves
from acdc_jax.runs import checkpoint
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.migrations import require_repeatable, with_gym_arrays
from acdc_jax.runs.trained import locate


class Source(NamedTuple):
    """All that another run's agent has learned but its optimisers' states, and where it is from."""

    arrays: dict[str, np.ndarray]
    record: dict[str, Any]  # For the new run's config.json.

    @classmethod
    def read(cls, run: str, agent_shapes: Any) -> "Source":
        """Return the latest networks of `run`, or refuse them unless they have `agent_shapes`."""
        folder = RunFolder(locate(Path(run).expanduser()))
        config = folder.read_config()
        if "trained" in config:
            raise UsageError(f"init_from needs a whole checkpoint, and {run} is a policy alone")
        if config.get("relative_inputs"):  # Its weights for the hidden inputs never learned.
            require_repeatable(config, run)
        epoch, state = checkpoint.read_state(folder.checkpoints)
        if epoch < (logged := folder.sound_epochs()):
            raise UsageError(
                f"cannot start from {run}: it has trained {logged} epochs, and its critic was last "
                f"saved after epoch {epoch}. Let it finish, or repeat its command with --epochs "
                f"{logged}"
            )
        state = with_gym_arrays(state, named_leaves({"agent": agent_shapes}))
        theirs = _learned(
            {k.removeprefix(PREFIX): v for k, v in state.items() if k.startswith(PREFIX)}
        )
        ours = _learned(named_leaves(agent_shapes))
        for name in sorted(ours.keys() | theirs.keys()):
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


def _learned(leaves: dict[str, Any]) -> dict[str, Any]:
    return {name: leaf for name, leaf in leaves.items() if leaf.size and "optimizer" not in name}
