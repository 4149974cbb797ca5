"""Which runs are repeats of one experiment, and what they are called."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from acdc_envs.plugins.loading import without_fingerprint

ROLES = ("task", "agent", "replay", "teacher")
_NAMES = (*ROLES, "preset")
# Keys of config.json in which repeats of one experiment may differ. The sizes that `sizes` chose
# are among the other settings.
_INCIDENTAL = (
    "backend_reason", "code", "device", "env_processes", "epochs", "format_version", "given",
    "init_from", "keep", "require_gpu", "resume_changed_code", "run_id", "seed", "sizes",
    "started_from", "tensorboard", "versions", "video_every", "wandb", "wandb_project",
)  # fmt: skip
_SIMULATORS = ("acdc-jax", "gymnasium-robotics", "jax", "mujoco-core", "mujoco-mjx")


def request_of(values: Mapping[str, Any], given: Mapping[str, Any]) -> str:
    """Return a text that the commands for one experiment share, whatever the presets say.

    `values` are a run's settings, and `given` those that the user gave, without the host's own.
    The seed, the backend and the user's code do not count.
    """
    asked = {key: value for key, value in given.items() if key not in ("backend", "seed")}
    asked |= {key: values.get(key) for key in _NAMES}
    return json.dumps({k: without_fingerprint(v) for k, v in asked.items()}, sort_keys=True)


def folder_group(
    values: Mapping[str, Any], given: Mapping[str, Any], code: Mapping[str, str]
) -> str:
    """Return the name of a default folder but for its seed. `code` has the user's fingerprints."""
    said = (*_NAMES, "backend", "seed", "sizes")
    rest = {key: value for key, value in given.items() if key not in said}
    rest |= {"code": code} if code else {}
    name = method_name(values) + "-gpu" * (values["sizes"] == "gpu")
    return f"{name}-{digest(rest)}" if rest else name


def recipe(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings, code and physics in a config.json. Their runs differ by chance alone."""
    versions = config.get("versions", {})
    settings = {key: value for key, value in config.items() if key not in _INCIDENTAL}
    settings |= {f"{role} code": one for role, one in config.get("code", {}).items()}
    if source := config.get("started_from"):  # Each seed may start from a seed of its own.
        settings["init_from"] = f"{source['group']}, epoch {source['epoch']}"
    return settings | {f"{name} version": versions.get(name) for name in _SIMULATORS}


def group_name(config: Mapping[str, Any]) -> str:
    """Return a name that the runs of one `recipe` share, for grouping them in wandb."""
    return f"{method_name(config)}-{digest(recipe(config))}"


def digest(value: Any) -> str:
    """Return eight hexadecimal digits that stand for `value` in a name."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:8]


def method_name(config: Mapping[str, Any]) -> str:
    """Return the names that select a run's parts, joined into a file name."""
    names = [config[key] for key in _NAMES if config[key] not in ("none", "default")]
    return re.sub(r"[^\w-]", "_", "-".join(names))
