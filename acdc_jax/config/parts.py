"""The classes that a request names, the settings that they declare, and building them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.machine.devices import Device, local_device
from acdc_envs.physics import resolve_backend
from acdc_envs.settings import Setting, settings_of
from acdc_envs.task import Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.agents.base import Agent
from acdc_jax.config.declared import RunSettings, declared_by_user, settings_of_run
from acdc_jax.config.layers import starting_values
from acdc_jax.config.methods import NETWORKS, method_classes, method_names, part_class, part_name
from acdc_jax.config.naming import ROLES
from acdc_jax.presets import PRESETS

# The settings from which the others follow.
NAMES = (*ROLES, "preset", "backend")


class Parts(NamedTuple):
    """The names and the classes of a run's task, agent and other parts."""

    names: dict[str, str]  # The value of each of `NAMES`.
    networks: dict[str, str]  # The names of the actor and the critic, if the agent takes them.
    classes: dict[str, Any]  # By role: the task's, and those of the trainer's parts.
    task: Task  # With only the settings that were given. The presets read its facts.

    @classmethod
    def named_in(cls, request: Mapping[str, Any], device: Device | None = None) -> "Parts":
        """Resolve the names in `request`, and choose those that it leaves out."""
        run = settings_of(RunSettings)
        names = {key: run[key].parse(request.get(key, run[key].default)) for key in NAMES}
        backend = resolve_backend(names["backend"], device=device or local_device())
        of_task = settings_of(registry.task_class(names["task"])).keys() & request.keys()
        task = registry.make(names["task"], backend, **{key: request[key] for key in of_task})
        if isinstance(task, GymTask) and fold(names["backend"]) not in ("auto", "native"):
            raise UsageError("a Gymnasium environment has its own physics: leave out backend")
        names = {
            "task": registry.task_name(names["task"]),
            **method_names(task, {key: name for key, name in names.items() if key in request}),
            "preset": choose("preset", names["preset"], PRESETS),
            "backend": backend,
        }
        parts = cls(names, {}, {"task": type(task), **method_classes(task, names)}, task)
        if not parts.classes["agent"].replays:
            return parts
        usual = starting_values(task, parts.components, names["preset"]).values
        networks = {
            role: part_name(role, parts.settings[role].parse(request.get(role, usual[role])))
            for role in NETWORKS
        }
        classes = {role: part_class(role, name) for role, name in networks.items()}
        return cls(names, networks, parts.classes | classes, task)

    @property
    def components(self) -> tuple[type, ...]:
        """The classes of all parts but the task."""
        return tuple(cls for role, cls in self.classes.items() if role != "task")

    @property
    def settings(self) -> dict[str, Setting]:
        """All of the run's settings, by name."""
        return settings_of_run(*self.classes.values())

    @property
    def usable(self) -> dict[str, Setting]:
        """The settings that can affect the run, by name."""
        classes = self.classes.values()
        # A name in `ignores` never stands for a setting that a user gave to another part.
        users = declared_by_user(*classes)
        ignored = {k for cls in classes for k in cls.ignores - (users - settings_of(cls).keys())}
        return {key: setting for key, setting in self.settings.items() if key not in ignored}


def build_agent(
    task: Task, classes: Mapping[str, Any], values_of: Callable[[type], dict[str, Any]]
) -> Agent:
    """Make the agent in `classes`, with its networks. `values_of` gives a class's settings."""
    networks = {
        f"{role}_network": classes[role](task=task, **values_of(classes[role]))
        for role in NETWORKS
        if role in classes
    }
    agent = classes["agent"]
    return agent(task=task, **networks, **values_of(agent))
