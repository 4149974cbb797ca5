"""The values that were tuned for the Hand's tasks. docs/presets.md gives the reasons."""

from typing import Any

from acdc_envs.plugins.locations import is_ours
from acdc_envs.robot_sizes import on_gpu
from acdc_envs.settings import PresetValues
from acdc_envs.task import Task

_FAST_REACH = {
    # The schedule
    "epochs": 20,
    "episodes_per_epoch": 400,
    "updates_per_episode": 4,
    "eval_episodes": 200,
    "batch_size": 256,
    # The agent
    "hidden_layers": 2,
    "discount": 0.8,
    "target_period": 10,
    "action_penalty": 0.02,
    "action_noise": 0.1,
    "random_action_rate": 0.1,
    # The replay strategy
    "lambda_max": 1,
}
# With the normalized critic, these take the place of the above.
_SHAPED_REACH = {
    # The schedule
    "epochs": 9,
    "episodes_per_epoch": 2000,
    "noise_hold": 4,
    "overlap": True,
    "one_thread": True,
    # The agent
    "hidden_size": 192,
    "actor_lr": 5e-4,
    "actor_averaging": 0.97,
    "critic_hints": True,
    "anneal_episodes": 16_000,
    "final_lr_share": 0.05,
    # At first it keeps the ring finger from a wrong extreme, and later it would keep it from the
    # right one.
    "action_penalty": 0.03,
    "final_penalty_share": 0.1,
    "action_noise": 0.2,
    "random_action_rate": 0.05,
    "final_noise_share": 0.2,
    # The replay strategy
    "relabel_rate": 0.5,
    "set_sample": 32,
    "encoder_period": 10,
    # The task
    "shaped_reward": True,
}
_FAST_WITH_AN_OBJECT = {
    # The schedule
    "episodes_per_epoch": 2000,
    "updates_per_episode": 4,
    "batch_size": 256,
    # The agent
    "actor": "normalized",
    "hidden_size": 192,
    "discount": 0.95,
    "goal_difference": False,
    "actor_averaging": 0.97,
    "action_penalty": 0.4,
    "action_noise": 0.25,
    "random_action_rate": 0.04,
    "final_noise_share": 0.4,
    # The replay strategy
    "relabel_rate": 0.6,
    "relabel_tries": 4,
    "set_sample": 32,
    "encoder_period": 10,
    # The task
    "pose_inputs": True,
    "waypoint_angle": 1.0,
    "drop_height": 0.1,
    "tolerance_share": 0.85,
}
_FAST_BY_OBJECT: dict[str, dict[str, Any]] = {
    "Egg": {"epochs": 12, "anneal_episodes": 22_000},
    "Block": {"epochs": 18, "anneal_episodes": 34_000},
    "Pen": {
        "epochs": 8,
        "anneal_episodes": 15_000,
        # It falls at a touch.
        "action_noise": 0.15,
        "random_action_rate": 0.01,
        "waypoint_angle": 0.7,
    },
}
# A user's subclass may have another object, observation or reward, so it gets none of the above.
_FAST_UNTUNED = {"epochs": 100, "episodes_per_epoch": 800, "updates_per_episode": 2}


def preset_values(task: Task, replays: bool) -> PresetValues:
    """Return what each preset sets on a Hand task. Only agents that replay were tuned."""
    # DHER's cell must be finer than the spread of the goals.
    smoke = {"dher_cell": 0.05, "start_pool": 32}
    fast = _fast(task, task.stock_id) if replays and task.has_goals and task.stock_id else {}
    return fast | {"paper": {"pen_reward": "legacy"}, "smoke": smoke}


def _fast(task: Task, stock_id: str) -> PresetValues:
    is_reach = stock_id.startswith("HandReach")
    if not is_ours(type(task).__module__):
        return {"fast": _FAST_REACH if is_reach else _FAST_UNTUNED}
    if is_reach:
        return {
            "fast": _FAST_REACH,
            "fast with ddpg": {"critic": "normalized"},
            "fast with normalized": _SHAPED_REACH,
            "fast_on_gpu with normalized": on_gpu(epochs=9, cycles=4),
        }
    own = next(values for name, values in _FAST_BY_OBJECT.items() if name in stock_id)
    return {
        "fast": _FAST_WITH_AN_OBJECT | own,
        "fast with ddpg": {"critic": "lookahead"},
        "fast_on_gpu": on_gpu(own["epochs"], cycles=4),
    }
