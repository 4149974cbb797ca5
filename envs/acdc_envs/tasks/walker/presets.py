"""The walker's values for each preset. docs/walker.md says which are published."""

import math
from typing import Any

from acdc_envs.settings import PresetValues
from acdc_envs.task import Task

_TEACHERS = {
    "wait_for_gate": False,
    "alp_uniform_share": 0.05,
    "gan_contexts": 100,
    "gan_noise": 0.01,
    "transition_weight": 450,  # Point Mass's, in proportion to the threshold.
    "sprl_target_std": 1,
}
_ON_POLICY = {"cycles_per_epoch": 25, "discount": 0.99}
# CURROT's ε, as a share of the diagonal of the box of contexts.
_TRANSPORT_SHARE = 0.05


def preset_values(task: Task, replays: bool) -> PresetValues:
    """Return what each preset sets on a walker's task, mostly for its teachers."""
    shared: dict[str, Any] = _TEACHERS | ({} if replays else _ON_POLICY)
    if space := task.context_space:
        shared["transport_epsilon"] = round(_TRANSPORT_SHARE * math.hypot(*space.extent), 6)
    return {
        "paper": shared | {"particles": 500, "episodes_per_update": 50, "alp_period": 150},
        "fast": shared | {"particles": 100, "episodes_per_update": 20, "largest_penalty": 3},
    }
