"""What a run's settings are before the user gives any: the defaults, and then the preset."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from acdc_envs import registry
from acdc_envs.devices import Device
from acdc_envs.errors import choose
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_jax.component import Component
from acdc_jax.presets import PRESETS, gpu_sizes
from acdc_jax.run_settings import built_in_settings, settings_of_run

_PACKAGES = ("acdc_envs.", "acdc_jax.")


class Start(NamedTuple):
    values: dict[str, Any]
    overruled: dict[str, Any]  # The preset's values for which a plugin has defaults of its own.

    def is_changed_by(self, key: str, value: Any) -> bool:
        """Say whether giving `value` sets a run apart, so that its folder needs another name."""
        return value != self.values[key] or value != self.overruled.get(key, value)


def starting_values(given: Mapping[str, Any], parts: tuple[type, ...], device: Device) -> Start:
    """Return the values for the task, backend, agent and preset in `given`, sized for `device`."""
    own = settings_of(registry.task_class(given["task"])).keys() & given.keys()
    task = registry.make(given["task"], given["backend"], **{key: given[key] for key in own})
    name, agent = given["preset"], given["agent"]
    preset = PRESETS[name](task, agent)
    if device.platform == "gpu":
        preset = preset | gpu_sizes(name, task, agent, given.get("buffer_size"))
    return _layered(task, parts, (*preset.items(),))


@functools.cache  # A sweep asks thousands of times.
def _layered(task: Task, parts: tuple, preset: tuple) -> Start:
    known, built_in = settings_of_run(type(task), *parts), built_in_settings()
    values = {key: setting.default for key, setting in known.items()}
    for part in parts:
        values |= part.defaults(task)
    named = {choose("setting in a preset", key, built_in): value for key, value in preset}
    own = frozenset().union(*(_own_defaults(cls, task) for cls in (type(task), *parts)))
    values |= {key: known[key].parse(named[key]) for key in (named.keys() & known) - own}
    return Start(values, {key: named[key] for key in named.keys() & own})


def _own_defaults(cls: type, task: Task) -> set[str]:
    """The settings whose defaults a user's class chose, by declaring them or in `defaults`."""
    ours: Any = next(base for base in cls.__mro__ if base.__module__.startswith(_PACKAGES))
    inherited = settings_of(ours)
    own = {key for key, declared in settings_of(cls).items() if inherited.get(key) != declared}
    if issubclass(cls, Component):
        own |= {key for key, _ in cls.defaults(task).items() - ours.defaults(task).items()}
    return own
