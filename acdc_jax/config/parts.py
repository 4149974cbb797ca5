"""The classes that a request names, the settings that they declare, and building them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.machine.devices import Device, local_device
from acdc_envs.parameters import parameters_of
from acdc_envs.physics import resolve_backend
from acdc_envs.sensing import for_learner, unwrapped
from acdc_envs.settings import Need, Setting, idle_without, settings_of
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.agents.base import Agent
from acdc_jax.config.declared import RunSettings, declared_by_user, settings_of_run
from acdc_jax.config.layers import starting_values
from acdc_jax.config.methods import NETWORKS, method_classes, method_names, part_class, part_name
from acdc_jax.config.naming import ROLES
from acdc_jax.loop import Trainer, trainer_of
from acdc_jax.presets import PRESETS

# The settings from which the others follow.
NAMES = (*ROLES, "preset", "backend")


class Parts(NamedTuple):
    """The names and the classes of a run's task, agent and other parts."""

    names: dict[str, str]  # The value of each of `NAMES`, and of `NETWORKS` if the agent has them.
    classes: dict[str, Any]  # By role: the task's, and those of the trainer's parts.
    task: Task  # With only the settings that were given. The presets read its facts.
    missing: frozenset[str] = frozenset()  # What some setting may need, and the run lacks.

    @classmethod
    def named_in(cls, request: Mapping[str, Any], device: Device | None = None) -> "Parts":
        """Resolve the names in `request`, and choose those that it leaves out."""
        run = settings_of(RunSettings)
        names = {key: run[key].parse(request.get(key, run[key].default)) for key in NAMES}
        backend = resolve_backend(names["backend"], device=device or local_device())
        task = unwrapped(build_task(request, backend))
        if isinstance(task, GymTask) and fold(names["backend"]) not in ("auto", "native"):
            raise UsageError("a Gymnasium environment has its own physics: leave out backend")
        names = {
            "task": registry.task_name(names["task"]),
            **method_names(task, {key: name for key, name in names.items() if key in request}),
            "preset": choose("preset", names["preset"], PRESETS),
            "backend": backend,
        }
        declared = getattr(task, "plain_class", type(task))
        parts = cls(names, {"task": declared, **method_classes(task, names)}, task)
        if replays := parts.classes["agent"].replays:
            networks = {role: part_name(role, parts._value(role, request)) for role in NETWORKS}
            classes = {role: part_class(role, name) for role, name in networks.items()}
            parts = cls(names | networks, parts.classes | classes, task)
        needed = parts.settings.keys() & {one.needs for one in parts.settings.values()}
        has = {key: parts._value(key, request) for key in needed}
        has |= {Need.REPLAY: replays, Need.VARIED_PHYSICS: parameters_of(task)}
        return parts._replace(missing=frozenset(need for need in has if not has[need]))

    @property
    def components(self) -> tuple[type, ...]:
        """The classes of all parts but the task."""
        return tuple(cls for role, cls in self.classes.items() if role != "task")

    @property
    def settings(self) -> dict[str, Setting]:
        """All of the run's settings, by name."""
        return settings_of_run(*self.classes.values())

    @property
    def idle(self) -> dict[str, str]:
        """By name, what each setting that cannot act would need."""
        return idle_without(self.missing, self.settings)

    @property
    def usable(self) -> dict[str, Setting]:
        """The settings that can affect the run, by name."""
        classes = self.classes.values()
        # A name in `ignores` never stands for a setting that a user gave to another part.
        users = declared_by_user(*classes)
        ignored = {k for cls in classes for k in cls.ignores - (users - settings_of(cls).keys())}
        ignored |= self.idle.keys()
        return {key: setting for key, setting in self.settings.items() if key not in ignored}

    def trainer(self, values: Mapping[str, Any]) -> Trainer:
        """Build the task and these parts, with the `values` of their settings."""
        task, roles = build_task(values, values["backend"]), ("schedule", "replay", "teacher")
        task = for_learner(task, len(parameters_of(task)) if values.get("critic_parameters") else 0)
        parts = {k: _build(cls, values, task=task) for k, cls in self.classes.items() if k in roles}
        agent = build_agent(task, self.classes, values)
        return trainer_of(**parts, agent=agent, seed=values["seed"])

    def _value(self, key: str, request: Mapping[str, Any]) -> Any:
        usual = starting_values(self.task, self.components, self.names["preset"], "cpu").values
        return self.settings[key].parse(request.get(key, usual[key]))


def build_task(values: Mapping[str, Any], backend: str) -> Task:
    """Build the task that `values` name on `backend`, with its settings among them."""
    own = settings_of(registry.task_class(name := str(values["task"]))).keys() & values.keys()
    return registry.make(name, backend, **{key: values[key] for key in own})


def build_agent(task: Task, classes: Mapping[str, Any], values: Mapping[str, Any]) -> Agent:
    """Build the agent in `classes` and its networks, with their settings among `values`."""
    roles = classes.keys() & NETWORKS
    networks = {f"{role}_network": _build(classes[role], values, task=task) for role in roles}
    return _build(classes["agent"], values, task=task, **networks)


def _build(cls: type, values: Mapping[str, Any], **fields: Any) -> Any:
    return cls(**fields, **{key: values[key] for key in settings_of(cls) if key in values})
