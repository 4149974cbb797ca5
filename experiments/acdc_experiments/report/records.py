"""Reading one run's files, and refusing those that a report could not use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acdc_envs.errors import UsageError
from acdc_jax.config.naming import ROLES, recipe
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.migrations import with_missing_defaults

SUCCESS, RETURN, STEPS = "success_rate", "eval_return", "env_steps"
# Metrics that are drawn if a run logs them, and their axes.
OPTIONAL_SERIES = {
    RETURN: "Return in evaluation",
    "gate_position_distance": "Median distance to the target gate's position",
    "gate_width_distance": "Median distance to the target gate's width",
}
SAMPLING_SERIES = ("effective_sample_share", "lambda", "positive_norm", "negative_norm")
# What valid JSON of the wrong form raises on its way into arrays.
_MALFORMED = (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError)


class Record(NamedTuple):
    """One run's settings, curves and failure, as read from its files."""

    path: Path
    config: dict[str, Any]
    epochs: int  # That it has logged.
    failure: str | None
    series: dict[str, np.ndarray]  # Each metric that the run logs, with NaN for no value.
    contexts: np.ndarray  # Each row is an epoch, then a context that a teacher chose in it.
    tests: np.ndarray  # Each row is a test context, then its return in the last epoch.

    @property
    def is_finished(self) -> bool:
        """Whether the run has logged all of its planned epochs without failing."""
        return self.epochs >= self.config["epochs"] and not self.failure

    @property
    def settings(self) -> dict[str, Any]:
        """The settings that another run must share to be pooled with this one."""
        return recipe(self.config) | {"epochs": self.config["epochs"]}


def read_record(run: RunFolder, planned_epochs: int | None, first_epochs: int | None) -> Record:
    """Return the record of `run`, or raise a `UsageError` that names its damaged file.

    `planned_epochs`, if given, replaces the number of epochs in the run's config. A run that is
    longer than `first_epochs` is read as if it had ended there.
    """
    with _blaming("config.json"):
        config = _config(run, planned_epochs)
    if first_epochs:
        config["epochs"] = min(config["epochs"], first_epochs)
    with _blaming("metrics.jsonl"):
        series = _series(run)
        epochs = len(series[SUCCESS])
    with _blaming("failure.txt"):
        # An epoch that fails is logged, so a failure beyond the last one asked for does not count.
        failure = run.read_failure() if epochs <= config["epochs"] else None
    with _blaming("contexts.jsonl"):
        lines = run.read_points("contexts")[:epochs]
        contexts = _rows([[line["epoch"], *one] for line in lines for one in line["contexts"]])
    with _blaming("test_returns.jsonl"):
        lines = run.read_points("test_returns")[: config["epochs"]]
        tests = _rows(lines[-1]["test_returns"] if lines else [])
    return Record(run.path, config, epochs, failure, series, contexts, tests)


@contextlib.contextmanager
def _blaming(file: str) -> Iterator[None]:
    try:
        yield
    except UsageError:
        raise
    except (OSError, *_MALFORMED) as error:
        raise UsageError(f"{file} is damaged: {error!r}") from error


def _config(run: RunFolder, planned_epochs: int | None) -> dict[str, Any]:
    config = run.read_config()
    config |= {key: str(config[key]) for key in ROLES}
    config |= {key: int(config[key]) for key in ("seed", "epochs")}
    config = with_missing_defaults(config)
    recipe(config)  # Malformed versions raise here, where the run can be named.
    config["device"] = str(config.get("device", "unknown"))
    config["epochs"] = planned_epochs or config["epochs"]
    if config["epochs"] < 1:
        raise UsageError("config.json asks for no epochs")
    return config


def _series(run: RunFolder) -> dict[str, np.ndarray]:
    lines = run.read_metrics()
    if [line["epoch"] for line in lines] != list(range(1, len(lines) + 1)):
        raise UsageError("metrics.jsonl should hold each epoch once, in order")
    optional = (*OPTIONAL_SERIES, *SAMPLING_SERIES, "seconds")
    keys = [SUCCESS, STEPS, *(key for key in optional if lines and key in lines[0])]
    found = {key: np.array([one[key] for one in lines], float).reshape(len(lines)) for key in keys}
    success, steps = found[SUCCESS], found[STEPS]
    is_counting = np.isfinite(steps).all() and np.all(np.diff(steps, prepend=0) >= 0)
    if not (np.all((success >= 0) & (success <= 1)) and is_counting):
        raise UsageError("metrics.jsonl holds an impossible success_rate or env_steps")
    for key in sorted({key for line in lines for key in line} - {*optional, *found}):
        with contextlib.suppress(*_MALFORMED):  # What is no number cannot be drawn, and may stay.
            found[key] = np.array([one.get(key) for one in lines], float).reshape(len(lines))
    return found


def _rows(rows: list) -> np.ndarray:
    table = np.array(rows, float)
    if rows and (table.ndim != 2 or table.shape[1] < 2):
        raise ValueError("expected rows of numbers")
    return table
