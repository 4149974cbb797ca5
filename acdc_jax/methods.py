"""Which agent, replay strategy and teacher a run has, and which of them go together."""

from collections.abc import Mapping
from typing import Any

from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.plugins import is_plugin, load_class
from acdc_envs.task import Task
from acdc_jax.agents import AGENTS
from acdc_jax.loop import GoalFreeTrainer, OffPolicyTrainer, OnPolicyTrainer
from acdc_jax.loop.schedules import GoalFreeSchedule, OffPolicySchedule, OnPolicySchedule, Schedule
from acdc_jax.replay import STRATEGIES, Strategy
from acdc_jax.teachers import TEACHERS, Teacher

NO_REPLAY = "none"
# The roles that a user's own class may take.
PLUGGABLE: dict[str, tuple[Any, dict]] = {
    "replay": (Strategy, STRATEGIES),
    "teacher": (Teacher, TEACHERS),
}
TRAINERS: dict[type[Schedule], Any] = {
    GoalFreeSchedule: GoalFreeTrainer,
    OnPolicySchedule: OnPolicyTrainer,
    OffPolicySchedule: OffPolicyTrainer,
}
PARTS: list[type] = [
    *TRAINERS,
    *AGENTS.values(),
    *STRATEGIES.values(),
    *TEACHERS.values(),
]


def part_class(role: str, name: str) -> Any:
    base, known = PLUGGABLE[role]
    return load_class(name, base) if is_plugin(name) else known[name]


def method_names(task: Task, given: Mapping[str, str]) -> dict[str, str]:
    """What is not given suits the task. What is given and does not is refused."""
    usual = "ddpg" if task.has_goals else "sac" if task.spec.action_limit == 1 else "ppo"
    agent = choose("agent", given.get("agent", usual), AGENTS)
    teacher = _registered("teacher", given.get("teacher", "default"))
    if part_class("teacher", teacher).needs_context_space and task.context_space is None:
        raise UsageError(
            f"the teacher {teacher} picks points in a box of contexts, and this task has no such "
            "box (the Hand's turns and poses fill none). Use the default teacher, or give your "
            "task a context_space"
        )
    return {"agent": agent, "replay": _replay(task, agent, given.get("replay")), "teacher": teacher}


def method_classes(task: Task, names: Mapping[str, str]) -> dict[str, Any]:
    """By their roles in a trainer."""
    classes = {"agent": AGENTS[names["agent"]], "teacher": part_class("teacher", names["teacher"])}
    if names["replay"] == NO_REPLAY:
        return {"schedule": OnPolicySchedule} | classes
    if not task.has_goals:
        return {"schedule": GoalFreeSchedule} | classes
    replay = part_class("replay", names["replay"])
    return {"schedule": OffPolicySchedule, "replay": replay} | classes


def method_in_words(names: Mapping[str, Any]) -> str:
    replay = "no" if names["replay"] == NO_REPLAY else names["replay"]
    return f"{names['agent']}, {replay} replay and the {names['teacher']} teacher"


def _replay(task: Task, agent: str, given: str | None) -> str:
    if AGENTS[agent].replays and not task.has_goals:
        if (name := _registered("replay", "uniform" if given is None else given)) != "uniform":
            raise UsageError(
                f"replay {name} relabels or ranks episodes by their goals, and this task has none: "
                "leave it out, for uniform replay"
            )
        return name
    if AGENTS[agent].replays:
        usual = "her" if task.feature_size < 2 else "acdc"  # Diversity needs two dimensions.
        return _registered("replay", usual if given is None else given)
    if given and fold(given) != NO_REPLAY:
        raise UsageError(f"{agent} learns from its newest steps alone: leave out replay {given}")
    return NO_REPLAY


def _registered(role: str, name: str) -> str:
    return name if is_plugin(name) else choose(role, name, PLUGGABLE[role][1])
