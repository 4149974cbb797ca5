"""The walker's steps a second beside Box2D's: random actions, with resets and observations."""

import contextlib
import functools
import time

import jax
import numpy as np

from acdc_envs.machine.devices import usable_cores
from acdc_envs.registry import make
from acdc_experiments.benchmarks.measuring import (
    Effort,
    Rows,
    compile_timed,
    seconds,
    summary,
)
from acdc_experiments.processes import Worker
from acdc_experiments.rows import Row
from acdc_jax.episodes.streams import Streams

_STRETCH, _SEGMENTS = 32, 10


def beside_box2d(effort: Effort) -> Rows:
    """Yield the steps a second of our walker and of Box2D's, each summed over the CPU's cores.

    Neither uses a second core well, so each runs in one process for each core.
    """
    copies = 1 if effort.toy else usable_cores()
    ours = functools.partial(speed, 2 if effort.toy else 256, effort.repeats)
    rows: list[Row] = []
    for name, measure in {"ours": ours, "box2d": functools.partial(_box2d, effort)}.items():
        with contextlib.ExitStack() as cleanup:
            on_cpus = (Worker(measure, JAX_PLATFORMS="cpu") for _ in range(copies))
            workers = [cleanup.enter_context(worker) for worker in on_cpus]
            parts: list[Row] = [worker.result() | {"peak_gb": worker.peak_gb} for worker in workers]
        rates = {key: sum(part[key] for part in parts) for key in parts[0] if "per_second" in key}
        rows.append({"simulator": name, "processes": copies} | parts[0] | rates)
        yield rows[-1] | {"ours_over_this": rows[0]["steps_per_second"] / rates["steps_per_second"]}


def speed(width: int, repeats: int) -> Row:
    """Return a row with the median steps a second of `width` walkers, over `repeats` timings."""
    task = make("walker_trivial")

    def act(_: object, key: jax.Array) -> jax.Array:
        return jax.random.uniform(key, (task.spec.action_size,), minval=-1)

    def propose(_: jax.Array, key: jax.Array) -> jax.Array:
        return task.sample_context(key)

    @jax.jit
    def run(key: jax.Array) -> jax.Array:
        def segment(streams: Streams, key: jax.Array) -> tuple[Streams, jax.Array]:
            streams, seen, _ = streams.advance(task, act, propose, _STRETCH, key)
            return streams, seen.next_obs.observation.sum()

        start = Streams.start(task, width, propose, key)
        return jax.lax.scan(segment, start, jax.random.split(key, _SEGMENTS))[1]

    compiled, compile_seconds = compile_timed(run, key := jax.random.key(0))
    passed = bool(np.isfinite(compiled(key)).all())
    rates = [width * _STRETCH * _SEGMENTS / seconds(lambda: compiled(key)) for _ in range(repeats)]
    rest = {"compile_seconds": compile_seconds, "passed": passed}
    return {"width": width} | summary("steps_per_second", rates) | rest


def _box2d(effort: Effort) -> Row:
    """Also the rate of its physics alone, without the lidar and the rest that Python does."""
    from acdc_experiments.fidelity.box2d_walker import Box2dWalker

    rng, task = np.random.default_rng(0), make("walker_trivial")
    steps, whole, alone = 200 if effort.toy else 30_000, [], []
    assert task.context_space is not None
    for _ in range(effort.repeats):
        started, in_physics, ended = time.perf_counter(), 0.0, True
        for step, action in enumerate(rng.uniform(-1, 1, (steps, 4))):
            if ended or step % (_STRETCH * _SEGMENTS) == 0:
                height, gap = rng.uniform(*task.context_space[:2])
                walker = Box2dWalker(14 / 30 * rng.normal(height, 0.1, 177).clip(0.05), gap)
            ended = walker.step(action)[1]
            walker.observation()
            in_physics += walker.step_seconds
        whole.append(steps / (time.perf_counter() - started))
        alone.append(steps / in_physics)
    rest = {"physics_steps_per_second": float(np.median(alone))}
    return {"width": 1} | summary("steps_per_second", whole) | rest
