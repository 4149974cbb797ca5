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
from acdc_jax import checkpoint
from acdc_jax.config import HOST_ONLY, Config
from acdc_jax.console import say
from acdc_jax.loop import Trainer
from acdc_jax.run_folder import POINT_LOGS, RunFolder

_PACKAGES = (
    "acdc-jax", "brax", "flax", "gymnasium-robotics", "jax", "mujoco-core",
    "mujoco-mjx", "numpy", "optax", "orbax-checkpoint",
)  # fmt: skip
_MOST_DROPPED_EPISODES = 0.05


def environment() -> dict[str, Any]:
    """The software and hardware in use."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # Run from a checkout.
            versions[package] = importlib.metadata.version(package)
    return {"device": jax.devices()[0].device_kind, "versions": versions}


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
    """Making one reads its folder and writes nothing. A folder of other settings is refused."""

    def __init__(self, config: Config) -> None:
        folder = self.folder = RunFolder(config.folder)
        self.config, self.saved_epochs = config, 0
        self.failure: str | None = None
        if folder.has_run:
            self.config = config.continuing(folder.read_config())
            settings = {k: v for k, v in self.config.items() if k not in HOST_ONLY}
            folder.require_settings(settings, config.defaults)
            self.saved_epochs = checkpoint.latest_epoch(folder.checkpoints)
            self.failure = folder.read_failure()
        else:
            folder.require_unused()
        self.history: list[dict[str, Any]] = []

    @functools.cached_property
    def trainer(self) -> Trainer:
        return self.config.trainer()

    @property
    def is_finished(self) -> bool:
        return self.saved_epochs >= self.config["epochs"]

    def fall_back_if_damaged(self) -> None:
        """Stand at the newest checkpoint that is sound."""
        if self.saved_epochs:
            with self.claimed():
                self.saved_epochs = checkpoint.newest_sound(self.folder.checkpoints)
                checkpoint.set_aside_after(self.folder.checkpoints, self.saved_epochs)

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        with self.folder.locked():
            if checkpoint.latest_epoch(self.folder.checkpoints) != self.saved_epochs:
                raise UsageError(f"another process has trained in {self.folder.path} meanwhile")
            yield

    @_writing
    def begin(self) -> None:
        """With the folder claimed: go back to the last checkpoint, and write config.json."""
        self.history = self.folder.history(self.saved_epochs)
        self._write_config()
        self.folder.write_metrics(self.history)
        self.folder.keep_points(self.saved_epochs)
        self.failure = None
        self.folder.write_failure(None)

    @_writing
    def log(self, results: Mapping[str, Any], seconds: float, epoch_seconds: float) -> None:
        """Record an epoch that ended `seconds` after the last. If it went wrong, the run fails."""
        measured = {name: _plain(value) for name, value in results.items() if not value.ndim}
        for name in results.keys() & POINT_LOGS:
            finite = results[name][np.isfinite(results[name]).all(axis=1)].astype(float)
            self.folder.append_points(name, len(self.history) + 1, finite.round(4).tolist())
        work_after = self.trainer.schedule.work_after
        timings = {
            "seconds": seconds + (self.history[-1]["seconds"] if self.history else 0),
            "epoch_seconds": epoch_seconds,
            "steps_per_second": work_after(1)["env_steps"] / epoch_seconds,
        }
        self.history.append({**work_after(len(self.history) + 1), **timings, **measured})
        self.folder.append_metrics(self.history[-1])
        try:
            self._require_health(self.history[-1])
        except SimulationError as error:
            self.failure = str(error)
            self.folder.write_failure(self.failure)

    @_writing
    def save(self, state: Any) -> None:
        policy = self.trainer.agent.policy(state.agent)
        checkpoint.save(self.folder.checkpoints, len(self.history), state, policy)
        self.saved_epochs = len(self.history)

    def restore(self, shapes: Any) -> Any:
        return checkpoint.restore(self.folder.checkpoints, self.saved_epochs, shapes)

    def _write_config(self) -> None:
        """A resumed run keeps its identity and the versions it began with."""
        settings = {key: value for key, value in self.config.items() if key != "out"}
        facts = {"given": self.config.given, "run_id": uuid.uuid4().hex[:16], **environment()}
        facts |= self.trainer.schedule.task.provenance()
        stored = self.folder.read_config() if self.folder.has_run else {}
        for key in ("model_hash", "device", "versions"):
            if key in stored and stored[key] != facts.get(key):
                began = f"{self.folder.path} began with {key} {stored[key]}"
                say(f"Warning: {began}, and now has {facts.get(key)}")
        self.folder.write_config(settings | facts | stored | settings)

    def _require_health(self, metrics: dict[str, float]) -> None:
        schedule = self.trainer.schedule
        schedule.task.raise_on_faults(metrics)
        before = self.history[-2]["episodes"] if len(self.history) > 1 else 0
        episodes = metrics["episodes"] - before + schedule.evaluated
        if not math.isfinite(metrics["critic_loss"] + metrics["actor_loss"]):
            raise SimulationError(
                f"the agent diverged in epoch {metrics['epoch']}: lower its step sizes"
            )
        for name in self.trainer.teacher.vital_metrics:
            if metrics["episodes"] > before and not math.isfinite(metrics[name]):
                raise SimulationError(
                    f"{name} diverged in epoch {metrics['epoch']}: lower its models' step size"
                )
        if metrics["dropped_episodes"] > _MOST_DROPPED_EPISODES * episodes:
            raise SimulationError(
                f"{metrics['dropped_episodes']:.0f} of {episodes} episodes were non-finite or "
                f"exploded in epoch {metrics['epoch']}"
            )


def _plain(value: np.generic) -> float:
    # Through text, a float32 0.96 stays 0.96.
    return float(str(value)) if isinstance(value, np.floating) else int(value.item())
