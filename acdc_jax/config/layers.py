"""What a run's settings are before the user gives any: the defaults, and then the preset.

A preset is a stack of layers. Each part of the run has one, the task's family has the next, and
the sizes for a GPU may follow. The layers of users' own classes come last.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from acdc_envs import presets as families
from acdc_envs.errors import UsageError, choose
from acdc_envs.plugins.locations import is_ours
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_jax.agents import AGENTS, Agent
from acdc_jax.config.declared import PRESETS, built_in_settings, settings_of_run
from acdc_jax.config.methods import NETWORKS, PARTS
from acdc_jax.core.component import Component
from acdc_jax.loop.schedules import EpisodeSchedule
from acdc_jax.networks import CRITICS

_ON_GPU = "fast_on_gpu"


class Layer(NamedTuple):
    """Values for some settings, and a phrase that says where they come from."""

    source: str
    values: dict[str, Any]
    is_users: bool = False


class Start(NamedTuple):
    """Each setting's value before the user gives any, and the source of that value."""

    values: dict[str, Any]
    sources: dict[str, str]
    overruled: dict[str, Any]  # The preset's values for which a plugin has defaults of its own.

    def is_changed_by(self, key: str, value: Any) -> bool:
        """Say whether giving `value` sets a run apart, so that its folder needs another name."""
        return value != self.values[key] or value != self.overruled.get(key, value)


@functools.cache  # A sweep asks thousands of times.
def starting_values(
    task: Task, parts: tuple, preset: str, on_gpu: bool = False, buffer_size: int | None = None
) -> Start:
    """Return the values for a run of `task` with the classes `parts`, sized `on_gpu` or not.

    A `buffer_size` that the user gave must still hold one of a GPU's wide cycles.
    """
    known = settings_of_run(type(task), *parts)
    values = {key: setting.default for key, setting in known.items()}
    sources = dict.fromkeys(known, "default")
    for part in parts:
        values |= (defaults := part.defaults(task))
        sources |= dict.fromkeys(defaults, f"default of {part.__name__} on this task")

    idle = idle_settings(type(task), _agent_among(parts))
    own = frozenset().union(*(_own_defaults(cls, task) for cls in (type(task), *parts)))
    tables = [preset, _ON_GPU] if preset == "fast" and on_gpu else [preset]
    layers = [layer for table in tables for layer in _layers(task, parts, table)]
    for layer in sorted(layers, key=lambda layer: layer.is_users):
        for name, value in layer.values.items():
            key = choose("setting in a preset", name, built_in_settings() | known)
            if key in known and key not in idle and (layer.is_users or key not in own):
                values[key], sources[key] = known[key].parse(value), layer.source
    if _ON_GPU in tables and EpisodeSchedule in parts:
        episodes = max(2, (buffer_size or values["buffer_size"]) // task.spec.horizon)
        values["num_envs"] = min(values["num_envs"], 2 ** int(math.log2(episodes)))

    # A plugin's setting may share its name with one of a built-in part that this run lacks.
    others = [*_layers(task, (*PARTS,), preset)] if own else []
    ours = [layer.values for layer in others + layers if not layer.is_users]
    return Start(values, sources, {key: one[key] for one in ours for key in one.keys() & own})


def idle_settings(task: type[Task], agent: type[Agent]) -> frozenset[str]:
    """Return the settings that `agent` makes pointless on `task`. No preset changes them."""
    return agent.ignores | (frozenset() if agent.replays else task.replay_settings)


def _agent_among(parts: tuple) -> type[Agent]:
    return next(part for part in parts if issubclass(part, Agent))


def _layers(task: Task, parts: tuple, table: str) -> Iterator[Layer]:
    """The values of each class and of its bases, then those of the task's family."""
    title = "preset fast on a GPU" if table == _ON_GPU else f"preset {table}"
    classes = dict.fromkeys(base for part in parts for base in reversed(part.__mro__))
    declaring: list[Any] = [cls for cls in classes if "preset_values" in vars(cls)]

    def layer_of(cls: Any) -> Layer:
        tables = cls.preset_values(task)
        for name in tables:
            choose(f"preset in {cls.__name__}.preset_values", name, (*PRESETS, _ON_GPU))
        if tables.get(_ON_GPU, {}).keys() & NETWORKS:
            raise UsageError(f"{cls.__name__} must choose its networks under fast, not {_ON_GPU}")
        source = f"{title}, for {cls.__name__}"
        return Layer(source, tables.get(table, {}), not is_ours(cls.__module__))

    yield from map(layer_of, declaring)
    of_family = families.preset_values(task, _agent_among(parts).replays)
    yield Layer(f"{title}, for this {task.family} task", of_family.get(table, {}))
    for name in (name for name, cls in (AGENTS | CRITICS).items() if cls in parts):
        values = of_family.get(f"{table} with {name}", {})
        yield Layer(f"{title}, for {name} on this {task.family} task", values)


def _own_defaults(cls: type, task: Task) -> set[str]:
    """The settings whose defaults a user's class chose, by declaring them or in `defaults`."""
    ours: Any = next(base for base in cls.__mro__ if is_ours(base.__module__))
    inherited = settings_of(ours)
    own = {key for key, declared in settings_of(cls).items() if inherited.get(key) != declared}
    if issubclass(cls, Component):
        own |= {key for key, _ in cls.defaults(task).items() - ours.defaults(task).items()}
    return own
