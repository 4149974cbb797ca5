"""Goal-conditioned reinforcement learning with ACDC replay."""

import pkgutil
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from acdc_jax.agents.base import Agent, OnPolicyAgent
    from acdc_jax.agents.ddpg import Ddpg
    from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
    from acdc_jax.agents.sac import Sac
    from acdc_jax.config.config import Config
    from acdc_jax.core.data import Attempt, Batch, Episodes, Progress, Steps
    from acdc_jax.core.inputs import Inputs
    from acdc_jax.networks.base import Actor, Critic
    from acdc_jax.networks.layers import Layers
    from acdc_jax.policy.loading import load_policy
    from acdc_jax.policy.stored_run import load_run
    from acdc_jax.replay.base import Strategy
    from acdc_jax.replay.buffer import Buffer
    from acdc_jax.replay.contrastive import contrastive_loss
    from acdc_jax.replay.hindsight import Hindsight
    from acdc_jax.replay.scores import diversity_score, quality_score
    from acdc_jax.runs.training import train
    from acdc_jax.teachers.base import Student, Teacher

__version__ = "0.1.0"
__all__ = [
    "Actor",
    "Agent",
    "AgentState",
    "Attempt",
    "Batch",
    "Buffer",
    "Config",
    "Critic",
    "Ddpg",
    "Episodes",
    "Hindsight",
    "Inputs",
    "Layers",
    "OffPolicyAgent",
    "OnPolicyAgent",
    "Progress",
    "Sac",
    "Steps",
    "Strategy",
    "Student",
    "Teacher",
    "contrastive_loss",
    "diversity_score",
    "load_policy",
    "load_run",
    "quality_score",
    "train",
]

# Imported on first use: the trainer's dependencies take seconds to load.
_MODULES = {
    "Actor": "networks.base",
    "Agent": "agents.base",
    "AgentState": "agents.off_policy",
    "Attempt": "core.data",
    "Batch": "core.data",
    "Buffer": "replay.buffer",
    "Config": "config.config",
    "Critic": "networks.base",
    "Ddpg": "agents.ddpg",
    "Episodes": "core.data",
    "Hindsight": "replay.hindsight",
    "Inputs": "core.inputs",
    "Layers": "networks.layers",
    "OffPolicyAgent": "agents.off_policy",
    "OnPolicyAgent": "agents.base",
    "Progress": "core.data",
    "Sac": "agents.sac",
    "Steps": "core.data",
    "Strategy": "replay.base",
    "Student": "teachers.base",
    "Teacher": "teachers.base",
    "contrastive_loss": "replay.contrastive",
    "diversity_score": "replay.scores",
    "load_policy": "policy.loading",
    "load_run": "policy.stored_run",
    "quality_score": "replay.scores",
    "train": "runs.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return pkgutil.resolve_name(f"{__name__}.{_MODULES[name]}:{name}")
