"""The host side of a run: resume, compile, and then log and checkpoint between epochs."""

import contextlib
import importlib.metadata
import math
import platform
import signal
import threading
import time
import uuid
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import SimulationError
from acdc_jax import checkpoint, loop
from acdc_jax.compile_cache import use_compile_cache
from acdc_jax.config import HOST_ONLY, Config
from acdc_jax.display import ProgressBar, describe, say
from acdc_jax.run_folder import RunFolder
from acdc_jax.wandb_logger import WandbLogger

_PACKAGES = (
    "acdc-jax", "brax", "flax", "gymnasium-robotics", "jax", "mujoco-core",
    "mujoco-mjx", "numpy", "optax", "orbax-checkpoint",
)  # fmt: skip
# Training runs this many times as long as a save took before the next, so saving costs under 5%.
_WORK_PER_SAVE = 20
_MOST_DROPPED_EPISODES = 0.05


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after it was saved."""

    def __init__(self, signal_number: int, folder: Path) -> None:
        super().__init__(f"Stopped and saved in {folder}. Repeat the command to resume.")
        self.signal_number = signal_number


def train(config: Config | Mapping[str, Any]) -> Path:
    """Train, or resume, the run that `config` describes, and return its folder."""
    config = config if isinstance(config, Config) else Config(**config)
    for _ in train_epochs(config):
        pass
    return config.folder


def train_epochs(config: Config) -> Generator[dict[str, float], None, None]:
    """The same, giving each epoch's metrics once they are logged."""
    started = time.monotonic()
    folder = RunFolder(config.folder)
    config = config.continuing(folder.read_config()) if folder.has_run else config
    folder.require_room_for({key: config[key] for key in config if key not in HOST_ONLY})
    with folder.locked():
        history = folder.history(checkpoint.latest_epoch(folder.checkpoints))
        if len(history) >= config["epochs"]:
            say(f"{folder.path} has finished {len(history)} epochs. A larger --epochs extends it.")
        else:
            yield from _train_after(history, config, folder, started)


def environment() -> dict[str, Any]:
    """The software and hardware in use."""
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):  # Run from a checkout.
            versions[package] = importlib.metadata.version(package)
    return {"device": jax.devices()[0].device_kind, "versions": versions}


def _train_after(
    history: list[dict[str, Any]], config: Config, folder: RunFolder, started: float
) -> Iterator[dict[str, float]]:
    use_compile_cache()
    trainer, done = config.trainer(), len(history)
    record = _write_record(config, folder)
    say(describe(config))
    with contextlib.ExitStack() as cleanup:
        bar = cleanup.enter_context(ProgressBar(done, config["epochs"]))
        bar.phase(f"compiling, to resume after epoch {done}" if done else "compiling")
        runs = loop.stack([trainer])
        state = _restore(trainer, folder, done) if done else loop.init_runs(runs)
        run_epoch = loop.train_epoch.lower(runs, state, done).compile()
        bar.phase(f"compiled in {time.monotonic() - started:.0f} s")

        folder.write_metrics(history)
        started -= history[-1]["seconds"] if history else 0
        views = [folder.append_metrics, bar.epoch]
        if config["wandb"] != "off":
            wandb = WandbLogger(config, record)
            cleanup.callback(wandb.close)
            views.append(wandb.log)

        signals = cleanup.enter_context(_deferred_signals())
        next_save = 0.0
        for epoch in range(done + 1, config["epochs"] + 1):
            epoch_started = time.monotonic()
            state, results = run_epoch(runs, state, epoch - 1)
            metrics = _metrics(trainer, epoch, results, started, epoch_started)
            for view in views:
                view(metrics)
            _require_health(trainer, metrics)
            stop = bool(signals) and epoch < config["epochs"]
            if stop or epoch == config["epochs"] or time.monotonic() >= next_save:
                saving = time.monotonic()
                _save(trainer, folder, epoch, state)
                next_save = time.monotonic() + _WORK_PER_SAVE * (time.monotonic() - saving)
            if stop:
                raise Interrupted(signals[0], folder.path)
            yield metrics


def _write_record(config: Config, folder: RunFolder) -> dict[str, Any]:
    """Write config.json. A resumed run keeps its identity and the versions it began with."""
    settings = {key: value for key, value in config.items() if key != "out"}
    facts = {"given": config.given, "run_id": uuid.uuid4().hex[:16], **environment()}
    facts |= config.make_task().provenance()
    stored = folder.read_config() if folder.has_run else {}
    for key in ("model_hash", "device", "versions"):
        if key in stored and stored[key] != facts.get(key):
            say(f"Warning: this run began with {key} {stored[key]}, and now has {facts.get(key)}")
    record = settings | facts | stored | settings
    folder.write_config(record)
    return record


def _metrics(
    trainer: loop.Trainer,
    epoch: int,
    results: Mapping[str, jax.Array],
    started: float,
    epoch_started: float,
) -> dict[str, float]:
    # Through text, a float32 0.96 stays 0.96.
    measured = {name: float(str(np.asarray(values)[0])) for name, values in results.items()}
    now = time.monotonic()
    timings = {
        "seconds": now - started,
        "epoch_seconds": now - epoch_started,
        "steps_per_second": trainer.schedule.work_after(1)["env_steps"] / (now - epoch_started),
    }
    return {**trainer.schedule.work_after(epoch), **timings, **measured}


def _require_health(trainer: loop.Trainer, metrics: dict[str, float]) -> None:
    schedule = trainer.schedule
    schedule.task.raise_on_faults(metrics)
    episodes = (schedule.cycles + schedule.eval_rounds) * schedule.num_envs
    if not math.isfinite(metrics["critic_loss"] + metrics["actor_loss"]):
        raise SimulationError(
            f"the agent diverged in epoch {metrics['epoch']}: lower its step sizes"
        )
    if metrics["dropped_episodes"] > _MOST_DROPPED_EPISODES * episodes:
        raise SimulationError(
            f"{metrics['dropped_episodes']:.0f} of {episodes} episodes were non-finite or exploded "
            f"in epoch {metrics['epoch']}"
        )


def _save(trainer: loop.Trainer, folder: RunFolder, epoch: int, states: loop.RunState) -> None:
    state = jax.tree.map(lambda leaf: np.asarray(leaf)[0], states)
    checkpoint.save(folder.checkpoints, epoch, state, trainer.agent.policy(state.agent))


def _restore(trainer: loop.Trainer, folder: RunFolder, epoch: int) -> loop.RunState:
    state = checkpoint.restore(folder.checkpoints, epoch, jax.eval_shape(trainer.init))
    return jax.tree.map(lambda leaf: jnp.array(leaf[None]), state)


@contextlib.contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM instead of dying. A second one ends the process at once."""
    received: list[int] = []

    def defer(number: int, _: Any) -> None:
        received.append(number)
        signal.signal(number, signal.SIG_DFL)
        say("Stopping after this epoch, to save it. A second signal stops at once.")

    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    previous = {number: signal.signal(number, defer) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
