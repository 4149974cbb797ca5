"""One run on the host: what it has done so far, and recording what it does next."""

import contextlib
import functools
import importlib.metadata
import math
import platform
import uuid
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from acdc_envs.errors import SimulationError, UsageError
from acdc_jax.agents.acting import policy_arrays
from acdc_jax.config.code import changed_parts, with_history
from acdc_jax.config.config import Config
from acdc_jax.host.console import say
from acdc_jax.loop import Trainer
from acdc_jax.runs import checkpoint, memory, orbax_items, physics_record
from acdc_jax.runs.dataset import Dataset, read_dataset
from acdc_jax.runs.folder import POINT_LOGS, Damaged, RunFolder, metrics_line, unlike
from acdc_jax.runs.migrations import model_hash_after, model_was_edited, require_repeatable
from acdc_jax.runs.resuming import GOING_ON, resumed
from acdc_jax.runs.source import Source

_PACKAGES = (
    "acdc-jax", "brax", "flax", "gymnasium-robotics", "jax", "mujoco-core",
    "mujoco-mjx", "numpy", "optax", "orbax-checkpoint",
)  # fmt: skip
MOST_DROPPED_EPISODES = 0.05
# Rewards are float32, and their declared bounds are not.
_REWARD_ROUNDING = 1e-5


def environment() -> dict[str, Any]:
    """Return the kind of device and the versions of Python and the main packages in use."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # Run from a checkout.
            versions[package] = importlib.metadata.version(package)
    return {"device": jax.devices()[0].device_kind, "versions": versions}


def require_32_bits() -> None:
    """Raise `UsageError` if JAX's x64 mode is on, since training needs it off."""
    if jax.enable_x64.value:
        raise UsageError(
            "JAX's x64 mode is on, and training needs it off: unset JAX_ENABLE_X64, or call "
            'jax.config.update("jax_enable_x64", False) first'
        )


def _writing(method: Callable[..., None]) -> Callable[..., None]:
    """Say what a failure to write means for the run."""

    @functools.wraps(method)
    def explained(run: "Run", *arguments: Any) -> None:
        try:
            method(run, *arguments)
        except OSError as error:
            kept = f"after epoch {run.saved_epochs}" if run.saved_epochs else "from the start"
            raise OSError(
                f"cannot write to {run.folder.path}: {error}. "
                f"Once that is mended, the same command resumes {kept}."
            ) from error

    return explained


