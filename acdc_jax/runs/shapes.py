"""Finding slips in a user's task, agent or networks by tracing them, before anything is written."""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs import shapes as task_shapes
from acdc_envs.errors import UsageError
from acdc_envs.locations import at_method, explain, is_ours
from acdc_envs.task import Outcome
from acdc_jax.agents.base import blank_observation
from acdc_jax.core.data import Batch, Progress, Steps
from acdc_jax.loop import Trainer

# No vector has this length, so a wrong axis cannot hide.
_ROWS = 97
# What the loops and the run log themselves.
_TAKEN = (
    "dropped_episodes", "env_steps", "episodes", "epoch", "epoch_seconds", "eval_return",
    "highest_reward", "live_share", "lowest_reward", "seconds", "steps_per_second", "success_rate",
    "train_success_rate", "updates",
)  # fmt: skip


def require_shapes(trainer: Trainer) -> None:
    """Raise `UsageError` if a user's task, agent or network cannot be traced, or has a slip."""
    agent, task = trainer.agent, trainer.schedule.task
    task_shapes.require_shapes(task, agent.replays, trainer.teacher.needs_context_space)
    parts = [agent, *([agent.actor_network, agent.critic_network] if agent.replays else [])]
    if all(is_ours(type(part).__module__) for part in parts):
        return
    if problem := agent_problem(agent):
        raise UsageError(f"the agent cannot be trained. {problem.rstrip('.')}")


def agent_problem(agent: Any) -> str | None:
    """Return the first slip in `agent` or its networks, with the user's line, or None."""
    try:
        state = jax.eval_shape(agent.init, jax.random.key(0))
        return (
            _state_problem(agent, state)
            or (_network_problem(agent) if agent.replays else None)
            or _acting_problem(agent, state)
            or _update_problem(agent, state)
        )
    except UsageError as error:
        return str(error)
    except Exception as error:  # It comes from the user's code, which may raise anything.
        return explain(error)


def update_once(agent: Any, state: Any, batch: Batch, progress: Progress, key: jax.Array) -> Any:
    """Call the agent's update as its loop would, on `batch`. Return the state and the metrics."""
    if agent.replays:
        return agent.learn(state, batch, progress, key)
    no, age = jnp.zeros(len(batch.reward), bool), jnp.zeros(len(batch.reward), int)
    context = jnp.tile(agent.task.sample_context(key), (len(age), 1))
    outcome = Outcome(batch.reward, no, no)
    steps = Steps(batch.obs, batch.action, outcome, batch.next_obs, context, age, no, ~no)
    samples = agent.prepare(state, jax.tree.map(lambda field: field[:, None], steps))
    return agent.update(state, samples, progress, key)


def _state_problem(agent: Any, state: Any) -> str | None:
    if any(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)):
        return at_method(agent, "init", "the state holds a random key: use each method's own")
    return None


def _network_problem(agent: Any) -> str | None:
    actions, key = agent.task.spec.action_size, jax.random.key(0)
    inputs = jax.tree.map(lambda one: jnp.zeros((_ROWS, len(one))), agent.blank_inputs)
    of_actor = jax.eval_shape(lambda: agent.actor_outputs(agent.init_actor(key), inputs))
    of_critic = jax.eval_shape(
        lambda: agent.critic_outputs(agent.init_critic(key), inputs, jnp.zeros((_ROWS, actions)))
    )
    for network, shape, outputs in [
        (agent.actor_network, of_actor.shape, agent.outputs_per_action * actions),
        (agent.critic_network, of_critic.shape, 1),
    ]:
        if shape != (_ROWS, outputs):
            problem = f"forward gives shape {shape} for {_ROWS} rows and outputs={outputs}"
            return at_method(network, "forward", f"{problem}, and must give {(_ROWS, outputs)}")
    return None


def _acting_problem(agent: Any, state: Any) -> str | None:
    obs, wanted = blank_observation(agent.task), (agent.task.spec.action_size,)
    arguments = {"action": (obs,), "explore": (obs, Progress.none(), jax.random.key(0))}
    for method, rest in arguments.items():
        if (shape := jax.eval_shape(getattr(agent, method), state, *rest).shape) != wanted:
            return at_method(agent, method, f"{method} gives shape {shape}, and must give {wanted}")
    return None


def _update_problem(agent: Any, state: Any) -> str | None:
    obs, actions = blank_observation(agent.task, _ROWS), agent.task.spec.action_size
    batch = Batch(obs, jnp.zeros((_ROWS, actions)), jnp.zeros(_ROWS), obs)
    after, metrics = jax.eval_shape(
        update_once, agent, state, batch, Progress.none(), jax.random.key(0)
    )
    layouts = [jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree) for tree in (state, after)]
    if layouts[0] != layouts[1]:
        problem = "update returns a state with other fields, shapes or types than init does"
    elif not isinstance(metrics, dict):
        problem = "update must return the state and a dictionary of metrics"
    elif missing := sorted({"critic_loss", *agent.vital_metrics} - metrics.keys()):
        problem = f"update's metrics lack {', '.join(missing)}"
    elif arrays := [name for name, values in metrics.items() if values.ndim]:
        problem = f"metrics must be scalars: {arrays}"
    elif taken := sorted(metrics.keys() & _TAKEN):
        problem = f"the run itself logs {', '.join(taken)}: rename yours"
    else:
        return None
    return at_method(agent, "update", problem)
