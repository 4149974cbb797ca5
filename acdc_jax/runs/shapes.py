"""Finding slips in a user's task, agent or networks by tracing them, before anything is written."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.errors import UsageError
from acdc_envs.plugins import shapes as task_shapes
from acdc_envs.plugins.inheritance import USES
from acdc_envs.plugins.locations import expect, explain, is_ours, problem_in
from acdc_envs.task import Outcome
from acdc_jax.agents.off_policy import needs_q_network
from acdc_jax.core.data import ERRORS, Batch, Metrics, Progress, Steps, blank_observation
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
    learners = agent, getattr(agent, "critic_network", None)
    uses = [use for use in USES if any(getattr(part, use, None) for part in learners)]
    of_task = ["pose_inputs", "coasting_model"] if "lookahead" in uses else ["pose_inputs"]
    uses += [use for use in of_task if getattr(task, use, False)]
    task_shapes.require_shapes(task, agent.replays, trainer.teacher.needs_context_space, uses)
    parts = [agent, *([agent.actor_network, agent.critic_network] if agent.replays else [])]
    is_users = not all(is_ours(type(part).__module__) for part in parts)
    problem = problem_in(check_agent, trainer) if is_users else None
    if not problem and trainer.teacher.needs_values:
        problem = problem_in(check_value, agent)
    if not problem and getattr(getattr(trainer, "replay", None), "takes_feedback", False):
        problem = problem_in(_trace, _check_feedback, agent)
    if problem:
        raise UsageError(f"the agent cannot be trained. {problem.rstrip('.')}")


def check_agent(trainer: Trainer) -> None:
    """Raise an error for the first slip in the trainer's agent or networks."""

    def check(agent: Any, state: Any) -> None:
        check_state(agent, state)
        if agent.replays:
            _check_networks(agent)
        _check_acting(agent, state)
        _check_update(agent, state, _names_of_others(trainer))

    _trace(check, trainer.agent)


def check_value(agent: Any) -> None:
    """Raise `UsageError` if `agent` cannot give a teacher the value of an observation."""

    def check(agent: Any, state: Any) -> None:
        shape = agent.value(state, blank_observation(agent.task)).shape
        expect(shape == (), f"it gives shape {shape}, and must give a scalar")

    problem = problem_in(_trace, check, agent)
    expect(not problem, f"`value`, which calls `q_value` by default, fails: {problem}")


def check_state(part: Any, state: Any) -> None:
    """Raise `UsageError` if the `state` of `part` holds a random key, which cannot be saved."""
    keys = [jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)]
    expect(not any(keys), "the state holds a random key: use each method's own", part, "init")


def _trace(check: Callable[[Any, Any], None], agent: Any) -> None:
    """Run `check` on the agent and its state, with its float settings traced as in training."""
    try:
        jax.eval_shape(check, agent, jax.eval_shape(lambda own: own.init(jax.random.key(0)), agent))
    except KeyError as error:
        if getattr(agent, "lookahead", None) and error.args == ("actor",):
            advice = needs_q_network(agent, "reads a target actor")
            raise UsageError(f"{explain(error)}. {advice}") from error
        raise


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


def _check_networks(agent: Any) -> None:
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
        problem = f"forward gives shape {shape} for {_ROWS} rows and outputs={outputs}"
        wanted = _ROWS, outputs
        expect(shape == wanted, f"{problem}, and must give {wanted}", network, "forward")


def _check_acting(agent: Any, state: Any) -> None:
    obs, wanted = blank_observation(agent.task), (agent.task.spec.action_size,)
    arguments = {"action": (obs,), "explore": (obs, Progress.none(), jax.random.key(0))}
    for name, rest in arguments.items():
        shape = jax.eval_shape(getattr(agent, name), state, *rest).shape
        expect(shape == wanted, f"{name} gives shape {shape}, and must give {wanted}", agent, name)


def _blank_batch(agent: Any) -> Batch:
    obs, actions = blank_observation(agent.task, _ROWS), agent.task.spec.action_size
    return Batch(obs, jnp.zeros((_ROWS, actions)), jnp.zeros(_ROWS), obs)


def _check_feedback(agent: Any, state: Any) -> None:
    batch = _blank_batch(agent)._replace(weights=jnp.ones(_ROWS))
    _, metrics = agent.update(state, batch, Progress.none(), jax.random.key(0))
    problem = "the replay strategy needs its errors: take its loss with `batch.weighted_mean`"
    expect(ERRORS in metrics, problem, agent, "update")


def _check_update(agent: Any, state: Any, taken_names: set[str]) -> None:
    result = update_once(agent, state, _blank_batch(agent), Progress.none(), jax.random.key(0))
    blamed = agent, "update"
    is_pair = type(result) is tuple and len(result) == 2 and isinstance(result[1], dict)
    expect(is_pair, "update must return the state and a dictionary of metrics", *blamed)
    after, metrics = result
    layouts = [jax.tree.map(lambda leaf: (leaf.shape, leaf.dtype), tree) for tree in (state, after)]
    problem = "update returns a state with other fields, shapes or types than init does"
    expect(layouts[0] == layouts[1], problem, *blamed)
    own = "critic_loss" if agent.estimates_returns or "critic_loss" in metrics else "actor_loss"
    missing = sorted({own, *agent.vital_metrics} - metrics.keys())
    expect(not missing, f"update's metrics lack {', '.join(missing)}", *blamed)
    arrays = [name for name, values in metrics.items() if jnp.ndim(values)]
    expect(not arrays, f"metrics must be scalars: {arrays}", *blamed)
    taken = sorted(metrics.keys() & taken_names)
    expect(not taken, f"the run itself logs {', '.join(taken)}: rename yours", *blamed)
