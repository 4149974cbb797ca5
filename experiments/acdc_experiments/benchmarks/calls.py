"""The time of each call from Python, beside the bare work that it cannot avoid."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acdc_envs.registry import make
from acdc_envs.task import Observation
from acdc_experiments.benchmarks.measuring import Effort, Rows, apart, in_turns, seconds
from acdc_experiments.rows import Row
from acdc_jax import loop
from acdc_jax.config.config import Config
from acdc_jax.loop.episodes import EpisodeTrainer, RunState
from acdc_jax.policy.loading import load_policy
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.policy.stored_run import load_run
from acdc_jax.runs import transfer
from acdc_jax.runs.run import Run

_POLICIES = ("fetch_pick_and_place", "hand_block_full")
_BATCHES = (1, 1024)
_ACTIONS = 200
# The preset and the task of a small checkpoint, and of a large one.
_CHECKPOINTS = (("fast", "fetch_pick_and_place"), ("paper", "hand_block_full"))


def policies(effort: Effort) -> Rows:
    """Yield the time to load each shipped policy, and to act with it beside its bare products."""
    for task in _POLICIES[: 1 if effort.toy else None]:
        apart(_loading, task)  # It compiles.
        yield {"task": task, "call": "load_policy and act"} | apart(_loading, task)
        for batch in _BATCHES:
            row = apart(_acting, task, batch, effort.repeats)
            yield {"task": task, "call": f"act on {batch}"} | row


def checkpoints(effort: Effort) -> Rows:
    """Yield the time to save and to open a run with a full buffer, beside the disk's own."""
    for preset, task in [("smoke", "fetch_reach")] if effort.toy else _CHECKPOINTS:
        both = apart(_saving_and_opening, preset, task, effort.repeats)
        for call in ("save", "load_run"):
            yield {"task": task, "preset": preset, "call": call, "gb": both["gb"]} | both[call]


def _loading(task: str) -> Row:
    """Most of it is traced and loaded only once in a process, so there is no repeat."""
    obs = _observations(task, 1)
    return {"ms": 1000 * seconds(lambda: load_policy(f"trained:{task}")(obs))}


def _acting(task: str, batch: int, repeats: int) -> Row:
    policy, obs = load_policy(f"trained:{task}"), _observations(task, batch)
    arrays = SavedPolicy.of(Path(f"trained:{task}")).arrays
    kernels = [arrays[name] for name in sorted(arrays) if name.endswith("kernel")]
    inputs = np.ones((batch, len(kernels[0])), np.float32)

    def milliseconds(work: Callable[[], Any]) -> float:
        return 1000 * seconds(lambda: [work() for _ in range(_ACTIONS)][-1]) / _ACTIONS

    policy(obs)  # It compiles.
    times = {
        "ms": lambda: milliseconds(lambda: policy(obs)),
        "limit_ms": lambda: milliseconds(lambda: functools.reduce(np.dot, kernels, inputs)),
    }
    return in_turns(times, "ratio", repeats)


def _observations(task: str, batch: int) -> dict[str, np.ndarray]:
    spec, rng = make(task).spec, np.random.default_rng(0)
    sizes = spec.observation_size, spec.goal_size, spec.goal_size
    return {k: rng.normal(size=(batch, n)) for k, n in zip(Observation._fields, sizes, strict=True)}


def _with_full_buffer(trainer: EpisodeTrainer) -> RunState:
    """Noise, since a checkpoint is compressed and real episodes shrink only by a third."""
    state, key = trainer.init(), jax.random.key(0)
    noise = jax.tree.map(lambda field: jax.random.uniform(key, field.shape), state.buffer.episodes)
    size = state.buffer.size + state.buffer.capacity
    return state._replace(buffer=state.buffer._replace(episodes=noise, size=size))


def _saving_and_opening(preset: str, task: str, repeats: int) -> Row:
    folder = Path(tempfile.mkdtemp())  # It goes when the worker does.
    run = Run(Config(task, preset=preset, out=folder / "run", keep="checkpoint", epochs=1))
    states = jax.jit(jax.vmap(_with_full_buffer))(loop.stack([run.trainer]))
    arrays, plain = jax.tree.leaves(transfer.lent(states, 0)), folder / "plain"
    with run.claimed():
        run.begin()

    def save() -> None:
        run.history.append({})
        run.save(functools.partial(transfer.lent, states, 0))

    def write() -> None:
        with plain.open("wb") as file:
            file.writelines(np.ascontiguousarray(array).data for array in arrays)
            os.fsync(file)

    pairs = {
        "save": (save, write),
        "load_run": (lambda: load_run(run.folder.path).buffer, plain.read_bytes),
    }
    save()  # It imports Orbax.
    return {"gb": sum(array.nbytes for array in arrays) / 1e9} | {
        call: in_turns(
            {
                "seconds": functools.partial(seconds, ours),
                "limit_seconds": functools.partial(seconds, bare),
            },
            "ratio",
            repeats,
        )
        for call, (ours, bare) in pairs.items()
    }
