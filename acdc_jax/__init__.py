"""Goal-conditioned reinforcement learning with ACDC replay."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acdc_jax.config import Config
    from acdc_jax.data import Attempt, Batch, Episodes, Progress
    from acdc_jax.export import load_policy
    from acdc_jax.replay.base import Strategy
    from acdc_jax.replay.buffer import Buffer
    from acdc_jax.replay.contrastive import contrastive_loss
    from acdc_jax.replay.hindsight import Hindsight
    from acdc_jax.replay.scores import diversity_score, quality_score
    from acdc_jax.teachers.base import Student, Teacher
    from acdc_jax.training import train

__all__ = [
    "Attempt",
    "Batch",
    "Buffer",
    "Config",
    "Episodes",
    "Hindsight",
    "Progress",
    "Strategy",
    "Student",
    "Teacher",
    "contrastive_loss",
    "diversity_score",
    "load_policy",
    "quality_score",
    "train",
]

# Imported on first use: the trainer's dependencies take seconds to load.
_MODULES = {
    "Attempt": "data",
    "Batch": "data",
    "Buffer": "replay.buffer",
    "Config": "config",
    "Episodes": "data",
    "Hindsight": "replay.hindsight",
    "Progress": "data",
    "Strategy": "replay.base",
    "Student": "teachers.base",
    "Teacher": "teachers.base",
    "contrastive_loss": "replay.contrastive",
    "diversity_score": "replay.scores",
    "load_policy": "export",
    "quality_score": "replay.scores",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