class Run:
    """One run on the host: its settings, its folder and the epochs that it has saved.

    Making one reads its folder and writes nothing. A folder of other settings or other code is
    refused. With `fails_alone`, a damaged folder gives a failed run in place of an error.
    """

    def __init__(self, config: Config, fails_alone: bool = False) -> None:
        self.folder = RunFolder(config.folder)
        self.config, self.saved_epochs = config, 0
        self.failure: str | None = None
        self.notes: list[str] = []  # What the user should know of the run that they resume.
        self._code = config.code
        self._started_from: dict[str, Any] | None = None
        self.history: list[dict[str, Any]] = []
        with self.failing_if_damaged() if fails_alone else contextlib.nullcontext():
            if self.folder.has_run:
                self._read_folder(skips_if_failed=fails_alone)
            else:
                self.folder.require_unused()

    @property
    def trainer(self) -> Trainer:
        """The run's task and parts, as the pytree whose epochs are compiled."""
        return self.config.trainer()

    @property
    def source(self) -> Source | None:
        """The networks that `init_from` names, which are read only until the run has its own."""
        if self.saved_epochs or not (run := self.config["init_from"]):
            return None
        return Source.read(run, memory.state_shapes(self.trainer).agent)

    @property
    def dataset(self) -> Dataset | None:
        """The dataset that the run's buffer starts with, if it has one and is still to train.

        It is checked at every use, since it may change while a sweep's earlier waves train.
        """
        schedule: Any = self.trainer.schedule
        if self.is_finished or not getattr(schedule, "dataset", ""):
            return None
        dataset = read_dataset(schedule.dataset)
        dataset.require_fit(schedule, collects=self.config["epochs"] > schedule.offline_epochs)
        if self.saved_epochs and unlike(self.folder.read_config(), dataset.record):
            raise UsageError(
                f"the dataset {dataset.name} has changed since {self.folder.path} began. Restore "
                "it, or choose another --out."
            )
        return dataset

    def require_source(self) -> None:
        """Raise `UsageError` if the networks or the data that the run starts from do not fit it."""
        self._started_from = (source := self.source) and source.record
        _ = self.dataset

    @property
    def is_finished(self) -> bool:
        """Whether the run has saved all the epochs that were asked for."""
        return self.saved_epochs >= self.config["epochs"]

    @property
    def keeps_policy_only(self) -> bool:
        """Whether the user asked for nothing but the policy to outlast training."""
        return self.config["keep"] == "policy"

    @property
    def has_policy_only(self) -> bool:
        """Whether the newest checkpoint holds only the policy, and so cannot be resumed."""
        return checkpoint.is_policy_only(self.folder.checkpoints, self.saved_epochs)

    @property
    def checkpoints_kept(self) -> int:
        """The number of checkpoints kept in training. A second is for when the first is damaged."""
        return 1 if self.keeps_policy_only else 2

    @contextlib.contextmanager
    def failing_if_damaged(self) -> Iterator[None]:
        """Turn damage into this run's failure. No failure.txt is left to outlast a repair."""
        try:
            yield
        except Damaged as error:
            self.failure, self.saved_epochs = str(error), 0

    @_writing
    def fall_back_if_damaged(self) -> None:
        """Go to the newest checkpoint that reads back and has its metrics, or raise `Damaged`."""
        for name in POINT_LOGS:
            self.folder.read_points(name)
        if not self.saved_epochs:
            self.folder.history(0)
            return
        checkpoints = self.folder.checkpoints
        with self.claimed():
            lines = self.folder.read_metrics()
            cut_line = checkpoint.saved_metrics(checkpoints, len(lines) + 1)
            known = len(lines) + bool(cut_line)
            if not (usable := [n for n in checkpoint.saved_epochs(checkpoints) if n <= known]):
                self.folder.history(self.saved_epochs)  # Raises, and says what is missing.
            epoch = checkpoint.newest_readable(checkpoints, usable)
            self.folder.history(min(epoch, len(lines)))
            short = f"Warning: the metrics of {self.folder.path} end after epoch {len(lines)}."
            if cut_line and epoch == known:
                say(f"{short} Taking the next line from its checkpoint.")
                self.folder.write_metrics([*lines, cut_line])
            elif known < self.saved_epochs:
                say(f"{short} Going back to the checkpoint of epoch {epoch}.")
            checkpoint.set_aside_after(checkpoints, epoch)
            self.saved_epochs = epoch

    @_writing
    def drop_unwanted_states(self) -> None:
        """Apply `--keep policy` to a finished run, unless it is longer than the one asked for."""
        if not (self.keeps_policy_only and self.is_finished) or self.has_policy_only:
            return
        asked, length = self.config["epochs"], self.folder.read_config().get("epochs", 0)
        if asked < (length := max(length, self.saved_epochs)):
            why = f"it is a run of {length} epochs, not {asked}"
            say(f"{self.folder.path} keeps its checkpoint, since {why}.")
            return
        with self.claimed():
            checkpoint.drop_states(self.folder.checkpoints)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder's lock, or raise `UsageError` if another process has trained in it."""
        with self.folder.locked():
            if checkpoint.latest_epoch(self.folder.checkpoints) != self.saved_epochs:
                raise UsageError(f"another process has trained in {self.folder.path} meanwhile")
            yield

    @_writing
    def begin(self) -> None:
        """Cut the logs back to the last checkpoint, and write config.json. Call it in `claimed`."""
        self.history = self.folder.history(self.saved_epochs)
        with orbax_items.plainly_named(self.folder.checkpoints):
            pass  # A path that Orbax cannot use is refused now, and not after an epoch.
        self._write_config()
        self.folder.write_metrics(self.history)
        self.folder.keep_points(self.saved_epochs)
        self.failure = None
        self.folder.write_failure(None)

    @_writing
    def keep_policy(self, agent_state: Any) -> None:
        """Store the policy of the epoch that is about to be logged."""
        self.folder.write_policy(
            len(self.history) + 1, policy_arrays(self.trainer.agent, agent_state)
        )

    @_writing
    def log(self, results: Mapping[str, Any], seconds: float, epoch_seconds: float) -> None:
        """Record an epoch that ended `seconds` after the last. If it went wrong, the run fails."""
        measured = {name: _plain(value) for name, value in results.items() if not value.ndim}
        for name in results.keys() & POINT_LOGS:
            finite = results[name][np.isfinite(results[name]).all(axis=1)].astype(float)
            self.folder.append_points(name, len(self.history) + 1, finite.round(4).tolist())
        work_after = self.trainer.schedule.work_after
        work = work_after(len(self.history) + 1)
        steps = work["env_steps"] - work_after(len(self.history))["env_steps"]
        if self.trainer.schedule.task.spec.ends_early:  # What pads a short episode is no step.
            steps -= int(measured.get("padded_steps", 0))
            work["env_steps"] = steps + (self.history[-1]["env_steps"] if self.history else 0)
        timings = {
            "seconds": seconds + (self.history[-1]["seconds"] if self.history else 0),
            "epoch_seconds": epoch_seconds,
            "steps_per_second": steps / epoch_seconds,
        }
        self.history.append({**work, **timings, **measured})
        self.folder.append_metrics(self.history[-1])
        try:
            self._require_health(self.history[-1])
        except SimulationError as error:
            self.failure = str(error)
            self.folder.write_failure(self.failure)

    @_writing
    def save(self, fetch_state: Callable[[], Any]) -> None:
        """Save the latest epoch. The state is fetched here, to be freed before it is read back."""
        epoch = len(self.history)
        is_last = epoch >= self.config["epochs"]
        kept = 1 if is_last else self.checkpoints_kept
        with checkpoint.saving(self.folder.checkpoints, epoch, kept) as draft:
            state = fetch_state()
            policy = policy_arrays(self.trainer.agent, state.agent)
            state = None if is_last and self.keeps_policy_only else state
            checkpoint.write(draft, state, policy, metrics_line(self.history[-1]))
            del state
        self.saved_epochs = epoch

    def restore(self, shapes: Any) -> Any:
        """Return the run's last saved state, as host arrays in the structure of `shapes`."""
        return checkpoint.restore(self.folder.checkpoints, self.saved_epochs, shapes)

    def _read_folder(self, skips_if_failed: bool) -> None:
        stored = self.folder.read_config()
        self.saved_epochs = checkpoint.latest_epoch(self.folder.checkpoints)
        changed = changed_parts(stored, self._code)
        if changed and not self.saved_epochs:  # Nothing is kept that the earlier code trained.
            return
        require_repeatable(stored, self.folder.path)
        self.config = resumed(self.config, stored)
        self._note_code(changed, is_recorded=self._code.keys() <= stored.get("code", {}).keys())
        if today := self.config.overruled:
            kept = ", ".join(f"{key} {self.config[key]} (today {today[key]})" for key in today)
            self.notes.append(
                f"The run keeps the settings that it began with, where today's defaults differ: "
                f"{kept}. Another --out trains with today's."
            )
        self.failure = self.folder.read_failure()
        if not self.is_finished and self.has_policy_only:
            raise UsageError(
                f"{self.folder.path} finished {self.saved_epochs} epochs under --keep policy, so "
                f"it has no checkpoint to extend to {self.config['epochs']}. Choose another "
                "--out to train it afresh."
            )
        will_train = not (self.is_finished or (self.failure and skips_if_failed))
        if will_train and self.config["epochs"] < (logged := self.folder.sound_epochs()):
            raise UsageError(
                f"{self.folder.path} has logged {logged} epochs, and training it to "
                f"{self.config['epochs']} would erase the later ones. Give --epochs {logged} or "
                "more, or choose another --out."
            )
        if self.saved_epochs:
            self._require_same_physics(stored)

    def _note_code(self, changed: str, is_recorded: bool) -> None:
        if changed and not self.config["resume_changed_code"]:
            raise UsageError(
                f"the code of {changed} has changed since {self.folder.path} began. Choose another "
                f"--out to train it afresh, or give {GOING_ON} to go on with this run."
            )
        if changed:
            self.notes.append(
                f"The code of {changed} has changed. If the run trains on, reports will keep it "
                "apart from runs of either code."
            )
        elif not is_recorded:
            self.notes.append(
                "The run has no record of your code, which thus cannot be compared. If you have "
                "edited it since, choose another --out."
            )

    def _require_same_physics(self, stored: Mapping[str, Any]) -> None:
        task, began = self.config.make_task(), self.folder.read_physics()
        changed = physics_record.changes(began, physics_record.record_of(task)) if began else []
        if not began and "task" in self._code:
            changed = ["model_hash"] * model_was_edited(stored, environment() | task.provenance())
        if changed:
            named = ", ".join(changed[:6]) + ", and more" * (len(changed) > 6)
            raise UsageError(
                f"{self.folder.path} was trained on other physics: the model now differs in "
                f"{named}. Restore the model, or choose another --out, to which --init-from can "
                "bring this run's networks."
            )

    def _write_config(self) -> None:
        """A resumed run keeps its identity and the versions it began with."""
        settings = {key: value for key, value in self.config.items() if key != "out"}
        task, machine, path = self.config.make_task(), environment(), self.folder.path
        facts = {"given": self.config.asked, "run_id": uuid.uuid4().hex[:16], **machine}
        facts |= {"backend_reason": self.config.backend_reason, **task.provenance()}
        stored = self.folder.read_config() if self.folder.has_run else {}
        if not self.saved_epochs:  # Nothing that it trained on before is kept.
            stored = {key: stored[key] for key in stored.keys() & {"run_id"}}
        is_recorded = self.saved_epochs and self.folder.read_physics()
        if not is_recorded and (both := model_hash_after(self.saved_epochs, stored, facts)):
            say(f"The physics model of {path} is {both}, so reports keep the run apart.")
            stored["model_hash"] = both
        for key, now in machine.items():
            if stored.get(key, now) != now:
                say(f"Warning: {path} began with {key} {stored[key]}, and now has {now}")
        stored.pop("format_version", None)  # Its next checkpoint has today's format.
        start = {"code": with_history(stored.get("code", {}), self._code, self.saved_epochs)}
        start |= {"started_from": self._started_from} if self._started_from else {}
        start |= dataset.record if (dataset := self.dataset) else {}
        self.folder.write_config(settings | facts | stored | settings | start)
        if not is_recorded and (record := physics_record.record_of(task)):
            self.folder.write_physics(record)

    def _require_health(self, metrics: dict[str, float]) -> None:
        schedule = self.trainer.schedule
        earlier = self.history[-2] if len(self.history) > 1 else {"episodes": 0, "env_steps": 0}
        steps = metrics["env_steps"] - earlier["env_steps"]
        steps += schedule.evaluated * schedule.task.spec.horizon
        schedule.task.raise_on_faults(metrics | {"steps": steps})
        self._require_declared_rewards(metrics)
        before = earlier["episodes"]
        episodes = metrics["episodes"] - before + schedule.evaluated
        if not all(math.isfinite(metrics[name]) for name in self.trainer.agent.vital_metrics):
            raise SimulationError(
                f"the agent diverged in epoch {metrics['epoch']}: lower its step sizes"
            )
        for name in self.trainer.teacher.vital_metrics:
            if metrics["episodes"] > before and not math.isfinite(metrics[name]):
                raise SimulationError(
                    f"{name} diverged in epoch {metrics['epoch']}: lower its models' step size"
                )
        if metrics["dropped_episodes"] > MOST_DROPPED_EPISODES * episodes:
            raise SimulationError(
                f"{metrics['dropped_episodes']:.0f} of {episodes} episodes were non-finite or "
                f"exploded in epoch {metrics['epoch']}"
            )

    def _require_declared_rewards(self, metrics: dict[str, float]) -> None:
        """Critics clip their targets to the declared range, and learn nothing from beyond it."""
        if "lowest_reward" not in metrics:
            return
        task = self.trainer.schedule.task
        lowest, highest = metrics["lowest_reward"], metrics["highest_reward"]
        low, high = map(float, task.reward_range)
        below, above = (_REWARD_ROUNDING * max(1, abs(bound)) for bound in (low, high))
        if lowest < low - below or highest > high + above:
            remedy = f"Define `reward_range = (low, high)` on {type(task).__name__}"
            remedy = "Set reward_floor and reward_ceiling" if task.spec.ends_early else remedy
            raise SimulationError(
                f"the task gave rewards from {lowest:g} to {highest:g} in epoch "
                f"{metrics['epoch']}, outside its reward_range of {low:g} to {high:g}, to which "
                f"the agent's targets are clipped. {remedy}, with bounds that hold every reward"
            )


def _plain(value: np.generic) -> float:
    # Through text, a float32 0.96 stays 0.96.
    return float(str(value)) if isinstance(value, np.floating) else int(value.item())
