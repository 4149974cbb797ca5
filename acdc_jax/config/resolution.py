"""From what a user gave to the value of every setting."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from acdc_envs import registry
from acdc_envs.errors import UsageError, choose, fold
from acdc_envs.machine.devices import Device
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.config.backend_choice import Choice, choose_for_run
from acdc_jax.config.declared import HOST_ONLY, built_in_settings
from acdc_jax.config.layers import Start, starting_values
from acdc_jax.config.methods import PLUGGABLE, method_in_words, name_of
from acdc_jax.config.parts import Parts

GIVEN, STORED, _BY_AUTO = "given", "the run that this resumes", "auto, for this machine"


@dataclasses.dataclass(frozen=True, eq=False)
class Resolved:
    """A request, and all that follows from it."""

    given: dict[str, Any]  # Just what the user gave, parsed. A value of `auto` is left out.
    settings: dict[str, Any]
    sources: dict[str, str]  # For each setting, a phrase that says where its value came from.
    parts: Parts
    device: Device
    backend_reason: str


def resolve(request: Mapping[str, Any], device: Device, choice: Choice | None = None) -> Resolved:
    """Give each setting its value: the request's, or else the one that `starting_values` has.

    What the request leaves to `auto` follows `choice`, or else what suits this run on `device`.
    """
    request = _with_names(request)
    parts = Parts.named_in(request, device)
    given = _parsed(request, parts)
    fixed = given if _has_sizes(parts) else {"sizes": "cpu"} | given
    if choice:
        fixed = {"backend": choice.backend, "sizes": choice.sizes} | fixed
    auto = choose_for_run(parts.task, fixed, lambda one: _sized(parts, given, one).values, device)
    start, chosen = _sized(parts, given, auto.sizes), {"backend": auto.backend, "sizes": auto.sizes}
    settings = start.values | parts.names | parts.networks | chosen
    sources = start.sources | dict.fromkeys(["agent", "replay"], "default for this task and agent")
    sources |= dict.fromkeys(chosen, _BY_AUTO) | dict.fromkeys(given, GIVEN)
    return Resolved(given, settings, sources, parts, device, (choice or auto).reason)


def restore(stored: Mapping[str, Any], request: Mapping[str, Any], device: Device) -> Resolved:
    """Give each setting its value in `stored`, a config.json, or else its declared default.

    The request keeps the parts that it names, and the settings that only the host reads.
    """
    request = _with_names(request)
    # The stored name of a user's class could make us import a stranger's module.
    ours = {k: stored[k] for k, (_, known) in PLUGGABLE.items() if stored.get(k) in [*known]}
    ours |= {key: stored[key] for key in stored.keys() & {"preset", "backend"}}
    asked = {key: value for key, value in request.items() if not _is_auto(key, value)}
    parts = Parts.named_in(ours | asked, device)
    given, known = _parsed(request, parts), parts.settings
    names, hosts = parts.names | parts.networks, host_only(parts)
    kept = known.keys() - {*names, *hosts} | ({"epochs"} - given.keys())
    settings = {key: one.default for key, one in known.items()} | names | given
    settings |= {key: known[key].parse(stored.get(key, known[key].default)) for key in kept}
    sources = dict.fromkeys(known, "default") | dict.fromkeys([*kept, *names], STORED)
    return Resolved(given, settings, sources | dict.fromkeys(given, GIVEN), parts, device, "")


def host_only(parts: Parts) -> tuple[str, ...]:
    """Return the settings that may change between one command and the next that resumes it."""
    return (*HOST_ONLY, "env_processes") if isinstance(parts.task, GymTask) else HOST_ONLY


def _with_names(request: Mapping[str, Any]) -> dict[str, Any]:
    named = {fold(key): name_of(fold(key), value) for key, value in request.items()}
    return registry.implied_settings(str(named["task"])) | named


def _parsed(request: Mapping[str, Any], parts: Parts) -> dict[str, Any]:
    known, names, given = parts.usable, parts.names | parts.networks, {}
    for key, value in request.items():
        if key not in known and key in built_in_settings():
            run = f"{names['task']} with {method_in_words(names)}"
            raise UsageError(f"{key} has no effect on {run}; leave it out")
        if key == "wandb" and isinstance(value, bool):
            value = "on" if value else "off"
        if not _is_auto(key, value):
            given[key] = names.get(key) or known[choose("setting", key, known)].parse(value)
    return given


def _is_auto(key: str, value: Any) -> bool:
    return key in ("backend", "sizes") and fold(str(value)) == "auto"


def _has_sizes(parts: Parts) -> bool:
    return parts.names["preset"] == "fast"


def _sized(parts: Parts, given: Mapping[str, Any], sizes: str) -> Start:
    """The values with these `sizes`. The buffer must still hold one of a GPU's wide cycles."""
    start = starting_values(parts.task, parts.components, parts.names["preset"], sizes)
    values = dict(start.values)
    if sizes == "gpu" and _has_sizes(parts) and "replay" in parts.classes:
        episodes = given.get("buffer_size", values["buffer_size"]) // parts.task.spec.horizon
        values["num_envs"] = min(values["num_envs"], 2 ** int(math.log2(max(2, episodes))))
    return Start(values | dict(given), start.sources)
