"""Which agent, replay strategy and teacher a run has, and which of them go together."""

from collections.abc import Mapping
from typing import Any

from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.plugins import is_plugin, load_class
from acdc_envs.task import Task
from acdc_jax.agents import AGENTS
from acdc_jax.loop.schedules import OffPolicySchedule, OnPolicySchedule, Schedule
from acdc_jax.replay import STRATEGIES, Strategy
from acdc_jax.teachers import TEACHERS, Teacher

NO_REPLAY = "none"
# The roles that a user's own class may take.
PLUGGABLE: dict[str, tuple[Any, dict]] = {
    "replay": (Strategy, STRATEGIES),
    "teacher": (Teacher, TEACHERS),
}
PARTS: list[type] = [
    OffPolicySchedule,
    OnPolicySchedule,
    *AGENTS.values(),
    *STRATEGIES.values(),
    *TEACHERS.values(),
]


def part_class(role: str, name: str) -> Any:
    base, known = PLUGGABLE[role]
    return load_class(name, base) if is_plugin(name) else known[name]


def schedule_for(replay: str) -> type[Schedule]:
    return OnPolicySchedule if replay == NO_REPLAY else OffPolicySchedule


def method_names(task: Task, given: Mapping[str, str]) -> dict[str, str]:
    """What is not given suits the task. What is given and does not is refused."""
    agent = choose("agent", given.get("agent", "ddpg" if task.has_goals else "ppo"), AGENTS)
    teacher = _registered("teacher", given.get("teacher", "default"))
    if AGENTS[agent].replays and not task.has_goals:
        raise UsageError(
            f"{agent} replays whole episodes towards goals, and this task has none: use ppo"
        )
    if part_class("teacher", teacher).needs_context_space and task.context_space is None:
        raise UsageError(
            f"the teacher {teacher} picks points in a box of contexts, and this task has no such "
            "box: the Hand's goals are turns and poses of fingers. Use the default teacher"
        )
    return {"agent": agent, "replay": _replay(task, agent, given.get("replay")), "teacher": teacher}


def method_classes(names: Mapping[str, str]) -> dict[str, Any]:
    """By their roles in a trainer."""
    roles = [role for role in PLUGGABLE if names[role] != NO_REPLAY]
    classes = {"schedule": schedule_for(names["replay"]), "agent": AGENTS[names["agent"]]}
    return classes | {role: part_class(role, names[role]) for role in roles}


def method_in_words(names: Mapping[str, Any]) -> str:
    replay = "no" if names["replay"] == NO_REPLAY else names["replay"]
    return f"{names['agent']}, {replay} replay and the {names['teacher']} teacher"


def _replay(task: Task, agent: str, given: str | None) -> str:
    if AGENTS[agent].replays:
        usual = "her" if task.feature_size < 2 else "acdc"  # Diversity needs two dimensions.
        return _registered("replay", usual if given is None else given)
    if given and fold(given) != NO_REPLAY:
        raise UsageError(f"{agent} learns from its newest steps alone: leave out replay {given}")
    return NO_REPLAY


def _registered(role: str, name: str) -> str:
    return name if is_plugin(name) else choose(role, name, PLUGGABLE[role][1])
