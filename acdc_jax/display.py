"""What training shows on the terminal. It all goes to standard error."""

from collections.abc import Mapping

import jax
from rich import progress
from rich.console import Console

from acdc_jax.config import Config


class _Console(Console):
    def __init__(self) -> None:
        super().__init__(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def on_broken_pipe(self) -> None:
        """Ctrl-C also ends a `tee` that reads us, and the run must live on to be saved."""
        self.quiet = True


def say(message: str) -> None:
    _Console().print(message)


def describe(config: Config) -> str:
    schedule, device = config.trainer().schedule, jax.devices()[0].device_kind
    notes = ""
    if substitute := schedule.task.provenance().get("substitute_shape"):
        notes += f"This backend uses {substitute}\n"
    if config.get("pen_reward") == "legacy":
        notes += "Training on the legacy pen reward; success is judged by the correct one\n"
    return (
        f"{config['task']} on {config['backend']} physics ({device}): {config['agent']} with "
        f"{config['replay']} replay, preset {config['preset']}, seed {config['seed']}\n"
        f"{config['epochs']} epochs of {schedule.cycles} cycles; each cycle {schedule.num_envs} "
        f"episodes and {schedule.updates_per_cycle} updates of batch {schedule.batch_size:,}; "
        f"buffer {schedule.buffer_size:,} transitions\n"
        f"{notes}Run folder: {config.folder}"
    )


class ProgressBar(progress.Progress):
    """A live bar on a terminal. A line for each epoch is printed everywhere, for logs."""

    def __init__(self, done: int, epochs: int) -> None:
        console = _Console()
        super().__init__(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=20),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}"),
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self._epochs = epochs
        self._bar = self.add_task("", total=epochs, completed=done)

    def phase(self, text: str) -> None:
        self.update(self._bar, description=text)
        self.console.print(text)

    def epoch(self, metrics: Mapping[str, float]) -> None:
        minutes, seconds = divmod(
            round((self._epochs - metrics["epoch"]) * metrics["epoch_seconds"]), 60
        )
        self.update(self._bar, completed=metrics["epoch"])
        self.phase(
            f"epoch {metrics['epoch']}/{self._epochs}  success {metrics['success_rate']:.2f}  "
            f"{metrics['steps_per_second']:,.0f} steps/s  {minutes}:{seconds:02} left"
        )
