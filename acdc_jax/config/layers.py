"""What a run's settings are before the user gives any.

A value comes from the user's own class, else from the preset, else from its declaration.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax import presets
from acdc_jax.agents import Agent
from acdc_jax.config.declared import built_in_settings, declared_by_user, settings_of_run
from acdc_jax.config.methods import NETWORKS, PARTS
from acdc_jax.loop.schedules import Schedule
from acdc_jax.replay import Strategy

_ON_GPU = "fast_on_gpu"
_BUILT_IN: list[type] = [*registry.TASKS.values(), GymTask, *PARTS]
# The classes that a heading in a preset may name.
CLASSES = {base.__name__: base for cls in _BUILT_IN for base in cls.__mro__}
Layer = tuple[str, dict[str, Any]]  # A phrase that says where some values come from, and those.


class Start(NamedTuple):
    """Each setting's value before the user gives any, and the source of that value."""

    values: dict[str, Any]
    sources: dict[str, str]


@functools.cache  # A sweep asks thousands of times.
def starting_values(task: Task, parts: tuple, preset: str, sizes: str) -> Start:
    """Return the values for a run of `task` with the classes `parts`."""
    known = settings_of_run(type(task), *parts)
    values = {key: setting.default for key, setting in known.items()}
    sources = dict.fromkeys(known, "default")
    agent = next(part for part in parts if issubclass(part, Agent))
    # The agent has no say in the task, the loop or the replay, even if it ignores their settings.
    others = [type(task), *(part for part in parts if issubclass(part, Schedule | Strategy))]
    idle = agent.ignores.difference(*map(settings_of, others))
    tunable = known.keys() - declared_by_user(type(task), *parts)
    facts = facts_of(task, agent, sizes)

    def ours(name: str, keys: set[str]) -> Iterator[Layer]:
        for heading, table in presets.tables(name):
            if all(_holds(word, facts, (type(task), *parts)) for word in heading):
                source = f"{name}.toml [{'.'.join(heading)}]".removesuffix(" []")
                yield source, {key: table[key] for key in table.keys() & keys}

    layers = [*ours("common", tunable), *ours(preset, tunable - idle)]
    for source, table in [*layers, *_of_users(task, parts, preset, sizes)]:
        for name, value in table.items():
            if (key := choose(f"setting in {source}", name, built_in_settings() | known)) in known:
                values[key] = known[key].parse(value(task) if callable(value) else value)
                sources[key] = source
    return Start(values, sources)


def facts_of(task: Task, agent: type[Agent], sizes: str) -> set[str]:
    """Return the words that hold for such a run, among those in a preset's headings."""
    facts = {"goals", f"{task.spec.goal_type}_goals"} if task.has_goals else {"no_goals"}
    facts |= set() if task.has_known_units else {"unknown_units"}
    facts |= {"clones"} if getattr(agent, "clones", False) else set()
    return facts | {"off_policy" if agent.replays else "on_policy", sizes}


def _holds(word: str, facts: set[str], classes: tuple) -> bool:
    return word in facts or any(issubclass(cls, CLASSES.get(word, ())) for cls in classes)


def _of_users(task: Task, parts: tuple, preset: str, sizes: str) -> Iterator[Layer]:
    """No built-in class defines `defaults` or `preset_values`, so all of these are users'."""
    for part in parts:
        yield f"{part.__name__}.defaults", part.defaults(task)
    classes = dict.fromkeys(base for part in parts for base in reversed(part.__mro__))
    tuned = [
        (cls.__name__, cls.preset_values(task)) for cls in classes if "preset_values" in vars(cls)
    ]
    for owner, tables in tuned:
        for name in tables:
            choose(f"preset in {owner}.preset_values", name, (*presets.PRESETS, _ON_GPU))
        if tables.get(_ON_GPU, {}).keys() & NETWORKS:
            raise UsageError(f"{owner} must choose its networks under fast, not {_ON_GPU}")
    for name in [preset, _ON_GPU] if (preset, sizes) == ("fast", "gpu") else [preset]:
        yield from ((f"{owner}.preset_values", tables.get(name, {})) for owner, tables in tuned)
