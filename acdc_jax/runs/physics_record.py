"""The numbers of a run's physics model, by which a change is told from rounding.

The model's hash cannot do that. It also differs with the processor, MuJoCo's version or a colour.
"""

import functools
import re
from collections.abc import Mapping

import numpy as np

from acdc_envs.robot import MujocoTask
from acdc_envs.task import Task

Record = Mapping[str, list[float]]
# What only names or draws the model, and the search structures that follow from its meshes.
_NOT_PHYSICS = re.compile(
    r"_|name|cam_|light_|mat_|tex_|skin_|bvh_|oct_|mesh_(?!vert$)"
    r"|.*(rgba|matid|_group|castshadow|texcoord|pathadr|bvh|tendon_width)"
)
_MOST_NUMBERS = 2048


@functools.cache  # The runs of a sweep share their task.
def record_of(task: Task) -> Record:
    """Return the numbers that decide the physics of `task`, by name, if it runs on MuJoCo."""
    if not isinstance(task, MujocoTask):
        return {}
    model, options = task.model, task.model.opt
    fields = {name: getattr(model, name) for name in dir(model) if not _NOT_PHYSICS.match(name)}
    fields = {name: one for name, one in fields.items() if isinstance(one, np.ndarray)}
    fields |= {name: getattr(options, name) for name in dir(options) if name[0] != "_"}
    # `disableactuator` switches actuators off by their group.
    fields |= {"substeps": task.substeps, "actuator_group": model.actuator_group}
    return {name: _numbers(field) for name, field in fields.items()}


def changes(stored: Record, current: Record) -> list[str]:
    """Return the names whose numbers differ beyond rounding, among those that both records have."""
    return [name for name in current if name in stored and not _close(stored[name], current[name])]


def _close(one: list[float], other: list[float]) -> bool:
    return one == other or (len(one) == len(other) and np.allclose(one, other, 1e-5, 1e-7))


def _numbers(field: np.ndarray) -> list[float]:
    """A mesh or a height field is summed in blocks, which keeps the record small."""
    flat = np.nan_to_num(np.ravel(field).astype(float))
    if flat.size > _MOST_NUMBERS:
        flat = np.add.reduceat(np.abs(flat), np.arange(_MOST_NUMBERS) * flat.size // _MOST_NUMBERS)
    return flat.tolist()
