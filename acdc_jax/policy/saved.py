"""A run's stored policy, and the two forms in which it can act."""

import functools
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.agents.acting import PREFIX
from acdc_jax.config.methods import PLUGGABLE
from acdc_jax.config.parts import build_task
from acdc_jax.config.stored import ACTING_ROLES, plugins_in, require_trust, stored_agent
from acdc_jax.host.console import say
from acdc_jax.policy.agent_policy import AgentPolicy
from acdc_jax.policy.numpy_policy import NumpyPolicy, Policy
from acdc_jax.runs import checkpoint
from acdc_jax.runs.folder import Damaged, RunFolder, score_of
from acdc_jax.runs.migrations import as_if_never_set, lacks_agent
from acdc_jax.runs.trained import POLICY_FILE, locate


class SavedPolicy(NamedTuple):
    """A run's settings, and the arrays of its policy after one epoch."""

    folder: RunFolder
    config: dict[str, Any]
    arrays: dict[str, np.ndarray]
    epoch: int | None = None  # A shipped policy has none.

    @classmethod
    def of(cls, run: Path, epoch: int | str | None = None) -> "SavedPolicy":
        """Read a run folder or `trained:TASK`. This imports nothing that the folder names.

        `epoch` is a number or `best`. By default it is the latest in which the run did not fail.
        """
        folder = RunFolder(locate(run))
        config = folder.read_config()
        if epoch is not None:
            number = _epoch_number(folder, epoch)
            return cls(folder, config, _arrays_of(folder, number), number)
        if "trained" in config and not folder.checkpoints.exists():
            with np.load(folder.path / POLICY_FILE, allow_pickle=False) as archive:
                return cls(folder, config, dict(archive))
        return cls(folder, config, *_newest(folder))

    def in_numpy(self) -> NumpyPolicy | None:
        """Return the policy as plain arrays, or None if it is no plain MLP on the usual inputs."""
        plain = {name: array for name, array in self.arrays.items() if not name.startswith(PREFIX)}
        return NumpyPolicy(plain) if plain else None

    def through_agent(self, import_code: bool) -> AgentPolicy:
        """Rebuild the run's agent. Users' own classes are imported only with `import_code`."""
        require_trust(self.config, ACTING_ROLES, import_code)
        agent = stored_agent(self.config, build_task(self.config, "native"))
        arrays, checkpoints = self.arrays, self.folder.checkpoints
        if lacks_agent(arrays):
            if checkpoint.is_policy_only(checkpoints, checkpoint.latest_epoch(checkpoints)):
                raise UsageError(f"{self.folder.path} kept only plain arrays, which suit an .npz")
            arrays = checkpoint.read_state(checkpoints, self.epoch)[1]
        return AgentPolicy.restored(agent, as_if_never_set(arrays, self.config, agent.task))

    def for_scoring(self, import_code: bool) -> Policy:
        """Return the agent, unless that needs users' code and the plain arrays act the same."""
        prefers_arrays = lacks_agent(self.arrays) or plugins_in(self.config, ("task", *PLUGGABLE))
        return (self.in_numpy() if prefers_arrays else None) or self.through_agent(import_code)


def _newest(folder: RunFolder) -> tuple[dict[str, np.ndarray], int]:
    """A killed run's last checkpoint may be many epochs behind its last policy."""
    newest = checkpoint.latest_epoch(folder.checkpoints)
    faults: list[UsageError] = []
    try:
        newest = max(newest, folder.sound_epochs())
    except Damaged as fault:
        faults.append(fault)
    for number in range(newest, 0, -1):
        try:
            arrays = _arrays_of(folder, number)
        except UsageError as fault:
            faults.append(fault)
            continue
        if faults:
            say(f"Warning: {faults[0]}. Using the policy of epoch {number}.")
        return arrays, number
    raise faults[0] if faults else UsageError(f"{folder.path} has no checkpoint yet")


def _arrays_of(folder: RunFolder, epoch: int) -> dict[str, np.ndarray]:
    """An epoch with a checkpoint has two copies of its policy, and either serves."""
    fault = UsageError(f"{folder.path} did not keep the policy of epoch {epoch}")
    for read in (folder.read_policy, functools.partial(checkpoint.read_policy, folder.checkpoints)):
        try:
            if arrays := read(epoch):
                return arrays
        except Damaged as damage:
            fault = damage
    raise fault


def _epoch_number(folder: RunFolder, epoch: int | str) -> int:
    """`best` is the latest of the epochs with the highest score, but not one that failed."""
    lines = folder.read_metrics()
    if str(epoch).lower() == "best" and (sound := lines[: folder.sound_epochs()]):
        return max(reversed(sound), key=score_of)["epoch"]
    if not lines or str(epoch).lower() == "best":
        raise UsageError(f"{folder.path} has no epochs to choose from")
    if not (str(epoch).isdecimal() and 1 <= int(epoch) <= len(lines)):
        raise UsageError(f"epoch must be best or from 1 to {len(lines)}, not {epoch}")
    return int(epoch)
