"""A trained policy that acts through its agent, and so has any network and any inputs."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.task import Observation
from acdc_jax.agents.acting import PREFIX, acting_leaves
from acdc_jax.agents.base import Agent, AgentAsStudent, over_batch_axes
from acdc_jax.core.data import Progress
from acdc_jax.core.inputs import to_outer_range
from acdc_jax.core.trees import named_leaves
from acdc_jax.policy.numpy_policy import as_fields


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AgentPolicy:
    """An agent with a state, in which all that acting does not read may be zeros."""

    agent: Agent
    state: Any

    @classmethod
    def restored(cls, agent: Agent, arrays: Mapping[str, np.ndarray]) -> "AgentPolicy":
        """Give `agent` the state in a checkpoint's `arrays`, or refuse if they are not its own."""
        shapes = jax.eval_shape(agent.init, jax.random.key(0))
        needed = acting_leaves(agent, shapes)
        for name, leaf in needed.items():
            if name not in arrays or arrays[name].shape != leaf.shape:
                raise UsageError(
                    f"the checkpoint has no {name} of shape {leaf.shape}: the agent's code or "
                    "settings are not those that it was trained with"
                )
        leaves = [
            arrays[PREFIX + name] if PREFIX + name in needed else np.zeros(leaf.shape, leaf.dtype)
            for name, leaf in named_leaves(shapes).items()
        ]
        return cls(agent, jax.device_put(jax.tree.unflatten(jax.tree.structure(shapes), leaves)))

    def __call__(self, obs: Any) -> np.ndarray:
        """Return the action for a Gymnasium observation or an `Observation`, batched or not."""
        fields = vars(as_fields(obs))
        arrays = [fields[name].astype(np.float32) for name in Observation._fields]
        return np.array(_actions(self, Observation(*arrays)))

    def action(self, obs: Observation) -> jax.Array:
        """Return the noise-free action for one observation. This can be traced."""
        action = AgentAsStudent(self.agent, self.state).action(obs)
        return to_outer_range(action, self.agent.task.spec.outer_action_range)

    def act(self, obs: Observation, explore: jax.Array, key: jax.Array) -> jax.Array:
        """Return the action for one observation, with the policy's noise if `explore`."""
        return self.agent.act(self.state, obs, explore, Progress.none(), key)


@jax.jit
def _actions(policy: AgentPolicy, obs: Observation) -> jax.Array:
    return over_batch_axes(policy.action, obs)
