"""Timings. Each is the median of several repeats, and leaves compilation out."""

import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.physics.native import usable_cores
from acdc_envs.stock import make_stock
from acdc_envs.task import State, Task
from acdc_experiments.checks.strategy import made_up_episodes
from acdc_jax.config import Config
from acdc_jax.data import Episodes, Progress
from acdc_jax.evaluation import episode_keys
from acdc_jax.loop import RunState, Trainer, stack

_FILLED_AT_ONCE = 2000


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def physics_speed(task: Task, width: int, steps: int, repeats: int) -> dict[str, float]:
    """Control steps a second under random actions, observations included, from fresh starts."""
    first = jax.jit(jax.vmap(task.start))(episode_keys(width, seed=0))
    actions = jax.random.uniform(
        jax.random.key(0), (steps, width, task.spec.action_size), minval=-1
    )

    @jax.jit
    def run(state: State, actions: jax.Array) -> State:
        return jax.lax.scan(lambda s, a: (jax.vmap(task.step)(s, a), None), state, actions)[0]

    started = time.perf_counter()
    compiled = run.lower(first, actions).compile()
    compile_seconds = time.perf_counter() - started
    faults = task.faults(compiled(first, actions))
    task.raise_on_faults({name: float(count.sum()) for name, count in faults.items()})
    median = np.median([seconds(lambda: compiled(first, actions)) for _ in range(repeats)])
    return {"steps_per_second": width * steps / float(median), "compile_seconds": compile_seconds}


def stock_speed(task: Task, episodes: int, repeats: int) -> float:
    """The same for one stock Gymnasium process. Its resets are not timed."""
    rng, spec = np.random.default_rng(0), task.spec
    with make_stock(task) as env:

        def episode_seconds() -> float:
            env.reset(seed=int(rng.integers(2**31)))
            actions = rng.uniform(-1, 1, (spec.horizon, spec.action_size))
            return seconds(lambda: [env.step(action)[1] for action in actions])

        totals = [sum(episode_seconds() for _ in range(episodes)) for _ in range(repeats)]
    return episodes * spec.horizon / float(np.median(totals))


def envpool_speed(task: Task, width: int, repeats: int) -> float:
    """The same for EnvPool, with a thread for each core. Its resets are not timed."""
    import envpool  # The `peers` extra.

    assert task.stock_id is not None
    pool = envpool.make_gymnasium(task.stock_id, num_envs=width, num_threads=usable_cores())
    shape = task.spec.horizon, width, task.spec.action_size
    actions = np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)

    def episode_seconds() -> float:
        pool.reset()
        return seconds(lambda: [pool.step(action)[1] for action in actions])

    median = np.median([episode_seconds() for _ in range(repeats)])
    return width * task.spec.horizon / float(median)


class UpdateTimer:
    """Times all of a cycle but the physics: storing, scoring, sampling and gradient steps.

    The buffer is full of random walks, and every warm-up is over.
    """

    def __init__(self, config: Config) -> None:
        trainer = config.trainer()
        self._updates = trainer.schedule.updates_per_cycle
        self._runs = stack([trainer])
        self._state = jax.jit(jax.vmap(_filled))(self._runs)
        self._cycle = (
            jax.jit(jax.vmap(_learn), donate_argnums=1).lower(self._runs, self._state).compile()
        )

    def seconds_per_update(self) -> float:
        def cycle() -> RunState:
            self._state = self._cycle(self._runs, self._state)
            return self._state

        return seconds(cycle) / self._updates


def _filled(trainer: Trainer) -> RunState:
    capacity = trainer.schedule.capacity
    count = min(capacity, _FILLED_AT_ONCE)

    def fill(number: jax.Array, state: RunState) -> RunState:
        key = jax.random.fold_in(jax.random.key(0), number)
        episodes = _walks(trainer, count, key)
        buffer, slots = state.buffer.insert(episodes, jnp.ones(count, bool))
        progress = Progress(*jnp.zeros(3, jnp.int32))
        replay = trainer.replay.observe(state.replay, buffer, episodes, slots, progress, key)
        return RunState(state.agent, replay, buffer)

    return jax.lax.fori_loop(0, -(-capacity // count), fill, trainer.init())


def _learn(trainer: Trainer, state: RunState) -> RunState:
    schedule = trainer.schedule
    progress = Progress(*jnp.array([schedule.capacity, 0, 0]))
    episodes = _walks(trainer, schedule.num_envs, jax.random.key(state.buffer.cursor))
    return trainer.learn(state, episodes, progress)[0]


def _walks(trainer: Trainer, count: int, key: jax.Array) -> Episodes:
    return made_up_episodes(trainer.replay, jax.random.normal(key, (count,)), 0.01, key)
