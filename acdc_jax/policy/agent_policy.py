"""A trained policy that acts through its agent, and so has any network and any inputs."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.task import Observation
from acdc_jax.agents.acting import PREFIX, acting_leaves, choose_action
from acdc_jax.agents.base import Agent, AgentAsStudent
from acdc_jax.core.data import Progress, blank_observation, over_batch_axes
from acdc_jax.core.trees import named_leaves
from acdc_jax.features.scaling import to_outer_range
from acdc_jax.policy.numpy_policy import as_fields


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class AgentPolicy:
    """An agent with a state, in which all that acting does not read may be NaN."""

    agent: Agent
    state: Any

    @classmethod
    def restored(cls, agent: Agent, arrays: Mapping[str, np.ndarray]) -> "AgentPolicy":
        """Give `agent` the state in a checkpoint's `arrays`, or refuse if they are not its own."""
        shapes = jax.eval_shape(agent.init, jax.random.key(0))
        needed = acting_leaves(agent, shapes)
        kept = {name: arrays[name] for name in needed if name in arrays}
        leaves = [
            kept.get(PREFIX + name, np.full(x.shape, np.nan if x.dtype.kind == "f" else 0, x.dtype))
            for name, x in named_leaves(shapes).items()
        ]
        policy = cls(agent, jax.device_put(jax.tree.unflatten(jax.tree.structure(shapes), leaves)))
        wrong = [name for name, array in kept.items() if array.shape != needed[name].shape]
        # A policy need hold only what acting really reads. A NaN tells if it holds less.
        if not wrong and len(kept) < len(needed) and not _acts_finitely(policy):
            wrong = [name for name in needed if name not in kept]
        if wrong:
            raise UsageError(
                f"the checkpoint has no {wrong[0]} of shape {needed[wrong[0]].shape}: the agent's "
                "code or settings are not those that it was trained with"
            )
        return policy

    def __getstate__(self) -> dict[str, Any]:
        """A compiled function cannot be pickled."""
        return {"agent": self.agent, "state": self.state}

    def __call__(self, obs: Any) -> np.ndarray:
        """Return the action for a Gymnasium observation or an `Observation`, batched or not."""
        fields = vars(as_fields(obs))
        return np.array(self._actions(*(fields[k].astype(np.float32) for k in Observation._fields)))

    def action(self, obs: Observation) -> jax.Array:
        """Return the noise-free action for one observation. This can be traced."""
        action = AgentAsStudent(self.agent, self.state).action(obs)
        return to_outer_range(action, self.agent.task.spec.outer_action_range)

    def act(self, obs: Observation, explore: jax.Array, key: jax.Array) -> jax.Array:
        """Return the action for one observation, with the policy's noise if `explore`."""
        return choose_action(self.agent, self.state, obs, explore, Progress.none(), key)

    @functools.cached_property
    def _actions(self) -> Callable[..., jax.Array]:
        """Walking the agent's tree at every call would take longer than the action."""
        leaves, structure = jax.tree.flatten(self)
        return functools.partial(_actor_of(structure), jax.device_put(leaves))


@functools.cache
def _actor_of(structure: Any) -> Callable[..., jax.Array]:
    @jax.jit
    def actions(leaves: list, *obs: jax.Array) -> jax.Array:
        return over_batch_axes(jax.tree.unflatten(structure, leaves).action, Observation(*obs))

    return actions


@jax.jit
def _acts_finitely(policy: AgentPolicy) -> jax.Array:
    task, key = policy.agent.task, jax.random.key(0)
    obs = jax.tree.map(lambda blank: jax.random.normal(key, blank.shape), blank_observation(task))
    return jnp.isfinite(policy.act(obs, jnp.asarray(task.return_with_noise), key)).all()
