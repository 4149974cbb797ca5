"""Checks of a replay strategy, on made-up episodes that carry their own serial numbers."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.plugins.locations import expect
from acdc_envs.tasks.gym.task import GymTask
from acdc_experiments.checks import SHAPES, Check, Exercise
from acdc_jax.config.config import Config
from acdc_jax.core.data import Batch, Episodes, Progress
from acdc_jax.core.trees import named_leaves
from acdc_jax.loop import EpisodeTrainer
from acdc_jax.replay import Strategy
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.endings import plain_ending

_CAPACITY = 10
_WIDTH = 4
_CYCLES = 6
_BATCH = 96
_USUAL = "moving episodes"
# Each case's speed, the episodes that a cycle stores, and those that came before the first cycle.
_CASES = {
    _USUAL: (0.02, _WIDTH, 0),
    "still episodes": (0.0, _WIDTH, 0),
    "single episodes": (0.02, 1, 0),
    "late episodes": (0.02, _WIDTH, 250_000),  # Any schedule has then reached its end.
}


def strategy_checks(name: str, task: str = "fetch_push", **settings: Any) -> dict[str, Check]:
    """Return the checks of the replay strategy `name` on `task`, in order."""
    config = Config(task, replay=name, preset="smoke", backend="native", **settings)
    strategy = cast(EpisodeTrainer, config.trainer()).replay
    exercise, spec = Exercise(strategy, _exercise, _CASES), strategy.task.spec

    def shapes() -> None:
        batch = exercise.results[_USUAL]["batch"]
        problem = "return_steps is above 1, and the batch has no sequel: build it with self.batch"
        expect(batch.sequel is not None or strategy.return_steps == 1, problem)
        obs_shapes = [(spec.observation_size,), (spec.goal_size,), (spec.goal_size,)]
        shapes = [*obs_shapes, (spec.action_size,), (), *obs_shapes]
        fields = named_leaves(Batch(*batch[:4]))
        for (name, field), shape in zip(fields.items(), shapes, strict=True):
            problem = f"batch.{name} has shape {field.shape[1:]}, not {(_BATCH, *shape)}"
            expect(field.shape[1:] == (_BATCH, *shape), problem, strategy, "sample")
        exercise.scalar_metrics()

    def stored_episodes_only() -> None:
        for case, result in exercise.results.items():
            problem = f"it drew an empty or overwritten slot ({case})"
            expect(not result["is_stale"].any(), problem, strategy, "sample")

    def rewards() -> None:
        batch = exercise.results[_USUAL]["batch"]
        goals = batch.next_obs.achieved_goal, batch.obs.desired_goal
        agree = np.allclose(batch.reward, jax.vmap(strategy.task.replay_reward)(*goals), atol=1e-5)
        expect(agree, "rewards are not those of the next state and the batch's goal")

    is_on_host = isinstance(strategy.task, GymTask)  # Its rewards are, with any strategy.
    return {
        SHAPES: shapes,
        "stored episodes only": stored_episodes_only,
        "rewards": rewards,
        "finite with equal scores, one episode, and late": exercise.finite,
        "no host callback": lambda: None if is_on_host else exercise.no_host_callback(),
    }


def made_up_episodes(
    strategy: Strategy, serials: jax.Array, speed: Any, key: jax.Array
) -> Episodes:
    """Return an episode of `strategy`'s task for each of `serials`, without any physics.

    The achieved goal takes a random walk near the table, with steps of about `speed`. Every entry
    of an observation is its episode's serial number.
    """
    spec, count = strategy.task.spec, len(serials)
    walk_key, goal_key = jax.random.split(key)
    steps = speed * jax.random.normal(walk_key, (count, spec.horizon + 1, spec.goal_size))
    return Episodes(
        observation=serials[:, None, None] * jnp.ones((spec.horizon + 1, spec.observation_size)),
        achieved_goal=0.5 + jnp.cumsum(steps, axis=1),
        action=jnp.zeros((count, spec.horizon, spec.action_size)),
        desired_goal=0.5 + 5 * speed * jax.random.normal(goal_key, (count, spec.goal_size)),
        ending=plain_ending(spec, count),
    )


def _exercise(strategy: Strategy, speed: Any, kept: Any, episodes_before: Any) -> dict:
    """Cycles of every hook in the loop's order, storing `kept` episodes in each."""

    def cycle(carry: tuple[Any, Buffer], number: jax.Array) -> tuple[tuple[Any, Buffer], dict]:
        state, buffer = carry
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), number), 4)
        progress = Progress(episodes_before + number * _WIDTH, number, number)
        episodes = made_up_episodes(
            strategy, number * kept + 1 + jnp.arange(_WIDTH), speed, keys[0]
        )
        buffer, slots = buffer.insert(episodes, jnp.arange(_WIDTH) < kept)
        state = strategy.observe(state, buffer, episodes, slots, progress, keys[1])
        state, batch = strategy.sample(state, buffer, _BATCH, progress, keys[2])
        state = strategy.feedback(state, batch, speed * jnp.arange(_BATCH))
        state = strategy.update(state, buffer, progress, keys[3])
        state = strategy.after_updates(state, buffer, progress, keys[3:])
        ages = (number + 1) * kept - batch.obs.observation[..., 0]
        is_stale = jnp.any((ages < 0) | (ages >= buffer.size))
        result = {"batch": batch, "metrics": strategy.metrics(state, buffer), "is_stale": is_stale}
        return (strategy.end_epoch(state, jnp.ones(())), buffer), result

    buffer = Buffer.empty(strategy.task.spec, _CAPACITY)
    start = strategy.init(_CAPACITY, jax.random.key(0)), buffer
    return jax.lax.scan(cycle, start, jnp.arange(_CYCLES))[1]
