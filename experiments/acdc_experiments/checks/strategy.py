"""Checks of a replay strategy, on made-up episodes that carry their own serial numbers."""

import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.plugins.locations import at_method
from acdc_envs.tasks.gym.task import GymTask
from acdc_experiments.checks import SHAPES, Check, host_callback_problem
from acdc_jax.config.config import Config
from acdc_jax.core.data import Batch, Episodes, Metrics, Progress
from acdc_jax.loop import EpisodeTrainer, stack
from acdc_jax.replay import Strategy
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.endings import plain_ending

_CAPACITY = 10
_WIDTH = 4
_CYCLES = 6
_BATCH = 96
# Far enough into a run for any schedule to have reached its end: 250 of the paper's epochs.
_LATE_EPISODES = 250_000


class Trace(NamedTuple):
    """A strategy's batch and metrics in each cycle, and the range of stored serial numbers."""

    batch: Batch
    metrics: Metrics
    oldest: Any
    newest: Any


class StrategyChecks:
    """The checks of the replay strategy `name` on `task`. Each returns a problem, or None."""

    def __init__(self, name: str, task: str = "fetch_push", **settings: Any) -> None:
        config = Config(task, replay=name, preset="smoke", backend="native", **settings)
        self._trainer = cast(EpisodeTrainer, config.trainer())
        self._task = self._trainer.replay.task

    def all(self) -> dict[str, Check]:
        """Return the checks in order, by the names under which they are reported."""
        return {
            SHAPES: self.shapes,
            "stored episodes only": self.stored_episodes_only,
            "rewards": self.rewards,
            "finite with equal scores, one episode, and late": self.finite,
            "no host callback": self.no_host_callback,
        }

    def shapes(self) -> str | None:
        """Check that a batch has the right fields and shapes, and that the metrics are scalars."""
        spec, batch = self._task.spec, self._traces["moving"].batch
        obs_shapes = [(spec.observation_size,), (spec.goal_size,), (spec.goal_size,)]
        shapes = [*obs_shapes, (spec.action_size,), (), *obs_shapes]
        if batch.sequel is None and self._trainer.replay.return_steps > 1:
            return "return_steps is above 1, and the batch has no sequel: build it with self.batch"
        fields = jax.tree.leaves_with_path(
            batch._replace(sequel=None, terminated=None, lingering=None)
        )
        for (path, field), shape in zip(fields, shapes, strict=True):
            if field.shape[1:] != (_BATCH, *shape):
                name = jax.tree_util.keystr(path)
                problem = f"batch{name} has shape {field.shape[1:]}, not {(_BATCH, *shape)}"
                return at_method(self._trainer.replay, "sample", problem)
        arrays = [
            name for name, values in self._traces["moving"].metrics.items() if values.ndim != 1
        ]
        if arrays:
            return at_method(self._trainer.replay, "metrics", f"metrics must be scalars: {arrays}")
        return None

    def stored_episodes_only(self) -> str | None:
        """Check that no transition is drawn from an empty or overwritten slot of the buffer."""
        for case, trace in self._traces.items():
            serials = trace.batch.obs.observation[..., 0]
            if np.any((serials < trace.oldest[:, None]) | (serials > trace.newest[:, None])):
                problem = f"it drew an empty or overwritten slot ({case} episodes)"
                return at_method(self._trainer.replay, "sample", problem)
        return None

    def rewards(self) -> str | None:
        """Check that each reward is the task's for the next achieved goal and the batch's goal."""
        batch = self._traces["moving"].batch
        expected = jax.vmap(self._task.replay_reward)(
            batch.next_obs.achieved_goal, batch.obs.desired_goal
        )
        if not np.allclose(batch.reward, expected, atol=1e-5):
            return "rewards are not those of the next state and the batch's goal"
        return None

    def finite(self) -> str | None:
        """Check that batches and metrics are finite, also with still or few episodes, or late."""
        for case, trace in self._traces.items():
            for path, leaf in jax.tree.leaves_with_path(trace):
                if not np.isfinite(leaf).all():
                    return f"{jax.tree_util.keystr(path)[1:]} is not finite ({case} episodes)"
        return None

    def no_host_callback(self) -> str | None:
        """Check that the strategy never calls the host, which would stall a GPU."""
        if isinstance(self._task, GymTask):  # Its rewards come from the host, with any strategy.
            return None
        return host_callback_problem(_exercise, self._trainer.replay, 0.02, _WIDTH, 0)

    @functools.cached_property
    def _traces(self) -> dict[str, Trace]:
        """The cases run side by side under `vmap`, as the runs of a sweep would."""
        cases = {
            "moving": (0.02, _WIDTH, 0),
            "still": (0.0, _WIDTH, 0),
            "single": (0.02, 1, 0),
            "late": (0.02, _WIDTH, _LATE_EPISODES),
        }
        strategies = stack([self._trainer] * len(cases)).replay
        arguments = map(jnp.array, zip(*cases.values(), strict=True))
        traces = jax.device_get(jax.jit(jax.vmap(_exercise))(strategies, *arguments))
        return {case: jax.tree.map(lambda x, i=i: x[i], traces) for i, case in enumerate(cases)}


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


def _exercise(strategy: Strategy, speed: Any, kept: Any, episodes_before: Any) -> Trace:
    """Cycles of every hook in the loop's order, storing `kept` episodes in each."""

    def cycle(carry: tuple[Any, Buffer], number: jax.Array) -> tuple[tuple[Any, Buffer], Trace]:
        state, buffer = carry
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), number), 4)
        progress = Progress(episodes_before + number * _WIDTH, number, number)
        episodes = made_up_episodes(
            strategy, number * kept + 1 + jnp.arange(_WIDTH), speed, keys[0]
        )
        buffer, slots = buffer.insert(episodes, jnp.arange(_WIDTH) < kept)
        state = strategy.observe(state, buffer, episodes, slots, progress, keys[1])
        state, batch = strategy.sample(state, buffer, _BATCH, progress, keys[2])
        state = strategy.update(state, buffer, progress, keys[3])
        state = strategy.after_updates(state, buffer, progress, keys[3:])
        newest = (number + 1) * kept
        trace = Trace(batch, strategy.metrics(state, buffer), newest - buffer.size + 1, newest)
        return (strategy.end_epoch(state, jnp.ones(())), buffer), trace

    buffer = Buffer.empty(strategy.task.spec, _CAPACITY)
    start = strategy.init(_CAPACITY, jax.random.key(0)), buffer
    return jax.lax.scan(cycle, start, jnp.arange(_CYCLES))[1]
