"""Which agent, networks, replay strategy and teacher a run has, and which of them go together."""

from collections.abc import Mapping
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.plugins.loading import give, is_plugin, load_class, location_of
from acdc_envs.task import Task
from acdc_envs.tasks.gym import task as gym
from acdc_jax.agents import AGENTS
from acdc_jax.agents.base import OnPolicyAgent
from acdc_jax.agents.off_policy import OffPolicyAgent
from acdc_jax.loop.schedules import EpisodeSchedule, GoalFreeSchedule, OnPolicySchedule
from acdc_jax.networks import ACTORS, CRITICS, Actor, Critic
from acdc_jax.replay import STRATEGIES, Strategy
from acdc_jax.replay.base import feature_size
from acdc_jax.teachers import TEACHERS, Teacher

NO_REPLAY = "none"
# The roles that a user's own class may take, each with its base and the built-in classes.
PLUGGABLE: dict[str, tuple[Any, dict]] = {
    "agent": ((OffPolicyAgent, OnPolicyAgent), AGENTS),
    "actor": (Actor, ACTORS),
    "critic": (Critic, CRITICS),
    "replay": (Strategy, STRATEGIES),
    "teacher": (Teacher, TEACHERS),
}
# These roles are settings of an agent that replays, which holds each as `<role>_network`.
NETWORKS = ("actor", "critic")
SCHEDULES: tuple[type, ...] = (GoalFreeSchedule, OnPolicySchedule, EpisodeSchedule)
PARTS: list[type] = [
    *SCHEDULES,
    *(cls for _, known in PLUGGABLE.values() for cls in known.values()),
]


def name_of(role: str, given: Any) -> Any:
    """Return the name of a class, or of an environment's factory, that is `given` for `role`.

    Anything else is returned as it is.
    """
    if not callable(given) or role not in ("task", *PLUGGABLE):
        return given
    if role == "task" and not (isinstance(given, type) and issubclass(given, Task)):
        return gym.name_of(given)
    if not isinstance(given, type):
        raise UsageError(f"{role} must be a name or a class, not {given!r}")
    known = registry.TASKS if role == "task" else PLUGGABLE[role][1]
    ours = next((name for name, cls in known.items() if cls is given), None)
    return ours or give(location_of(given), given)


def part_name(role: str, name: str) -> str:
    """Return the registered spelling of a built-in part's name, or a plugin's name as it is."""
    return name if is_plugin(name) else choose(role, name, PLUGGABLE[role][1])


def part_class(role: str, name: str) -> Any:
    """Return the class that `name` selects for `role`. A plugin's module is imported."""
    base, known = PLUGGABLE[role]
    return load_class(name, base) if is_plugin(name) else known[part_name(role, name)]


def method_names(task: Task, given: Mapping[str, str]) -> dict[str, str]:
    """Return the names of the agent, the replay strategy and the teacher for a run on `task`.

    Those that are not `given` suit the task. One that is given and does not suit it is refused.
    """
    usual = "ddpg" if task.has_goals else "sac" if task.spec.action_limit == 1 else "ppo"
    agent = part_name("agent", given.get("agent", usual))
    teacher = part_name("teacher", given.get("teacher", "default"))
    if part_class("teacher", teacher).needs_context_space and task.context_space is None:
        raise UsageError(
            f"the teacher {teacher} picks points in a box of contexts, and this task has no such "
            "box. Use the default teacher, or give your task a context_space"
        )
    if (
        part_class("teacher", teacher).needs_values
        and not part_class("agent", agent).estimates_returns
    ):
        raise UsageError(f"the teacher {teacher} needs estimates of returns, and {agent} has none")
    return {"agent": agent, "replay": _replay(task, agent, given.get("replay")), "teacher": teacher}


def method_classes(task: Task, names: Mapping[str, str]) -> dict[str, Any]:
    """Return the classes of a trainer's parts, by their roles in it."""
    classes = {role: part_class(role, names[role]) for role in ("agent", "teacher")}
    if names["replay"] == NO_REPLAY:
        return {"schedule": OnPolicySchedule} | classes
    if not task.has_goals:
        return {"schedule": GoalFreeSchedule} | classes
    replay = part_class("replay", names["replay"])
    return {"schedule": EpisodeSchedule, "replay": replay} | classes


def method_in_words(names: Mapping[str, Any]) -> str:
    """Return a run's agent, replay strategy and teacher as a phrase for messages."""
    replay = "no" if names["replay"] == NO_REPLAY else names["replay"]
    unusual = [f"the {names[role]} {role}" for role in NETWORKS if names.get(role, "mlp") != "mlp"]
    agent = f"{names['agent']} ({' and '.join(unusual)})" if unusual else names["agent"]
    return f"{agent}, {replay} replay and the {names['teacher']} teacher"


def _replay(task: Task, agent: str, given: str | None) -> str:
    cls = part_class("agent", agent)
    if not cls.replays:
        if given and fold(given) != NO_REPLAY:
            raise UsageError(
                f"{agent} learns from its newest steps alone: leave out replay {given}"
            )
        return NO_REPLAY
    # Diversity needs two dimensions.
    usual = "uniform" if not task.has_goals else "her" if feature_size(task) < 2 else "acdc"
    required = cls.required_replay
    name = part_name("replay", (required or usual) if given is None else given)
    if (required or cls.clones) and not task.has_goals:
        raise UsageError(f"{agent} learns from goals, and this task has none")
    if required and not _is_like(name, required):
        raise UsageError(f"{agent} needs the goals of {required} replay: leave out replay {name}")
    if not task.has_goals and name != "uniform":
        raise UsageError(
            f"replay {name} relabels or ranks episodes by their goals, and this task has none: "
            "leave it out, for uniform replay"
        )
    return name


def _is_like(replay: str, required: str) -> bool:
    """Whether it derives from `required`, or is a user's that derives from no other strategy."""
    bases = part_class("replay", replay).__mro__
    nearest = next(base for base in bases if base in STRATEGIES.values() or base is Strategy)
    return nearest is STRATEGIES[required] or (nearest is Strategy and is_plugin(replay))
