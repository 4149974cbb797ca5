"""The part of an agent's state that acting reads. A checkpoint keeps it as the policy."""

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

    def evaluate(state: Any) -> jax.Array:
        obs = blank_observation(agent.task)
        if not agent.task.return_with_noise:
            return agent.action(state, obs)
        return agent.act(state, obs, True, Progress.none(), jax.random.key(0))

    program = jax.make_jaxpr(evaluate)(state).jaxpr
    read = {id(var) for step in program.eqns for var in step.invars} | {*map(id, program.outvars)}
    leaves = zip(named_leaves(state).items(), program.invars, strict=True)
    return {PREFIX + name: leaf for (name, leaf), var in leaves if id(var) in read and leaf.size}


def policy_arrays(agent: Agent, state: Any) -> dict[str, Any]:
    """Return a checkpoint's policy: the acting leaves, and an export's arrays if it has any."""
    return acting_leaves(agent, state) | (agent.mlp_arrays(state) or {})
