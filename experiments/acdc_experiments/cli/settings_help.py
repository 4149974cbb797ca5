"""Showing settings to a user: in `acdc train --help`, and in a dry run."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any

from acdc_envs import registry
from acdc_envs.settings import Need, Setting, idle_without, settings_of
from acdc_experiments.cli.settings_input import flag_of
from acdc_jax.config.config import Config
from acdc_jax.config.declared import RunSettings
from acdc_jax.config.methods import PLUGGABLE, SCHEDULES

_TITLES = {
    "task": "Task",
    "schedule": "Schedule",
    "agent": "Agent",
    "actor": "Actor",
    "critic": "Critic",
    "replay": "Replay",
    "teacher": "Teacher",
}
_COLUMN = 34


def help_for(config: Config) -> str:
    """Return the settings that can affect `config`, grouped by part, with the values they have."""
    missing = [Need.GPU] * (config.device.platform == "cpu")
    missing += [Need.MJX_OR_WARP] * (config["backend"] == "native")
    return _as_text(_groups_of(config, idle_without(missing, config.parts.settings)), config)


def help_for_all() -> str:
    """Return every built-in setting, grouped by the kind of part, with its own default."""
    classes = {"task": [*registry.TASKS.values()], "schedule": [*SCHEDULES]}
    classes |= {role: [*known.values()] for role, (_, known) in PLUGGABLE.items()}
    groups = _grouped({"Run": [RunSettings]} | {_TITLES[role]: classes[role] for role in _TITLES})
    return _as_text(groups, {one.name: one.default for group in groups.values() for one in group})


def sources_as_text(config: Config, sources: Mapping[str, str]) -> str:
    """Return a line for each setting that can affect `config`, with its value and its source."""
    lines = []
    for title, settings in _groups_of(config).items():
        lines += [f"\n{title}"]
        lines += [
            _line(f"{one.name} = {shown(config[one.name])}", sources[one.name]) for one in settings
        ]
    return "\n".join(lines)


def shown(value: Any) -> str:
    """Return a setting's value as a user would type it."""
    return str(value).lower() if isinstance(value, bool) else str(value) or '""'


def _groups_of(config: Config, hidden: Iterable[str] = ()) -> dict[str, list[Setting]]:
    parts, names = config.parts, config.parts.names
    titled = {
        _TITLES[role] + (f": {names[role]}" if role in names else ""): [parts.classes[role]]
        for role in _TITLES
        if role in parts.classes
    }
    return _grouped({"Run": [RunSettings]} | titled, parts.usable.keys() - hidden)


def _grouped(
    classes: Mapping[str, Iterable[type]], usable: set[str] | None = None
) -> dict[str, list[Setting]]:
    groups, seen = collections.defaultdict(list), set()
    for title, members in classes.items():
        for one in (one for cls in members for one in settings_of(cls).values()):
            if one.name not in seen and (usable is None or one.name in usable):
                groups[title].append(one)
                seen.add(one.name)
    return groups


def _as_text(groups: Mapping[str, list[Setting]], values: Mapping[str, Any]) -> str:
    lines = [""]
    for title, settings in groups.items():
        lines += [title]
        for one in (one for one in settings if one.name != "task"):
            choices = f" ({'|'.join(one.choices)})" if one.choices else ""
            lines += [_line(f"{flag_of(one.name)} {shown(values[one.name])}", one.help + choices)]
    return "\n".join(lines)


def _line(left: str, right: str) -> str:
    return f"  {left:<{_COLUMN}} {right}"
