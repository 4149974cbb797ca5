"""Control steps a second under random actions, observations included and resets left out."""

import time
from typing import Any, Self

import jax
import numpy as np

from acdc_envs.adapters.stock import make_stock
from acdc_envs.faults import checked_faults
from acdc_envs.machine.devices import usable_cores
from acdc_envs.physics.native import NativePhysics
from acdc_envs.registry import make
from acdc_envs.robot import MujocoTask
from acdc_envs.task import State, Task
from acdc_experiments.benchmarks.measuring import (
    Effort,
    Rows,
    apart,
    seconds,
    summary,
)
from acdc_experiments.rows import Row
from acdc_jax.episodes.playing import episode_keys

# One task for each model of the paper's.
TASKS = ("fetch_push", "hand_reach", "hand_block_full", "hand_egg_full", "hand_pen_rotate")


def beside_peers(effort: Effort) -> Rows:
    """Yield each task's steps a second in our port, in stock Gymnasium-Robotics and in EnvPool."""
    for name in TASKS[:1] if effort.toy else TASKS:
        rows = [apart(measure, name, effort) for measure in (our_speed, stock_speed, _envpool)]
        for row in rows:
            ratio = rows[0]["steps_per_second"] / row["steps_per_second"]
            yield {"task": name, **row, "ours_over_this": ratio}


def mjx_beside_native(effort: Effort) -> Rows:
    """Yield each task's speed on both backends, and their ratio in steps a CPU second."""
    for name in TASKS[:1] if effort.toy else TASKS:
        width = 2 if effort.toy else 64
        mjx, native = (apart(our_speed, name, effort, on, width) for on in ("mjx", "native"))
        ratio = mjx["steps_per_cpu_second"] / native["steps_per_cpu_second"]
        yield {"task": name, **mjx, "mjx_over_native": ratio}
        yield {"task": name, **native}


class SpeedTimer:
    """A timer of `width` parallel episodes of `task`, over `steps` random actions.

    Making one traces its programs. They can then be compiled on any thread.
    """

    def __init__(self, task: Task, width: int, steps: int) -> None:
        def run(state: State, actions: jax.Array) -> State:
            return jax.lax.scan(lambda s, a: (jax.vmap(task.step)(s, a), None), state, actions)[0]

        self._task, self._keys = task, episode_keys(width, seed=0)
        self._actions = jax.device_put(random_actions(task, steps, width))
        start = jax.jit(jax.vmap(task.start)).lower(self._keys)
        self._programs: list = [start, jax.jit(run).lower(start.out_info, self._actions)]

    def compile(self) -> Self:
        """Compile the programs, and return this timer, which is then ready for `speed`."""
        started = time.perf_counter()
        self._programs = [program.compile() for program in self._programs]
        self._compile_seconds = time.perf_counter() - started
        return self

    def speed(self, repeats: int) -> Row:
        """Return a row with the steps a second, which is the median of `repeats` timings."""
        task, (start, run), (steps, width, _) = self._task, self._programs, self._actions.shape
        first = start(self._keys)
        checked_faults(task, run(first, self._actions))
        before, cpu_before = _seconds_in_mujoco(task), time.process_time()
        times = [seconds(lambda: run(first, self._actions)) for _ in range(repeats)]
        cpu_seconds = time.process_time() - cpu_before
        return {
            "simulator": task.backend,
            "width": width,
            **summary("steps_per_second", [width * steps / took for took in times]),
            "steps_per_cpu_second": repeats * width * steps / cpu_seconds,
            "compile_seconds": self._compile_seconds,
            "share_in_c_mujoco": (_seconds_in_mujoco(task) - before) / sum(times),
        }


def stock_speed(name: str, effort: Effort, episodes: int = 10) -> Row:
    """Return a row with the steps a second of the stock task `name`, over `episodes` at a time."""
    task = make(name)
    actions = random_actions(task, 1 if effort.toy else episodes, task.spec.horizon)
    with make_stock(task) as env:
        env.reset(seed=0)
        rates = [gymnasium_rate(env, actions) for _ in range(effort.repeats)]
    return {"simulator": "stock", "width": 1} | summary("steps_per_second", rates)


def our_speed(name: str, effort: Effort, backend: str = "auto", width: int = 0) -> Row:
    """Return a row with the steps a second of our task `name`, over whole episodes."""
    task = make(name, backend)
    width = width or (4 if effort.toy else 128 if task.backend == "native" else 4096)
    return SpeedTimer(task, width, task.spec.horizon).compile().speed(effort.repeats)


def _envpool(name: str, effort: Effort) -> Row:
    import envpool

    task, width = make(name), 2 if effort.toy else 16 * usable_cores()
    assert task.stock_id is not None
    pool = envpool.make_gymnasium(task.stock_id, num_envs=width, num_threads=usable_cores())
    actions = random_actions(task, 1, task.spec.horizon, width)
    rates = [gymnasium_rate(pool, actions) for _ in range(effort.repeats)]
    return {"simulator": "envpool", "width": width} | summary("steps_per_second", rates)


def gymnasium_rate(env: Any, episodes: np.ndarray) -> float:
    """Return the steps a second of a Gymnasium `env`, which is reset before each of `episodes`."""

    def seconds_of(actions: np.ndarray) -> float:
        env.reset()
        return seconds(lambda: [env.step(action)[1] for action in actions])

    return episodes[..., 0].size / sum(map(seconds_of, episodes))


def _seconds_in_mujoco(task: Task) -> float:
    is_native = isinstance(task, MujocoTask) and isinstance(task.physics, NativePhysics)
    return task.physics.seconds_stepping if is_native else 0.0  # type: ignore[attr-defined]


def random_actions(task: Task, *shape: int) -> np.ndarray:
    """Return an array of `shape` whose entries are uniform actions, always the same."""
    actions = np.random.default_rng(0).uniform(-1, 1, (*shape, task.spec.action_size))
    return actions.astype(np.float32)
