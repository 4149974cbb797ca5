"""How much disk the checkpoints of some runs will take, from shapes alone."""

import dataclasses
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax

from acdc_envs.errors import UsageError
from acdc_jax.agents.acting import acting_leaves
from acdc_jax.host.console import say
from acdc_jax.loop import Trainer
from acdc_jax.runs import memory
from acdc_jax.runs.run import Run

# Stored episodes shrink to no less than this share. Only what cannot fit even then is refused.
_BEST_COMPRESSION = 0.5


class Need(NamedTuple):
    """The most bytes that training adds to the disk at any moment, plain and best compressed."""

    plain_bytes: int = 0
    compressed_bytes: int = 0

    def beside(self, other: "Need") -> "Need":
        """Return the need of both, if they train at the same time."""
        return Need(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def describe(self) -> str:
        """Return a sentence that tells the user how much more disk the checkpoints may take."""
        return f"Disk: up to {in_units(self.plain_bytes)} more for checkpoints."


def need_of(waves: Iterable[Sequence[Run]]) -> Need:
    """Return the need of waves that train one after another, less what their runs have written."""
    sizes: dict[Any, tuple[int, int]] = {}
    rows = []
    for runs in waves:
        trainer, epochs = runs[0].trainer, runs[0].config["epochs"]
        if (key := (jax.tree.structure(trainer), epochs)) not in sizes:
            sizes[key] = _full_bytes(trainer, epochs), _policy_bytes(trainer)
        rows.append((runs, *sizes[key], sum(map(_written_bytes, runs))))

    def peak(compression: float) -> int:
        most = left = 0.0
        for runs, plain, policy, written in rows:
            full = plain * compression
            last = [policy if run.keeps_policy_only else full for run in runs]
            earlier = [min(run.checkpoints_kept, run.config["epochs"] - 1) * full for run in runs]
            # Runs save one at a time, and a new checkpoint stands beside the old until it is read.
            held = sum(map(max, earlier, last)) + (full if any(earlier) else 0)
            # Each epoch's policy is kept too.
            left += sum(run.config["epochs"] - run.saved_epochs for run in runs) * policy
            most = max(most, left + held - written)
            left += sum(last) - written
        return round(most)

    return Need(peak(1), peak(_BEST_COMPRESSION))


def require_space(need: Need, folder: Path) -> None:
    """Refuse what cannot fit on the file system of `folder`, and warn of what may not."""
    if not (problem := shortfall(need, folder)):
        return
    if need.compressed_bytes > _free_bytes(folder):
        raise UsageError(problem)
    say(f"Warning: they may compress enough to fit, but {problem}")


def shortfall(need: Need, folder: Path) -> str | None:
    """Return a sentence with the remedies if `folder` lacks space for the plain `need`, or None."""
    if need.plain_bytes <= (free := _free_bytes(folder)):
        return None
    return (
        f"checkpoints need up to {in_units(need.plain_bytes)} more under {folder}, and "
        f"{in_units(free)} is free. Free some space, choose another --out, or add --keep policy, "
        "which keeps fewer checkpoints during a run and only the policy after it."
    )


def in_units(count: float) -> str:
    """Return `count` bytes as text, in MB, GB or TB."""
    scale, unit = (1e12, "TB") if count >= 1e12 else (1e9, "GB") if count >= 1e9 else (1e6, "MB")
    return f"{count / scale:.1f} {unit}"


def _full_bytes(trainer: Trainer, epochs: int) -> int:
    """The part of a buffer that the run never fills is zeros, which compress to nothing."""
    schedule: Any = trainer.schedule
    if hasattr(schedule, "buffer_size") and not getattr(schedule, "dataset", ""):
        stored = min(schedule.buffer_size, schedule.work_after(epochs)["env_steps"])
        schedule = dataclasses.replace(schedule, buffer_size=stored)
    return memory.state_bytes(trainer._replace(schedule=schedule)) + _policy_bytes(trainer)


def _policy_bytes(trainer: Trainer) -> int:
    """A plain MLP is stored twice: as the agent holds it, and as an export does."""
    acting = acting_leaves(trainer.agent, memory.state_shapes(trainer).agent)
    return 2 * memory.tree_bytes(acting)


def _written_bytes(run: Run) -> int:
    return sum(path.stat().st_size for path in run.folder.checkpoints.rglob("*") if path.is_file())


def _free_bytes(folder: Path) -> int:
    real = folder.resolve()
    return shutil.disk_usage(next(path for path in [real, *real.parents] if path.exists())).free
