"""A view of runs in Weights & Biases. The run folders stay the record."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from acdc_jax.config.naming import group_name
from acdc_jax.host.console import say
from acdc_jax.runs.folder import RunFolder, step_metric

if TYPE_CHECKING:
    from acdc_jax.runs.run import Run

X_AXES = ("epoch", "env_steps", "seconds")
# Nobody may be there to log in, and the network may be gone: neither may hold a sweep for ever.
_PATIENCE_SECONDS = 60
_KILLED = 255  # The exit code by which wandb knows a run that was stopped.


class WandbRun:
    """A handle on one run in wandb. Its id is stored, so it continues wherever the folder goes."""

    def __init__(self, folder: RunFolder, project: str, mode: str, quiet: bool) -> None:
        # Logging in reads the process's settings, not the run's.
        os.environ.setdefault("WANDB_LOGIN_TIMEOUT", str(_PATIENCE_SECONDS))
        if mode == "offline":  # Or wandb's service would report to its makers, even so.
            os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        config = folder.read_config()
        options: dict[str, Any] = {} if mode == "on" else {"mode": mode}
        self._folder = folder
        is_offline = options.get("mode", wandb.setup().settings.mode) == "offline"
        self._run = wandb.init(
            project=project,
            id=config["run_id"],
            resume="allow",
            reinit="create_new",
            group=group_name(config),
            name=f"{group_name(config)}-seed{config['seed']}",
            config=config,
            dir=folder.path,
            settings=wandb.Settings(
                console="off",
                finish_timeout=_PATIENCE_SECONDS,
                finish_timeout_raises=True,
                silent=quiet or is_offline,
                x_disable_stats=quiet,
                x_disable_meta=quiet,
            ),
            **options,
        )
        if self._run.disabled:
            raise ConnectionError("wandb is disabled, or nobody logged in")
        for axis in (*X_AXES, "updates"):
            self._run.define_metric(axis)
        self._run.define_metric("*", step_metric=step_metric(config))
        self.is_offline = self._run.offline
        self._next_epoch = self._run.step

    def log(self, lines: Sequence[Mapping[str, Any]]) -> None:
        """Send the epochs that the server does not have yet, with their films and pictures."""
        for metrics in lines:
            if (epoch := int(metrics["epoch"])) >= self._next_epoch:
                self._run.log({**self._media(epoch), **metrics}, step=epoch, commit=True)

    def finish(self, failed: bool, is_finished: bool) -> None:
        """Close the run in wandb, marked as failed, as finished or else as killed."""
        self._run.finish(exit_code=1 if failed else 0 if is_finished else _KILLED)

    def _media(self, epoch: int) -> dict[str, Any]:
        import wandb

        kinds: dict = {"video": functools.partial(wandb.Video, format="mp4"), "replay": wandb.Image}
        files = self._folder.media(epoch).items()
        return {name: kinds[name](str(file)) for name, file in files if file.is_file()}


class WandbLogger:
    """A logger that talks to wandb from a thread, so that training never waits.

    After a failure it stays silent for the rest of that wave of runs.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._open: dict[Path, WandbRun] = {}
        self._has_failed = self._was_offline = False
        self._followed = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()
        if self._was_offline:
            say("wandb was offline. Its files are in each run's folder, under wandb/.")

    @contextlib.contextmanager
    def following(self, run: "Run") -> Iterator[None]:
        """Keep `run` open in wandb during the `with` block, and first send its earlier epochs."""
        if not self._followed and run.config["wandb"] != "off":
            self._thread.submit(self._start_afresh)
        self._followed += 1
        self._later(self._start, run, list(run.history))
        try:
            yield
        finally:
            self._followed -= 1
            self._later(self._finish, run)

    def log(self, run: "Run") -> None:
        """Send the run's newest epoch."""
        self._later(self._send, run, run.history[-1:])

    def _start_afresh(self) -> None:
        self._open, self._has_failed = {}, False

    def _start(self, run: "Run", history: list[dict[str, Any]]) -> None:
        has_fragment = any(run.folder.path.glob("wandb/offline-run-*"))
        project, mode = run.config["wandb_project"], run.config["wandb"]
        # Of runs that share a machine, the first reports on it.
        view = WandbRun(run.folder, project, mode, quiet=bool(self._open))
        self._open[run.folder.path] = view
        self._was_offline |= view.is_offline
        view.log([] if view.is_offline and has_fragment else history)

    def _send(self, run: "Run", lines: list[dict[str, Any]]) -> None:
        self._open[run.folder.path].log(lines)

    def _finish(self, run: "Run") -> None:
        self._open.pop(run.folder.path).finish(bool(run.failure), run.is_finished)

    def _later(self, action: Callable[..., None], run: "Run", *args: Any) -> None:
        def attempt() -> None:
            try:
                if not self._has_failed:
                    action(run, *args)
            except Exception as error:
                self._has_failed = True
                say(f"Warning: continuing without wandb; `acdc upload` can catch up later: {error}")

        if run.config["wandb"] != "off":
            self._thread.submit(attempt)
