"""The values that were tuned for the Fetch tasks. docs/presets.md gives the reasons."""

from typing import Any

from acdc_envs.plugins.locations import is_ours
from acdc_envs.robot_sizes import on_gpu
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

# With the lookahead critic, these take the place of the above.
_LOOKING_AHEAD = {
    # The schedule
    "num_envs": 40,
    "episodes_per_epoch": 400,
    "updates_per_episode": 4,
    "batch_size": 128,
    "noise_hold": 4,
    "overlap": True,
    "one_thread": True,
    # The agent
    "critic_hints": True,
    "hidden_size": 96,
    "model_size": 64,
    "discount": 0.96,
    "target_rate": 0.25,
    "target_period": 2,
    "actor_averaging": 0.97,
    "action_penalty": 0.3,
    "final_lr_share": 0.1,
    # The replay strategy
    "return_steps": 1,
    "encoder_period": 10,
    # The task
    "tolerance_share": 0.6,
}
_SLIDE = _LOOKING_AHEAD | {
    "epochs": 12,
    "episodes_per_epoch": 2000,
    "anneal_episodes": 22_000,
    "eval_episodes": 200,
    "batch_size": 256,
    "hidden_size": 128,
    "model_size": 128,
    "actor_lr": 2e-3,
    "critic_lr": 2e-3,
    "action_penalty": 0.1,
    "random_action_rate": 0.15,
    "final_noise_share": 0.2,
    "mirror": True,
    "relabel_tries": 8,
    "set_sample": 32,
    "tolerance_share": 0.7,
}
_PUSH = _LOOKING_AHEAD | {"epochs": 12, "anneal_episodes": 4000}
_PICK_AND_PLACE = _LOOKING_AHEAD | {"epochs": 20, "anneal_episodes": 7200}
_CHOICE = {"critic": "lookahead"}
_LEARNERS: dict[str | None, PresetValues] = {
    "FetchReach-v4": {"fast_on_gpu": {"episodes_per_epoch": 2048}},
    "FetchPush-v4": {
        "fast with ddpg": _CHOICE,
        "fast with lookahead": _PUSH,
        "fast_on_gpu with lookahead": on_gpu(epochs=3, cycles=2),
    },
    "FetchPickAndPlace-v4": {
        "fast with ddpg": _CHOICE,
        "fast with lookahead": _PICK_AND_PLACE,
        "fast_on_gpu with lookahead": on_gpu(epochs=4, cycles=2),
    },
    "FetchSlide-v4": {
        "fast with ddpg": _CHOICE,
        "fast with lookahead": _SLIDE,
        "fast_on_gpu with lookahead": on_gpu(epochs=12, cycles=4),
    },
}


def preset_values(task: Task, replays: bool) -> PresetValues:
    """Return what each preset sets on a Fetch task. Only agents that replay were tuned."""
    fast = _FAST.get(task.stock_id, {}) if replays and task.has_goals else {}
    of_learners = _LEARNERS.get(task.stock_id, {})
    # A user's subclass may have broken the symmetry, or have another observation.
    if not is_ours(type(task).__module__):
        fast = {key: fast[key] for key in fast if key not in ("relative_inputs", "mirror")}
        of_learners = {}
    # What the baselines' authors chose for these tasks holds in every preset.
    published = {"dtgsh_cap": 1e-3, "dtgsh_width": 0.5}
    published |= {"ebp_clip": 0.5} if task.stock_id == "FetchPickAndPlace-v4" else {}
    return {"fast": published | fast, "paper": published, "smoke": published} | of_learners
