"""The lists of settings and of public names on the site, generated from the code."""

import inspect
import re
from typing import Any

import acdc_envs
import acdc_jax
from acdc_envs.registry import TASKS
from acdc_envs.settings import Setting, settings_of
from acdc_envs.tasks.gym.task import GymTask
from acdc_experiments.cli.settings_help import shown
from acdc_experiments.cli.settings_input import flag_of
from acdc_jax.config.declared import RunSettings
from acdc_jax.config.methods import PLUGGABLE
from acdc_jax.loop.schedules import EpisodeSchedule, GoalFreeSchedule, OnPolicySchedule

_SCHEDULES = {
    "replay with goals": EpisodeSchedule,
    "replay without goals": GoalFreeSchedule,
    "on-policy agents": OnPolicySchedule,
}
_SECTIONS: dict[str, dict[str, type]] = {
    "The run": {"run": RunSettings},
    "Tasks": {**TASKS, "gym:": GymTask},
    "Schedules": _SCHEDULES,
    "Agents": PLUGGABLE["agent"][1],
    "Actors": PLUGGABLE["actor"][1],
    "Critics": PLUGGABLE["critic"][1],
    "Replay strategies": PLUGGABLE["replay"][1],
    "Teachers": PLUGGABLE["teacher"][1],
}


def settings() -> str:
    """Return a section for each kind of part, whose tables hold every built-in setting."""
    return "".join(_section(title, classes) for title, classes in _SECTIONS.items())


def api() -> str:
    """Return a directive for each public name, from which Sphinx writes that name's entry."""
    lines = []
    for package in (acdc_jax, acdc_envs):
        lines += [f"\n### `{package.__name__}`"]
        for name in package.__all__:
            kind = "class" if inspect.isclass(public := getattr(package, name)) else "function"
            lines += [f"\n#### `{name}`\n", "```{eval-rst}"]
            lines += [f".. auto{kind}:: {package.__name__}.{name}", *_options(public), "```"]
    return "\n".join(lines)


def _options(public: Any) -> list[str]:
    if not inspect.isclass(public):
        return []
    # A part's constructor takes its settings, which have a page of their own.
    hidden = ["__new__", "__init__"] if hasattr(public, "__dataclass_fields__") else ["__new__"]
    return ["   :members:", "   :show-inheritance:", f"   :exclude-members: {', '.join(hidden)}"]


def _section(title: str, classes: dict[str, type]) -> str:
    """Settings are grouped by the parts that read them."""
    readers: dict[str, list[str]] = {}
    rows = {}
    for name, cls in classes.items():
        for one in settings_of(cls).values():
            if one.name not in getattr(cls, "ignores", ()):
                rows[repr(one)] = _row(one)
                readers.setdefault(repr(one), []).append(name)
    lines = [f"\n### {title}"] if rows else []
    for group in dict.fromkeys(map(tuple, readers.values())):
        if len(group) < len(classes):
            lines += ["\nFor " + ", ".join(f"`{name}`" for name in group) + ":"]
        elif len(classes) > 1:
            lines += ["\nFor all of them:"]
        lines += ["\n| Flag | Default | Meaning |", "|---|---|---|"]
        lines += [row for key, row in rows.items() if tuple(readers[key]) == group]
    return "\n".join(lines) + "\n"


def _row(one: Setting) -> str:
    allowed = [f"{relation.replace('_', ' ')} {bound:,}" for relation, bound in one.bounds.items()]
    allowed += ["one of " + ", ".join(f"`{choice}`" for choice in one.choices)] * bool(one.choices)
    meaning = re.sub(r"[|*<]", r"\\\g<0>", one.help)
    limits = f" (must be {' and '.join(allowed)})" if allowed else ""
    name = "TASK" if one.name == "task" else flag_of(one.name)
    return f"| `{name}` | `{shown(one.default)}` | {meaning}{limits} |"
