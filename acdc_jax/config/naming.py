"""Which runs are repeats of one experiment, and what they are called."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

ROLES = ("task", "agent", "replay", "teacher")
# It follows the method in the name of a run that has a GPU's sizes.
GPU_MARK = "-gpu"
# Keys of config.json in which repeats of one experiment may differ.
_INCIDENTAL = (
    "backend_reason", "device", "env_processes", "epochs", "format_version", "given",
    "require_gpu", "run_id", "seed", "started_from", "versions", "wandb", "wandb_project",
)  # fmt: skip
# The sizes that `sizes` chose are among the other settings.
_INCIDENTAL_UNLESS_A_PLUGIN_S = {
    "keep": ("checkpoint", "policy"),
    "sizes": ("auto", "cpu", "gpu"),
    "init_from": ("",),
}
_SIMULATORS = ("acdc-jax", "gymnasium-robotics", "jax", "mujoco-core", "mujoco-mjx")


def recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings and physics in a config.json. Runs sharing them differ by chance."""
    versions = config.get("versions", {})
    settings = {key: value for key, value in config.items() if key not in _INCIDENTAL}
    for key, ours in _INCIDENTAL_UNLESS_A_PLUGIN_S.items():
        if settings.get(key) in ours:
            del settings[key]
    if source := config.get("started_from"):  # Each seed may start from a seed of its own.
        settings["init_from"] = f"{source['group']}, epoch {source['epoch']}"
    return settings | {f"{name} version": versions.get(name) for name in _SIMULATORS}


def group_name(config: Mapping[str, Any]) -> str:
    """Return a name that the runs of one `recipe` share, for grouping them in wandb."""
    return f"{method_name(config)}-{digest(recipe(config))}"


def digest(settings: Mapping[str, Any]) -> str:
    """Return eight hexadecimal digits that stand for `settings` in a name."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:8]


def method_name(config: Mapping[str, Any]) -> str:
    """Return the names that select a run's parts, joined into a file name."""
    names = [config.get(key, "default") for key in (*ROLES, "preset")]
    return re.sub(r"[^\w-]", "_", "-".join(n for n in names if n not in ("none", "default")))
