"""What training shows on the terminal."""

import statistics
from collections.abc import Mapping, Sequence

from rich import progress

from acdc_jax.host.console import Console
from acdc_jax.settings.config import Config
from acdc_jax.settings.methods import method_in_words


def describe_method(config: Config) -> str:
    """Return one line that names the task, physics, device, method and preset of `config`."""
    device = config.device.name
    return (
        f"{config['task']} on {config['backend']} physics ({device}): "
        f"{method_in_words(config.parts.names | config.parts.networks)}, preset {config['preset']}"
    )


def describe(config: Config) -> str:
    """Return the lines that open training: the method, seed, schedule, notes and run folder."""
    schedule = config.trainer().schedule
    notes = "".join(f"{note}\n" for note in [config.backend_reason, *schedule.task.notes()] if note)
    return (
        f"{describe_method(config)}, seed {config['seed']}\n"
        f"{config['epochs']} epochs of {schedule.describe()}\n"
        f"{notes}Run folder: {config.folder}"
    )


class ProgressBar(progress.Progress):
    """A live bar on a terminal. A line for each epoch is printed everywhere, for logs."""

    def __init__(self, done: int, epochs: int) -> None:
        console = Console()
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
        """Show `text` beside the bar, and print it as a line too."""
        self.update(self._bar, description=text)
        self.console.print(text)

    def epoch(self, runs: Sequence[Mapping[str, float]]) -> None:
        """Show an epoch of runs that train side by side: their median, and their total speed."""
        epoch, rates = runs[0]["epoch"], [metrics["success_rate"] for metrics in runs]
        minutes, seconds = divmod(round((self._epochs - epoch) * runs[0]["epoch_seconds"]), 60)
        spread = f" ({min(rates):.2f} to {max(rates):.2f})" if len(runs) > 1 else ""
        if "eval_return" in runs[0]:
            spread += f"  return {statistics.median(run['eval_return'] for run in runs):.2f}"
        self.update(self._bar, completed=epoch)
        self.phase(
            f"epoch {epoch}/{self._epochs}  success {statistics.median(rates):.2f}{spread}  "
            f"{len(runs) * runs[0]['steps_per_second']:,.0f} steps/s  {minutes}:{seconds:02} left"
        )
