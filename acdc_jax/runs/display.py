"""What training shows on the terminal."""

import statistics
import sys
from collections.abc import Mapping, Sequence

from rich import progress

from acdc_envs.plugins.loading import GYM
from acdc_envs.sensing import unwrapped
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.config.config import Config
from acdc_jax.config.methods import method_in_words
from acdc_jax.features.hints import has_effector
from acdc_jax.host.console import Console
from acdc_jax.runs.folder import score_of


def epochs_in_words(count: int) -> str:
    """Return `count` with its noun, as in "1 epoch" and "2 epochs"."""
    return f"{count} epoch" if count == 1 else f"{count} epochs"


def work_in_words(metrics: Mapping[str, float]) -> str:
    """Return the steps in an epoch's `metrics`, or its updates if the run has only been offline."""
    steps = metrics["env_steps"]
    return f"{steps:,} steps" if steps else f"{metrics['updates']:,} updates"


def describe_method(config: Config) -> str:
    """Return one line that names a run's task, physics, device, method, preset and sizes."""
    device, preset = config.device.name, config["preset"]
    if preset == "fast" or "sizes" in config.given:  # The others have one set of sizes.
        preset += f", {config['sizes']} sizes"
    is_gym = str(config["task"]).startswith(GYM)
    return (
        f"{config['task']} on {'its own' if is_gym else config['backend']} physics ({device}): "
        f"{method_in_words(config.parts.names)}, preset {preset}"
    )


def describe(config: Config) -> str:
    """Return the lines that open training: the method, seed, schedule, notes and run folder."""
    schedule = config.trainer().schedule
    notes = [config.backend_reason, *schedule.task.notes(), _about_the_effector(config)]
    if offline := min(getattr(schedule, "offline_epochs", 0), config["epochs"]):
        notes += [f"Offline for {epochs_in_words(offline)}, whose cycles collect no episodes."]
    lines = "".join(f"{note}\n" for note in notes if note)
    return (
        f"{describe_method(config)}, seed {config['seed']}\n"
        f"{epochs_in_words(config['epochs'])} of {schedule.describe()}\n"
        f"{lines}Run folder: {config.folder}"
    )


def _about_the_effector(config: Config) -> str:
    """The default learner makes much of it, so a user's task hears if it is missing or guessed."""
    task, is_gym = unwrapped(config.make_task()), isinstance(config.make_task(), GymTask)
    if not config.get("distance_hints") or task.stock_id or "effector" in config.given:
        return ""
    if not has_effector(task):
        remedy = "give --effector START:STOP, its entries" if is_gym else "define effector(obs)"
        return f"If an effector moves an object here, {remedy}, and the agent will learn sooner."
    found = f"The observation's entries {task.effector} move like an effector, and are taken for it"
    return f"{found}. If they are not, give --effector START:STOP or none." if is_gym else ""


class ProgressBar(progress.Progress):
    """A line for each epoch, which suits logs and notebooks, and on a terminal a live bar too."""

    def __init__(self, done: int, epochs: int) -> None:
        super().__init__(
            progress.SpinnerColumn(),
            progress.BarColumn(bar_width=20),
            progress.TimeElapsedColumn(),
            console=Console(),
            transient=True,
            disable=not sys.stderr.isatty(),
        )
        self._epochs = epochs
        self._bar = self.add_task("", total=epochs, completed=done)

    def line(self, text: str) -> None:
        """Print `text` above the bar."""
        self.console.print(text)

    def epoch(self, histories: Sequence[Sequence[Mapping[str, float]]]) -> None:
        """Show the last epoch of runs that train side by side: their median and total speed."""
        runs = [history[-1] for history in histories]
        epoch, rates = runs[0]["epoch"], [metrics["success_rate"] for metrics in runs]
        minutes, seconds = divmod(round((self._epochs - epoch) * runs[0]["epoch_seconds"]), 60)
        scores = f"success {statistics.median(rates):.2f}"
        scores += f" ({min(rates):.2f} to {max(rates):.2f})" if len(runs) > 1 else ""
        if "eval_return" in runs[0]:
            scores += f"  return {statistics.median(run['eval_return'] for run in runs):.2f}"
        best = max(score_of(line) for history in histories for line in history)
        speed = len(runs) * runs[0]["steps_per_second"]
        self.update(self._bar, completed=epoch)
        self.line(
            f"epoch {epoch}/{self._epochs}  {work_in_words(runs[0])}  {scores}  "
            f"best {best:.2f}  {f'{speed:,.0f} steps/s' if speed else 'offline'}  "
            f"{minutes}:{seconds:02} left"
        )
