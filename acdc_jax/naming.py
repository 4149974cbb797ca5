"""Which runs are repeats of one experiment, and what they are called."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

ROLES = ("task", "agent", "replay", "teacher")
# Keys of config.json in which repeats of one experiment may differ.
_INCIDENTAL = (
    "backend_reason", "device", "epochs", "format_version", "given", "require_gpu",
    "run_id", "seed", "versions", "wandb", "wandb_project",
)  # fmt: skip
_SIMULATORS = ("acdc-jax", "gymnasium-robotics", "jax", "mujoco-core", "mujoco-mjx")


def recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings and physics in a config.json. Runs that share them differ by chance alone."""
    versions = config.get("versions", {})
    settings = {key: value for key, value in config.items() if key not in _INCIDENTAL}
    if settings.get("keep") in ("checkpoint", "policy"):  # Or else it is a plugin's own setting.
        del settings["keep"]
    return settings | {f"{name} version": versions.get(name) for name in _SIMULATORS}


def group_name(config: Mapping[str, Any]) -> str:
    """A name that the runs of one recipe share."""
    digest = hashlib.sha256(json.dumps(recipe(config), sort_keys=True).encode()).hexdigest()[:8]
    return f"{method_name(config)}-{digest}"


def method_name(config: Mapping[str, Any]) -> str:
    """The names that select a run's parts, as a file name."""
    names = [config.get(key, "default") for key in (*ROLES, "preset")]
    return re.sub(r"[^\w-]", "_", "-".join(n for n in names if n not in ("none", "default")))
