"""The paper's own figures, for conditions that follow its protocol."""

import functools
import tomllib
from pathlib import Path
from typing import Any

from acdc_experiments.report.results import Condition
from acdc_jax.config.config import Config
from acdc_jax.config.declared import HOST_ONLY

_PUBLISHED = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
# These change neither the task nor the method.
_FREE = {*HOST_ONLY, "seed", "sizes", "backend", "contact_slots", "constraint_rows"} - {"epochs"}


def usual_threshold(task: str) -> float:
    """Return the success rate that is timed on `task` by default: the paper's, or else 0.9."""
    return _PUBLISHED["thresholds"].get(task, 0.9)


def published(condition: Condition, figure: str) -> dict[str, Any]:
    """Return the paper's first row that has `figure` for exactly the settings of `condition`.

    The row comes with its `source`. The result is empty if there is no such row.
    """
    settings = condition.settings
    if not condition.is_finished or settings.get("substitute_shape"):
        return {}
    for table in _PUBLISHED["tables"]:
        window = table.get("last_epochs", condition.last_epochs)
        if condition.task not in table["tasks"] or window != condition.last_epochs:
            continue
        column = table["tasks"].index(condition.task)
        for row in table["rows"]:
            if figure in row and _follows(settings, row["settings"]):
                figures = {key: values[column] for key, values in row.items() if key != "settings"}
                return figures | {"source": table["source"]}
    return {}


def _follows(settings: dict[str, Any], changes: dict[str, Any]) -> bool:
    if any(settings.get(key) != value for key, value in changes.items()):
        return False
    protocol = _protocol(settings["task"], **changes)
    settings = {"init_from": ""} | settings
    return all(settings.get(key) == protocol[key] for key in protocol.keys() - _FREE)


@functools.cache
def _protocol(task: str, **changes: Any) -> Config:
    return Config(task, preset="paper", backend="native", **changes)
