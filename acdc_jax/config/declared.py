"""Which settings there are: a run's own, and those of its task and its parts."""

import dataclasses
import functools
import inspect
from typing import Literal

from acdc_envs import registry
from acdc_envs.errors import UsageError, fold
from acdc_envs.plugins.locations import is_ours
from acdc_envs.settings import Setting, setting, settings_of
from acdc_jax.agents import AGENTS
from acdc_jax.config.methods import PARTS
from acdc_jax.presets import PRESETS
from acdc_jax.replay import STRATEGIES
from acdc_jax.teachers import TEACHERS


@dataclasses.dataclass
class RunSettings:
    """The settings of a run as a whole: what the host needs, and the names of its parts."""

    task: str = setting("", "a task's name or Gymnasium id, gym:ID, or module:Name")
    agent: str = setting("ddpg", f"the learner: {', '.join(AGENTS)} or module:Name")
    replay: str = setting("acdc", f"the replay strategy: {', '.join(STRATEGIES)} or module:Name")
    teacher: str = setting(
        "default", f"who chooses the training tasks: {', '.join(TEACHERS)} or module:Name"
    )
    preset: str = setting("fast", f"the settings to start from: {', '.join(PRESETS)}")
    sizes: Literal["auto", "cpu", "gpu"] = setting(
        "auto", "fast's width, batch and counts; auto is gpu for a wide run on a GPU"
    )
    backend: str = setting("auto", "the physics: auto, native, mjx or warp")
    seed: int = setting(0, "seed of every random choice", at_least=0, below=2**31)
    epochs: int = setting(100, "epochs to train for; a larger number extends a run", at_least=1)
    out: str = setting("", "the run folder; by default one under runs/ named for the settings")
    init_from: str = setting("", "a run whose networks and normaliser this one starts from")
    require_gpu: bool = setting(False, "refuse to train if JAX finds no GPU")
    wandb: Literal["off", "on", "online", "offline"] = setting(
        "off", "log to Weights & Biases; on follows wandb's own configuration"
    )
    wandb_project: str = setting("acdc-jax", "the Weights & Biases project")
    tensorboard: bool = setting(False, "write the metrics for TensorBoard, in the run folder")
    video_every: int = setting(
        0, "if above 0, film the policy after every so many epochs, and after the last", at_least=0
    )
    keep: Literal["checkpoint", "policy"] = setting(
        "checkpoint", "what a finished run keeps: one full checkpoint, or its policy alone"
    )
    resume_changed_code: bool = setting(
        False, "go on with a run although your own code has changed since it began"
    )


# These may change between one command and the next that resumes it.
HOST_ONLY = (
    "epochs", "keep", "out", "require_gpu", "resume_changed_code", "tensorboard", "video_every",
    "wandb", "wandb_project",
)  # fmt: skip
# Flags, and keys of config.json and of studies, that are not settings.
_RESERVED = (
    "backend_reason", "code", "config", "dry_run", "help", "json", "device", "format_version",
    "given", "label", "model_hash", "physics_precision", "run_id", "search", "started_from",
    "substitute_shape", "versions", "dataset_digest", "dataset_episodes",
)  # fmt: skip


@functools.cache
def built_in_settings() -> dict[str, Setting]:
    """Return every setting of a run, or of a built-in task or part, by name."""
    classes: list[type] = [RunSettings, *registry.TASKS.values(), *PARTS]
    return {key: setting for cls in classes for key, setting in settings_of(cls).items()}


@functools.cache
def settings_of_run(*classes: type) -> dict[str, Setting]:
    """Return the settings of a run with these parts, which all share one set of names."""
    owners, known = dict.fromkeys(_RESERVED, "acdc"), {}
    for cls in (RunSettings, *classes):
        _refuse_shadowing(cls)
        for key, declared in settings_of(cls).items():
            if key != fold(key):
                raise UsageError(f"{cls.__name__}'s setting {key} must be named in lower case")
            if key in owners:
                raise UsageError(f"{cls.__name__} and {owners[key]} both use {key}: rename yours")
            owners[key], known[key] = cls.__name__, declared
    return known


@functools.cache
def declared_by_user(*classes: type) -> frozenset[str]:
    """Return the settings of `classes` that a user's class declares, anew or again."""
    return frozenset(
        key
        for cls in classes
        for base in cls.__mro__
        if not is_ours(base.__module__)
        for key in inspect.get_annotations(base).keys() & settings_of(cls)
    )


def _refuse_shadowing(cls: type) -> None:
    """A plain attribute with a setting's name would be ignored, or would remove the setting."""
    for owner in filter(dataclasses.is_dataclass, cls.__mro__):
        bases = filter(dataclasses.is_dataclass, owner.__mro__[1:])
        inherited = {key for base in bases for key in settings_of(base)}
        declared = inspect.get_annotations(owner).keys() & settings_of(owner)
        if shadowed := sorted(inherited & vars(owner).keys() - declared):
            raise UsageError(
                f"{owner.__name__} sets {shadowed[0]} as a plain attribute, and it is a setting. "
                "Rename yours, or declare it with `setting` to give it another default"
            )
