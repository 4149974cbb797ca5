"""Named sets of settings. Each component's own defaults are the paper's, so `paper` adds little."""

import math
from collections.abc import Callable
from typing import Any

from acdc_envs.physics import BACKENDS
from acdc_envs.registry import TASKS
from acdc_envs.task import Task
from acdc_jax.agents import AGENTS

Values = dict[str, Any]

# docs/training.md gives the reasons, and says which of these were tuned.
_FAST = {
    "epochs": 18,
    "episodes_per_epoch": 1600,
    "updates_per_episode": 1,
    "batch_size": 384,
    "buffer_size": 2_000_000,
    "goal_difference": True,
    "target_rate": 0.05,
    "target_period": 5,
    "actor_averaging": 0.995,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "action_penalty": 0.5,
    "alpha_initial": 0.05,
    "alpha_lr": 1e-3,
    "entropy_per_action": 0,
    "random_episodes": 100,
    "encoder_input": "displacement",
    "diversity_scaling": "rank",
    "lambda_max": 0.3,
    "set_sample": 64,
    "warmup_episodes": 100,
    "rescored_per_cycle": 1000,
}
_FAST_WITH_A_CUBE = {
    "num_envs": 40,
    "episodes_per_epoch": 800,
    "updates_per_episode": 3,
    "batch_size": 256,
    "discount": 0.95,
    "return_steps": 3,
    "relabel_tries": 8,
    "relative_inputs": True,
    "mirror": True,
    "hidden_size": 128,
    "actor_lr": 2e-3,
    "critic_lr": 3e-3,
    "action_penalty": 0.2,
    "noise_hold": 4,
    "random_action_rate": 0.4,
    "set_sample": 32,
}
# By the start of the task's Gymnasium id.
_FAST_BY_TASK: dict[str, Values] = {
    "FetchReach": {"epochs": 3, "episodes_per_epoch": 500},
    "FetchPush": _FAST_WITH_A_CUBE | {"epochs": 12},
    "FetchPickAndPlace": _FAST_WITH_A_CUBE | {"epochs": 16},
    "FetchSlide": {"epochs": 50},
    "HandReach": {
        "epochs": 20,
        "episodes_per_epoch": 400,
        "updates_per_episode": 4,
        "eval_episodes": 200,
        "batch_size": 256,
        "hidden_layers": 2,
        "discount": 0.8,
        "target_period": 10,
        "action_penalty": 0.02,
        "action_noise": 0.1,
        "random_action_rate": 0.1,
        "lambda_max": 1,
    },
    "HandManipulate": {"epochs": 100, "episodes_per_epoch": 800, "updates_per_episode": 2},
}
_FAST_ON_A_GPU: Values = {
    "num_envs": 2048,
    "episodes_per_epoch": 8192,
    "updates_per_episode": 0.5,
    "eval_episodes": 2048,
    "batch_size": 1024,
    "buffer_size": 5_000_000,
    "set_sample": 256,
    "rescored_per_cycle": 50_000,
    "network_precision": "tensorfloat32",
}
_FAST_FOR_PPO = {"epochs": 200, "num_envs": 16, "batch_size": 256, "teacher_period": 32}
_FAST_WITHOUT_GOALS = {
    "epochs": 10,
    "num_envs": 32,
    "steps_per_cycle": 512,
    "cycles_per_epoch": 200,
    "updates_per_step": 0.125,
    "batch_size": 256,
    "buffer_size": 1_000_000,
    "return_steps": 3,
    "normalize_inputs": True,
    "hidden_size": 128,
    "hidden_layers": 2,
    "discount": 0.99,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "target_rate": 0.05,
    "target_period": 5,
    "actor_averaging": 0.995,
    "alpha_initial": 0.05,
    "entropy_per_action": -0.5,
}
_FAST_WITHOUT_GOALS_ON_A_GPU = {
    "epochs": 40,
    "num_envs": 1024,
    "steps_per_cycle": 16_384,
    "cycles_per_epoch": 32,
    "updates_per_step": 0.0625,
    "batch_size": 1024,
    "buffer_size": 2_000_000,
    "hidden_size": 256,
    "network_precision": "tensorfloat32",
}
# TeachMyAgent's student, but for the departures in docs/walker.md.
_PAPER_WITHOUT_GOALS = {
    "epochs": 40,
    "hidden_size": 400,
    "last_hidden_size": 300,
    "hidden_layers": 2,
    "discount": 0.99,
    "actor_lr": 1e-3,
    "critic_lr": 1e-3,
    "target_rate": 0.005,
    "target_period": 1,
    "alpha_initial": 0.005,
    "alpha_lr": 0,
}
_PAPER_BY_AGENT: dict[str, Values] = {
    "sac": {"normalizer_data": "new"},
    "ppo": {
        "epochs": 200,
        "one_thread": True,
        "bootstrap_time_limits": False,
        "pen_reward": "correct",
    },
}
# docs/walker.md says which are published, and which are ours.
_TEACHERS_ON_THE_WALKER = {
    "wait_for_gate": False,
    "alp_uniform_share": 0.05,
    "gan_contexts": 100,
    "gan_noise": 0.01,
    "transition_weight": 450,  # Point Mass's, in proportion to the threshold.
    "sprl_target_std": 1,
}
_PPO_BY_FAMILY: dict[str, Values] = {"walker": {"cycles_per_epoch": 25, "discount": 0.99}}
_PAPER_BY_FAMILY: dict[str, Values] = {
    "walker": _TEACHERS_ON_THE_WALKER
    | {"particles": 500, "episodes_per_update": 50, "alp_period": 150}
}
_FAST_BY_FAMILY: dict[str, Values] = {
    "walker": _TEACHERS_ON_THE_WALKER
    | {"particles": 100, "episodes_per_update": 20, "largest_penalty": 3}
}
# CURROT's ε, as a share of the diagonal of the box of contexts.
_TRANSPORT_SHARE_BY_FAMILY = {"walker": 0.05}
_SMOKE_TEACHERS = {
    "particles": 6,
    "episodes_per_update": 3,
    "wait_for_gate": False,
    "ensemble_size": 3,
    "alp_period": 6,
    "gan_contexts": 3,
    "gan_iterations": 5,
    "plr_levels": 4,
    "vds_period": 32,
    "vds_batches": 2,
    "vds_candidates": 16,
    "acl_cells": 27,
}


