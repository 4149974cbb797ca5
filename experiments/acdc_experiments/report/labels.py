"""Short names that tell a report's conditions apart."""

import collections
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

from acdc_experiments.report.results import Condition
from acdc_jax.settings.naming import ROLES

Key = TypeVar("Key", bound=Hashable)
Item = TypeVar("Item")
_UNSAID = ("uniform", "none", "default")
# Whether or not they were given, a reader must know if these differ.
_ALWAYS_SHOWN = ("preset", "backend", "epochs")


def grouped(items: Sequence[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Return `items` in lists by their value of `key`, keeping their order."""
    groups = collections.defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def label_all(conditions: list[Condition]) -> None:
    """Label and sort `conditions` in place, by method and by the settings that differ in a task."""
    tasks = grouped(conditions, lambda condition: condition.task).values()
    given = {key for one in conditions for key in one.records[0].config["given"]}
    chosen = [*_ALWAYS_SHOWN, *sorted(given - {*ROLES, *_ALWAYS_SHOWN})]
    shown = [key for key in chosen if any(_varies(key, task) for task in tasks)]
    # Anything else is named only if it alone parts two conditions, as a model's hash may.
    for key in sorted({key for one in conditions for key in one.settings} - {*shown}):
        alike = grouped(conditions, lambda one: repr((one.task, _label(one, shown)))).values()
        if len(alike) == len(conditions):
            break
        if any(len({repr(one.settings.get(key, ...)) for one in group}) > 1 for group in alike):
            shown.append(key)
    for condition in conditions:
        condition.label = _label(condition, shown)
    conditions.sort(key=lambda one: [_order(one.settings.get(k)) for k in (*ROLES, *shown)])


def _varies(key: str, conditions: list[Condition]) -> bool:
    return len({repr(one.settings[key]) for one in conditions if key in one.settings}) > 1


def _label(condition: Condition, shown: list[str]) -> str:
    settings = condition.settings
    names = [settings[role] for role in ROLES[1:] if settings[role] not in _UNSAID]
    method = "+".join(name if ":" in name else name.upper().replace("CP_", "CP-") for name in names)
    return ", ".join([method, *(f"{key}={settings[key]}" for key in shown if key in settings)])


def _order(value: Any) -> tuple[float, str]:
    return (value, "") if isinstance(value, int | float) else (0, str(value))
