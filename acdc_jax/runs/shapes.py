"""Finding slips in a user's task, agent or networks by tracing them, before anything is written."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.plugins import shapes as task_shapes
from acdc_envs.plugins.inheritance import USES
from acdc_envs.plugins.locations import at_method, explain, is_ours
from acdc_envs.task import Outcome
from acdc_jax.agents.off_policy import needs_q_network
from acdc_jax.core.data import Batch, Metrics, Progress, Steps, blank_observation
from acdc_jax.loop import Trainer
from acdc_jax.networks.base import as_module

# No vector has this length, so a wrong axis cannot hide.
_ROWS = 97
# What the loops and the run log themselves.
_TAKEN = (
    "dropped_contacts", "dropped_episodes", "env_steps", "episodes", "epoch", "epoch_seconds",
    "eval_return", "highest_reward", "live_share", "lowest_reward", "seconds", "steps_per_second",
    "success_rate", "train_return", "train_success_rate", "updates",
)  # fmt: skip


def require_shapes(trainer: Trainer) -> None:
    """Raise `UsageError` if a user's task, agent or network cannot be traced, or has a slip."""
    agent, task = trainer.agent, trainer.schedule.task
    uses = [use for use in USES if getattr(agent, use, None) or getattr(task, use, None) is True]
    task_shapes.require_shapes(task, agent.replays, trainer.teacher.needs_context_space, uses)
    parts = [agent, *([agent.actor_network, agent.critic_network] if agent.replays else [])]
    is_users = not all(is_ours(type(part).__module__) for part in parts)
    problem = trainer_problem(trainer) if is_users else None
    if not problem and trainer.teacher.needs_values:
        problem = value_problem(agent)
    if problem:
        raise UsageError(f"the agent cannot be trained. {problem.rstrip('.')}")


def trainer_problem(trainer: Trainer) -> str | None:
    """Return the first slip in the trainer's agent or networks, with the user's line, or None."""

    def first(agent: Any, state: Any) -> str | None:
        return (
            _state_problem(agent, state)
            or (_network_problem(agent) if agent.replays else None)
            or _acting_problem(agent, state)
            or _update_problem(agent, state, _names_of_others(trainer))
        )

    return _traced(first, trainer.agent)


def value_problem(agent: Any) -> str | None:
    """Return what stops `agent` from giving a teacher the value of an observation, or None."""

    def problem(agent: Any, state: Any) -> str | None:
        shape = agent.value(state, blank_observation(agent.task)).shape
        return f"it gives shape {shape}, and must give a scalar" if shape else None

    found = _traced(problem, agent)
    return found and f"`value`, which calls `q_value` by default, fails: {found}"


def _traced(check: Callable[[Any, Any], str | None], agent: Any) -> str | None:
    """Run `check` on the agent and its state, with its float settings traced as in training."""
    found = []
    try:
        state = jax.eval_shape(lambda own: own.init(jax.random.key(0)), agent)
        jax.eval_shape(lambda *both: found.append(check(*both)), agent, state)
    except UsageError as error:
        return str(error)
    except Exception as error:  # It comes from the user's code, which may raise anything.
        if getattr(agent, "lookahead", None) and repr(error) == "KeyError('actor')":
            return f"{explain(error)}. {needs_q_network(agent, 'reads a target actor')}"
        return explain(error)
    return found[0]


def _names_of_others(trainer: Any) -> set[str]:
    """The metrics that the run, its strategy and its teacher log."""

    def metrics(trainer: Any) -> Metrics:
        state = trainer.init()
        own = (
            trainer.replay.metrics(state.replay, state.buffer) if hasattr(trainer, "replay") else {}
        )
        return own | trainer.teacher.metrics(state.teacher)

    return {*_TAKEN, *trainer.teacher.vital_metrics, *jax.eval_shape(metrics, trainer)}


def update_once(agent: Any, state: Any, batch: Batch, progress: Progress, key: jax.Array) -> Any:
    """Call the agent's `update` on `batch`. Return the state and the metrics."""
    if agent.replays:
        return agent.update(state, batch, progress, key)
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
    inputs = jax.tree.map(lambda one: jnp.zeros((_ROWS, len(one))), agent.features.blank)
    of_actor = jax.eval_shape(lambda: agent.actor_outputs(agent.init_actor(key), inputs))
    of_critic = jax.eval_shape(
        lambda: as_module(agent.critic_network, agent.layers).apply(
            agent.init_critic(key, 3), *inputs.for_critic, jnp.zeros((_ROWS, actions)), 3
        )
    )
    for network, shape, outputs in [
        (agent.actor_network, of_actor.shape, agent.outputs_per_action * actions),
        (agent.critic_network, of_critic.shape, 3),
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


def _update_problem(agent: Any, state: Any, taken_names: set[str]) -> str | None:
    obs, actions = blank_observation(agent.task, _ROWS), agent.task.spec.action_size
    batch = Batch(obs, jnp.zeros((_ROWS, actions)), jnp.zeros(_ROWS), obs)
    result = update_once(agent, state, batch, Progress.none(), jax.random.key(0))
    if type(result) is not tuple or len(result) != 2 or not isinstance(result[1], dict):
        return at_method(
            agent, "update", "update must return the state and a dictionary of metrics"
        )
    after, metrics = result
    layouts = [jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree) for tree in (state, after)]
    if layouts[0] != layouts[1]:
        problem = "update returns a state with other fields, shapes or types than init does"
    elif missing := sorted({"critic_loss", *agent.vital_metrics} - metrics.keys()):
        problem = f"update's metrics lack {', '.join(missing)}"
    elif arrays := [name for name, values in metrics.items() if jnp.ndim(values)]:
        problem = f"metrics must be scalars: {arrays}"
    elif taken := sorted(metrics.keys() & taken_names):
        problem = f"the run itself logs {', '.join(taken)}: rename yours"
    else:
        return None
    return at_method(agent, "update", problem)
