"""Short names that tell a report's conditions apart."""

from collections.abc import Mapping, Sequence
from typing import Any

from acdc_envs.errors import choose
from acdc_envs.plugins.loading import GYM
from acdc_envs.registry import TASKS
from acdc_experiments.report.results import Condition, by_task
from acdc_experiments.rows import grouped
from acdc_jax.config.naming import ROLES

_UNSAID = ("uniform", "none", "default")
# Whether or not they were given, a reader must know if these differ.
_ALWAYS_SHOWN = ("preset", "backend", "epochs", "task code")
_TITLES = {
    "point_mass": "Point Mass",
    "walker_trivial": "Walker, mostly trivial",
    "walker_infeasible": "Walker, mostly infeasible",
}


def label_all(conditions: list[Condition], renames: Mapping[str, str]) -> None:
    """Name and sort `conditions` in place, so that no two of a task have the same label.

    One that its study did not label is named by its method and by the settings that differ in a
    task. `renames` then replaces labels.
    """
    unnamed = [one for one in conditions if not one.label]
    for condition in unnamed:
        condition.label = _method(condition.settings)
    shown = _set_apart(unnamed, _ALWAYS_SHOWN)
    _part_namesakes(conditions)
    known = dict.fromkeys(condition.label for condition in conditions)
    renames = {choose("method to rename", old, known): new for old, new in renames.items()}
    for condition in conditions:
        condition.label = renames.get(condition.label, condition.label)
    _part_namesakes(conditions)
    keys = (*ROLES, *shown)
    conditions.sort(key=lambda one: [one.task, one.place, *(_order(one, key) for key in keys)])


def task_title(task: str) -> str:
    """Return the name by which papers know `task`, such as FetchPush or EggFull."""
    if task in TASKS and (stock_id := TASKS[task].stock_id):
        return stock_id.rpartition("-")[0].removeprefix("HandManipulate")
    return _TITLES.get(task, task.removeprefix(GYM))


def seeded(label: str, seeds: int | str, failed: int) -> str:
    """Return a method's `label` for a figure, with its drawn `seeds` and its `failed` ones."""
    return f"{label} (n={seeds}, +{failed} failed)" if failed else f"{label} (n={seeds})"


def physics_notes(conditions: list[Condition]) -> list[str]:
    """Return a sentence for each task whose `conditions` ran on different physics models."""
    notes = []
    for task, rivals in by_task(conditions).items():
        models = grouped(rivals, lambda one: str(one.settings.get("model_hash", "unrecorded")))
        if len(models) > 1:
            users = (f"{key} for {'; '.join(c.label for c in own)}" for key, own in models.items())
            notes.append(
                f"The runs of {task_title(task)} differ in their physics. "
                f"Their model_hash is {', and '.join(users)}."
            )
    return notes


def _part_namesakes(conditions: list[Condition]) -> None:
    for namesakes in grouped(conditions, lambda one: one.label).values():
        _set_apart(namesakes, (*ROLES[1:], *_ALWAYS_SHOWN))


def _set_apart(conditions: list[Condition], first: Sequence[str]) -> list[str]:
    """Add to each label the settings that differ within a task, and return their names."""
    tasks = by_task(conditions).values()
    given = {key for one in conditions for key in one.records[0].config["given"]}
    chosen = [*first, *sorted(given - {*ROLES, *first})]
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
    return shown


def _varies(key: str, conditions: list[Condition]) -> bool:
    return len({repr(one.settings[key]) for one in conditions if key in one.settings}) > 1


def _method(settings: Mapping[str, Any]) -> str:
    names = [settings[role] for role in ROLES[1:] if settings[role] not in _UNSAID]
    return "+".join(name if ":" in name else name.upper().replace("CP_", "CP-") for name in names)


def _label(condition: Condition, shown: list[str]) -> str:
    own = condition.settings
    return ", ".join([condition.label, *(f"{key}={own[key]}" for key in shown if key in own)])


def _order(condition: Condition, key: str) -> tuple[float, str]:
    value = condition.settings.get(key)
    return (value, "") if isinstance(value, int | float) else (0, str(value))
