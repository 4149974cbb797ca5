"""Which of the user's own code a run has, and whether that has changed since the run began."""

import contextlib
import importlib.metadata
from collections.abc import Mapping
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError
from acdc_envs.plugins.fingerprint import fingerprint
from acdc_envs.plugins.loading import imports_code
from acdc_envs.plugins.locations import is_ours, is_users
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.config.methods import PLUGGABLE, part_class
from acdc_jax.host.console import say

# By role, the fingerprint of each part that is not built in.
Code = Mapping[str, str]


def code_of(classes: Mapping[str, type]) -> dict[str, str]:
    """Return the fingerprints of those of a run's `classes` that are not built in."""
    code = {}
    for role, cls in classes.items():
        main, *others = cls.ingredients if issubclass(cls, GymTask) else [cls]
        if others or not is_ours(main.__module__):
            code[role] = fingerprint([main, *others, _installed_version(main.__module__)])
    return code


def changed_parts(stored: Mapping[str, Any], code: Code) -> str:
    """Return a phrase that names the parts whose code is not what `stored`, a config.json, has."""
    began = stored.get("code", {})
    roles = [role for role in code if began.get(role, code[role]).split()[:1] != [code[role]]]
    return " and ".join(f"the {role} {stored.get(role)}" for role in roles)


def with_history(began: Code, code: Code, epochs: int) -> dict[str, str]:
    """Return what a run records once `code` takes over after `epochs` epochs under `began`.

    Each value begins with the current fingerprint. The rest keeps the run apart in reports.
    """

    def entry(now: str, before: str) -> str:
        return before if before.split()[:1] == [now] else f"{now} after epoch {epochs} of {before}"

    return {k: entry(now, began.get(k, "unknown")) if epochs else now for k, now in code.items()}


def warn_of_changed_code(stored: Mapping[str, Any], trusted: bool) -> None:
    """Say so if the code of the run that wrote `stored` has changed, as far as that can be seen.

    A class that this process has not been given is imported only if the run is `trusted`.
    """
    classes = {}
    for role in [role for role in ("task", *PLUGGABLE) if role in stored.get("code", {})]:
        if not imports_code(name := str(stored.get(role))) or trusted:
            with contextlib.suppress(UsageError):  # Whatever needs the class will explain.
                is_task = role == "task"
                classes[role] = registry.task_class(name) if is_task else part_class(role, name)
    if changed := changed_parts(stored, code_of(classes)):
        say(f"Warning: the code of {changed} has changed since this run was trained.")


def _installed_version(module: str) -> str | None:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        if not (is_users(module) or is_ours(module)):
            return importlib.metadata.version(module.partition(".")[0])
    return None
