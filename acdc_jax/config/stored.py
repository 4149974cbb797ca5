"""From a stored config.json back to settings, a task and an agent."""

from collections.abc import Mapping
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError
from acdc_envs.machine.devices import Device
from acdc_envs.plugins.loading import imports_code, is_plugin
from acdc_envs.settings import settings_of
from acdc_envs.task import Task
from acdc_jax.agents.base import Agent
from acdc_jax.config.config import Config
from acdc_jax.config.methods import NETWORKS, part_class
from acdc_jax.config.parts import NAMES, Parts, build_agent

# The parts without which a policy cannot act.
ACTING_ROLES = ("task", "agent", *NETWORKS)


def settings_to_repeat(
    stored: Mapping[str, Any], changes: Mapping[str, Any], device: Device | None = None
) -> dict[str, Any]:
    """Return the settings that give the run in `stored` again on `device`, but for `changes`.

    Where it was written, and how it was watched, are left out. So is whatever a
    changed part cannot use.
    """
    asked = {key: stored[key] for key in (*NAMES, *stored["given"]) if key in stored}
    if "updates_per_episode" in asked:  # It may need the run's own width to give whole updates.
        asked |= {key: stored[key] for key in stored.keys() & {"num_envs"}}
    today = Config(device=device, **asked)
    # The preset's other values follow from these.
    if moved := {
        k: stored[k] for k in ("sizes", *NETWORKS) if stored.get(k, today.get(k)) != today.get(k)
    }:
        today = Config(device=device, **(asked := asked | moved))
    began = today.defaults | dict(stored)
    free = set(today.host_only) - {"epochs"}
    asked |= {k: began[k] for k in today.parts.usable if k not in free and began[k] != today[k]}
    if "agent" in changes:
        old, new = today.parts.classes["agent"], part_class("agent", changes["agent"])
        if len({(cls.replays, getattr(cls, "required_replay", None)) for cls in (old, new)}) > 1:
            del asked["replay"]
    usable = Parts.named_in(asked | dict(changes), device).usable
    return {key: asked[key] for key in asked if key in usable} | dict(changes)


def plugins_in(stored: Mapping[str, Any], roles: tuple[str, ...]) -> dict[str, str]:
    """Return, by role, the users' own classes that a config.json names in these roles."""
    return {role: stored[role] for role in roles if is_plugin(str(stored.get(role)))}


def require_trust(stored: Mapping[str, Any], roles: tuple[str, ...], trusted: bool) -> None:
    """Refuse to go on if one of these roles has a user's class and the run is not `trusted`."""
    plugins = {role: name for role, name in plugins_in(stored, roles).items() if imports_code(name)}
    if plugins and not trusted:
        role, name = next(iter(plugins.items()))
        raise UsageError(
            f"this run's {role} is {name!r}, and importing it runs its code. If you trust it, add "
            "--import-code, or import_code=True in Python."
        )


def task_record(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the part of a config.json from which `build_task` builds the task.

    Which settings are a user's own task's is unknown without importing it, so then all stay.
    """
    if is_plugin(stored["task"]):
        return {key: value for key, value in stored.items() if key not in ("given", "init_from")}
    names = settings_of(registry.task_class(stored["task"])).keys() | {"task", "model_hash"}
    return {key: value for key, value in stored.items() if key in names}


def stored_agent(stored: Mapping[str, Any], task: Task) -> Agent:
    """Build the agent of a config.json for `task`. A user's own agent or network is imported."""
    classes = {"agent": part_class("agent", str(stored.get("agent")))}
    if classes["agent"].replays:
        classes |= {role: part_class(role, str(stored[role])) for role in NETWORKS}
    known = {key: one for cls in classes.values() for key, one in settings_of(cls).items()}
    values = {key: known[key].parse(stored[key]) for key in known.keys() & stored}
    return build_agent(task, classes, values)
