"""Named sets of settings. Each component's own defaults are the paper's, so `paper` adds little."""

from collections.abc import Callable
from typing import Any

from acdc_envs.task import Task

Values = dict[str, Any]


def paper(task: Task, agent: str) -> Values:
    values = {"epochs": 100, "pen_reward": "legacy"}
    return values | ({"normalizer_data": "new"} if agent == "sac" else {})


def fast(task: Task, agent: str) -> Values:
    values = {
        "epochs": 12,
        "batch_size": 512,
        "buffer_size": 1_000_000,
        "goal_difference": True,
        "target_period": 10,
        "action_penalty": 0.5,
        "encoder_input": "displacement",
        "diversity_scaling": "rank",
        "set_sample": 128,
        "warmup_episodes": 100,
    }
    return values


def smoke(task: Task, agent: str) -> Values:
    return {
        "epochs": 2,
        "num_envs": 4,
        "episodes_per_epoch": 8,
        "updates_per_episode": 2.5,
        "eval_episodes": 4,
        "batch_size": 64,
        "buffer_size": 64 * task.spec.horizon,
        "hidden_size": 32,
        "target_period": 5,
        "random_episodes": 4,
        "warmup_episodes": 8,
        "set_sample": 8,
        "start_pool": 32,
        "dher_cell": 0.2,
        "faher_goals": 4,
        "faher_clusters": 2,
    }


PRESETS: dict[str, Callable[[Task, str], Values]] = {"fast": fast, "paper": paper, "smoke": smoke}
