"""Acting, and the part of an agent's state that it reads, which is stored as the policy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.task import Observation
from acdc_jax.agents.base import Agent
from acdc_jax.agents.off_policy import AgentState, OffPolicyAgent
from acdc_jax.agents.ppo import Ppo, PpoState
from acdc_jax.core.component import inherits
from acdc_jax.core.data import Progress
from acdc_jax.core.trees import named_leaves
from acdc_jax.features.inputs import keeps_observation
from acdc_jax.networks import MlpActor

PREFIX = "agent."


def choose_action(
    agent: Agent, state: Any, obs: Observation, explore: Any, progress: Progress, key: jax.Array
) -> jax.Array:
    """Return the exploring action if `explore`, which may be traced, or else the plain one."""
    return jnp.where(explore, agent.explore(state, obs, progress, key), agent.action(state, obs))


def acting_leaves(agent: Agent, state: Any) -> dict[str, Any]:
    """Return the leaves of `state` that the agent `acts_with`, by their names in a checkpoint."""
    declarer = next(cls for cls in type(agent).__mro__ if "acts_with" in vars(cls))
    # An on-policy agent may be scored with its noise.
    readers = "action", "inputs" if agent.replays else "explore"
    parts = agent.acts_with if inherits(agent, declarer, *readers) else None
    return {
        PREFIX + name: leaf
        for name, leaf in named_leaves(state).items()
        if leaf.size and (parts is None or any(f"{name}.".startswith(f"{one}.") for one in parts))
    }


def policy_arrays(agent: Agent, state: Any) -> dict[str, Any]:
    """Return a checkpoint's policy: the acting leaves, and an export's arrays if it has any."""
    return acting_leaves(agent, state) | (mlp_arrays(agent, state) or {})


def mlp_arrays(agent: Agent, state: Any) -> dict[str, Any] | None:
    """Return the arrays of an `.npz` export, or None if that format cannot hold the policy."""
    if isinstance(agent, OffPolicyAgent) and _has_plain_actor(agent):
        arrays = _actor_arrays(agent, state)
    elif isinstance(agent, Ppo) and _is_plain_ppo(agent):
        arrays = _ppo_arrays(agent, state)
    else:
        return None
    bounds = agent.task.spec.outer_action_range
    return arrays if bounds is None else arrays | {"action_range": bounds}


def _has_plain_actor(agent: OffPolicyAgent) -> bool:
    acting = "action", "actor_action", "actor_outputs", "inputs", "features", "layers"
    is_mlp = inherits(agent.actor_network, MlpActor, "forward")
    return is_mlp and inherits(agent, OffPolicyAgent, *acting) and agent.features.are_plain


def _is_plain_ppo(agent: Ppo) -> bool:
    acting = "action", "explore", "_inputs", "_raw_inputs", "_outputs", "_network"
    return inherits(agent, Ppo, *acting) and keeps_observation(agent.task)


def _actor_arrays(agent: OffPolicyAgent, state: AgentState) -> dict[str, Any]:
    arrays = _layer_arrays(agent, state.actor["params"])
    return arrays | agent.features.export(state.normalizer)


def _ppo_arrays(agent: Ppo, state: PpoState) -> dict[str, Any]:
    arrays = _layer_arrays(agent, params := state.params["params"])
    if known := state.normalizer:  # The first layer takes over the standardising.
        arrays["weight_0"] = arrays["weight_0"] / known.std[:, None]
        arrays["bias_0"] = arrays["bias_0"] - known.mean @ arrays["weight_0"]
    limit = agent.task.spec.action_limit
    return arrays | {"action_std": np.exp(params["log_std"]), "action_limit": limit}


def _layer_arrays(agent: Agent, layers: dict[str, Any]) -> dict[str, Any]:
    """Of the last layer's outputs, only the first are the action."""
    arrays = {}
    for index in range(agent.hidden_layers + 1):
        layer = layers[f"layer_{index}"]
        kept = slice(agent.task.spec.action_size if index == agent.hidden_layers else None)
        arrays[f"weight_{index}"] = layer["kernel"][:, kept]
        arrays[f"bias_{index}"] = layer["bias"][kept]
    return arrays
