"""The values that the presets give to each schedule. docs/presets.md gives the reasons."""

from acdc_envs.settings import PresetValues
from acdc_envs.task import Task

EVERY_LOOP: PresetValues = {
    "smoke": {
        "epochs": 2,
        "quick_compile": True,
        "num_envs": 4,
        "eval_episodes": 4,
        "batch_size": 64,
    }
}
WHOLE_EPISODES: PresetValues = {
    "fast": {
        "epochs": 18,
        "episodes_per_epoch": 1600,
        "updates_per_episode": 1,
        "batch_size": 384,
        "buffer_size": 2_000_000,
    },
    "fast_on_gpu": {
        "num_envs": 2048,
        "episodes_per_epoch": 8192,
        "updates_per_episode": 0.5,
        "eval_episodes": 2048,
        "batch_size": 1024,
        "buffer_size": 5_000_000,
    },
    "smoke": {"episodes_per_epoch": 8, "updates_per_episode": 2.5},
}
ON_POLICY: PresetValues = {
    "fast": {"epochs": 200, "num_envs": 16, "batch_size": 256, "teacher_period": 32},
    "paper": {"epochs": 200, "one_thread": True},
    "smoke": {"passes": 2},
}
WITHOUT_GOALS: PresetValues = {
    "fast": {
        "epochs": 10,
        "num_envs": 32,
        "steps_per_cycle": 512,
        "cycles_per_epoch": 200,
        "updates_per_step": 0.125,
        "batch_size": 256,
        "buffer_size": 1_000_000,
        "return_steps": 3,
        "normalize_inputs": True,
    },
    "fast_on_gpu": {
        "epochs": 40,
        "num_envs": 1024,
        "steps_per_cycle": 16_384,
        "cycles_per_epoch": 32,
        "updates_per_step": 0.0625,
        "batch_size": 1024,
        "buffer_size": 2_000_000,
    },
    "paper": {"epochs": 40},
    "smoke": {"updates_per_step": 1 / 64, "random_steps": 1},
}


def with_smoke_buffer(values: PresetValues, task: Task) -> PresetValues:
    """Return `values`, with a buffer of 64 of the task's episodes under `smoke`."""
    return values | {"smoke": values["smoke"] | {"buffer_size": 64 * task.spec.horizon}}
