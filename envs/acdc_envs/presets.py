"""The values that were tuned for each family of tasks. Each family keeps its own."""

from collections.abc import Callable

from acdc_envs.settings import PresetValues
from acdc_envs.task import Task
from acdc_envs.tasks.fetch import presets as fetch
from acdc_envs.tasks.gym import presets as gym
from acdc_envs.tasks.hand import presets as hand
from acdc_envs.tasks.walker import presets as walker

_BY_FAMILY: dict[str, Callable[[Task, bool], PresetValues]] = {
    "fetch": fetch.preset_values,
    "gym": gym.preset_values,
    "hand": hand.preset_values,
    "walker": walker.preset_values,
}


def preset_values(task: Task, replays: bool) -> PresetValues:
    """Return what each preset sets on `task`, for an agent that `replays` or one that does not.

    A key such as `fast with ddpg` holds further values for that built-in agent or critic alone.
    `fast_on_gpu` holds the sizes for a GPU, which never change the learner.
    """
    return _BY_FAMILY[task.family](task, replays) if task.family in _BY_FAMILY else {}
