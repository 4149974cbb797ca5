"""The part of an agent's state that acting reads. A checkpoint keeps it as the policy."""

import functools
from typing import Any

import jax

from acdc_jax.agents.base import Agent, blank_observation
from acdc_jax.core.data import Progress
from acdc_jax.core.trees import named_leaves

PREFIX = "agent."


def acting_leaves(agent: Agent, state: Any) -> dict[str, Any]:
    """Return, by their names in a checkpoint, the leaves of `state` that evaluation reads.

    Tracing the agent finds them, so no agent has to list them. They may be arrays or shapes.
    """
    leaves = named_leaves(state)
    shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves.values())
    is_read = _is_read(jax.tree.structure((agent, state)), shapes)
    pairs = zip(leaves.items(), is_read, strict=True)
    return {PREFIX + name: leaf for (name, leaf), read in pairs if read and leaf.size}


@functools.cache  # Every run of a wave asks after every epoch.
def _is_read(structure: Any, shapes: tuple) -> list[bool]:
    def evaluate(*leaves: Any) -> jax.Array:
        agent, state = jax.tree.unflatten(structure, leaves)
        obs = blank_observation(agent.task)
        if not agent.task.return_with_noise:
            return agent.action(state, obs)
        return agent.act(state, obs, True, Progress.none(), jax.random.key(0))

    settings = [1.0] * (structure.num_leaves - len(shapes))  # Traced, so any numbers serve.
    program = jax.make_jaxpr(evaluate)(*settings, *shapes).jaxpr
    read = {id(var) for step in program.eqns for var in step.invars} | {*map(id, program.outvars)}
    return [id(var) in read for var in program.invars[len(settings) :]]


def policy_arrays(agent: Agent, state: Any) -> dict[str, Any]:
    """Return a checkpoint's policy: the acting leaves, and an export's arrays if it has any."""
    plain = agent.mlp_arrays(state) or {}
    if plain and (bounds := agent.task.spec.outer_action_range) is not None:
        plain["action_range"] = bounds
    return acting_leaves(agent, state) | plain
