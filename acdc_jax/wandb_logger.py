"""A view of one run in Weights & Biases. The run folder stays the record."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from acdc_jax.config import Config
from acdc_jax.display import say


class WandbLogger:
    """Logs through a handle of its own. If wandb fails, it says so once and training goes on."""

    def __init__(self, config: Config, record: Mapping[str, Any]) -> None:
        self._run: Any = None
        with self._forgiving():
            import wandb

            self._run = wandb.init(
                project=config["wandb_project"],
                id=record["run_id"],
                resume="allow",
                reinit="create_new",
                group=config.group,
                name=f"{config.group}-seed{config['seed']}",
                config=dict(record),
                dir=config.folder,
                mode=None if config["wandb"] == "on" else config["wandb"],
                settings=wandb.Settings(console="off"),
            )
            self._run.define_metric("*", step_metric="env_steps")

    def log(self, metrics: Mapping[str, float]) -> None:
        if self._run:
            with self._forgiving():
                self._run.log(dict(metrics), step=int(metrics["epoch"]), commit=True)

    def close(self) -> None:
        if self._run:
            with self._forgiving():
                self._run.finish()

    @contextlib.contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            say(f"Warning: continuing without wandb (`--wandb offline` needs no account): {error}")
