"""How a repeated search differs from the one in its folder, whose scores then do not apply."""

import contextlib
from collections.abc import Sequence
from typing import Any

from acdc_envs.errors import UsageError
from acdc_experiments.sweeps.trials import Trial
from acdc_jax.config.code import changed_parts
from acdc_jax.config.config import Config
from acdc_jax.config.naming import ROLES
from acdc_jax.runs import memory
from acdc_jax.runs.folder import RunFolder, unlike
from acdc_jax.runs.source import Source


def unlike_trial(trial: Trial, configs: Sequence[Config]) -> list[str]:
    """Return a phrase for each way in which the begun runs of `trial` are none of `configs`."""
    phrases: list[str] = []
    asked = [(config, _settings_of(config)) for config in configs]
    for path, epochs in trial.runs.items():
        with contextlib.suppress(UsageError):  # It has not begun, or it will fail alone.
            stored = RunFolder(path).read_config() | {"epochs": epochs}
            # It is matched with the nearest, since the study may list them in another order.
            each = [_unlike_run(stored, *one) for one in asked]
            phrases += sorted(each, key=len)[0] if each else []
    return list(dict.fromkeys(phrases))


def _unlike_run(stored: dict[str, Any], config: Config, settings: dict[str, Any]) -> list[str]:
    has_same_parts = not unlike(stored, {role: config[role] for role in ROLES})
    if not has_same_parts:
        return unlike(stored, settings)
    changed = not config["resume_changed_code"] and changed_parts(stored, config.code)
    edits = [f"the code of {changed} has changed"] if changed else []
    return edits + unlike(config.defaults | stored, settings)


def _settings_of(config: Config) -> dict[str, Any]:
    free = set(config.host_only) - {"epochs"}
    settings = {key: value for key, value in config.items() if key not in free}
    if run := config["init_from"]:  # That run may have trained on, or been replaced.
        settings["started_from"] = Source.read(
            run, memory.state_shapes(config.trainer()).agent
        ).record
    return settings
