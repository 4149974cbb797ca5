"""The values that were tuned for the Hand's tasks. docs/training.md gives the reasons."""

from typing import Any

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
_FAST_WITH_AN_OBJECT = {"epochs": 100, "episodes_per_epoch": 800, "updates_per_episode": 2}


def preset_values(task: Task, replays: bool) -> PresetValues:
    """Return what each preset sets on a Hand task. Only agents that replay were tuned."""
    fast: dict[str, Any] = {}
    if replays and task.has_goals and task.stock_id:
        fast = _FAST_REACH if task.stock_id.startswith("HandReach") else _FAST_WITH_AN_OBJECT
    # DHER's cell must be finer than the spread of the goals.
    smoke = {"dher_cell": 0.05, "start_pool": 32}
    return {"fast": fast, "paper": {"pen_reward": "legacy"}, "smoke": smoke}