def paper(task: Task, agent: str) -> Values:
    values = {"epochs": 100, "pen_reward": "legacy"} | _PAPER_BY_AGENT.get(agent, {})
    if not AGENTS[agent].replays:
        values |= _PPO_BY_FAMILY.get(task.family, {})
    elif not task.has_goals:
        values |= _PAPER_WITHOUT_GOALS
    return values | _PAPER_BY_FAMILY.get(task.family, {}) | _transport(task)


def fast(task: Task, agent: str) -> Values:
    values: Values
    if not AGENTS[agent].replays:
        values = _FAST_FOR_PPO | _PPO_BY_FAMILY.get(task.family, {})
    elif task.has_goals:
        values = _fast_with_goals(task)
    else:
        values = _FAST_WITHOUT_GOALS
    return values | _FAST_BY_FAMILY.get(task.family, {}) | _transport(task)


def smoke(task: Task, agent: str) -> Values:
    return _SMOKE_TEACHERS | {
        "steps_per_cycle": 128 * min(math.ceil(task.spec.horizon / 16), 16),
        "cycles_per_epoch": 1,
        "updates_per_step": 1 / 64,
        "random_steps": 1,
        "passes": 2,
        "epochs": 2,
        "quick_compile": True,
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
        # Coarse enough for 16 episodes to match, and finer than the spread of their goals.
        "dher_cell": {"hand": 0.05}.get(task.family, 0.2),
        "faher_goals": 4,
        "faher_clusters": 2,
    }


def gpu_sizes(preset: str, task: Task, agent: str, buffer_size: int | None = None) -> Values:
    """Return what a preset changes on a GPU. A user's `buffer_size` must still hold a cycle."""
    if preset != "fast" or not AGENTS[agent].replays:
        return {}
    if not task.has_goals:
        return _FAST_WITHOUT_GOALS_ON_A_GPU
    if not BACKENDS[task.backend].on_device:
        return {}
    episodes = max(2, (buffer_size or _FAST_ON_A_GPU["buffer_size"]) // task.spec.horizon)
    widest = 2 ** int(math.log2(episodes))
    return _FAST_ON_A_GPU | {"num_envs": min(_FAST_ON_A_GPU["num_envs"], widest)}


def _fast_with_goals(task: Task) -> Values:
    values = dict(_FAST)
    for start, changes in _FAST_BY_TASK.items():
        values |= changes if (task.stock_id or "").startswith(start) else {}
    if type(task) not in TASKS.values():  # A user's subclass may have broken the symmetry.
        values |= {"relative_inputs": False, "mirror": False}
    return values


def _transport(task: Task) -> Values:
    if not (share := _TRANSPORT_SHARE_BY_FAMILY.get(task.family)) or not task.context_space:
        return {}
    return {"transport_epsilon": round(share * math.hypot(*task.context_space.extent), 6)}


PRESETS: dict[str, Callable[[Task, str], Values]] = {"fast": fast, "paper": paper, "smoke": smoke}
