"""The values that were tuned for the Fetch tasks. docs/training.md gives the reasons."""

from typing import Any

from acdc_envs.locations import is_ours
from acdc_envs.settings import PresetValues
from acdc_envs.task import Task

_FAST_WITH_A_CUBE = {
    # The schedule
    "num_envs": 40,
    "episodes_per_epoch": 800,
    "updates_per_episode": 3,
    "batch_size": 256,
    "noise_hold": 4,
    # The agent
    "discount": 0.95,
    "hidden_size": 128,
    "actor_lr": 2e-3,
    "critic_lr": 3e-3,
    "action_penalty": 0.2,
    "random_action_rate": 0.4,
    "relative_inputs": True,
    "mirror": True,
    # The replay strategy
    "return_steps": 3,
    "relabel_tries": 8,
    "set_sample": 32,
}
_FAST: dict[str | None, dict[str, Any]] = {
    "FetchReach-v4": {"epochs": 3, "episodes_per_epoch": 500},
    "FetchPush-v4": _FAST_WITH_A_CUBE | {"epochs": 12},
    "FetchPickAndPlace-v4": _FAST_WITH_A_CUBE | {"epochs": 16},
    "FetchSlide-v4": {"epochs": 50},
}


def preset_values(task: Task, replays: bool) -> PresetValues:
    """Return what each preset sets on a Fetch task. Only agents that replay were tuned."""
    fast = _FAST.get(task.stock_id, {}) if replays and task.has_goals else {}
    if not is_ours(type(task).__module__):  # A user's subclass may have broken the symmetry.
        fast = {key: fast[key] for key in fast if key not in ("relative_inputs", "mirror")}
    # What the baselines' authors chose for these tasks holds in every preset.
    published = {"dtgsh_cap": 1e-3, "dtgsh_width": 0.5}
    published |= {"ebp_clip": 0.5} if task.stock_id == "FetchPickAndPlace-v4" else {}
    return {"fast": published | fast, "paper": published, "smoke": published}
