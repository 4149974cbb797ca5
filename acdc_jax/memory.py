"""How much memory a wave needs, from shapes alone, and how much there is."""

import functools
import os
import resource
import sys
from typing import Any, NamedTuple

import jax
import psutil

from acdc_envs.robot import MujocoTask
from acdc_jax.loop import OffPolicyTrainer, Trainer
from acdc_jax.replay.buffer import Buffer

_FLOAT = 4
# What follows is fitted to XLA's own accounts.
_ACTIVATIONS_PER_NETWORK = 2
# One episode's share of an MJX step of the Block, the largest port. Push takes half as much.
_PHYSICS_BYTES = 110_000
# Python, the libraries and the compiler, which share the memory when the device is a CPU.
_PROCESS_BYTES = {"native": 1.35e9, "mjx": 2.3e9, "warp": 2.3e9}


class Footprint(NamedTuple):
    fixed: int
    per_run: int

    def of(self, runs: int) -> int:
        return self.fixed + runs * self.per_run

    def most_runs_in(self, budget: float) -> int:
        return max(0, int((budget - self.fixed) // self.per_run))


def footprint(trainer: Trainer) -> Footprint:
    """Peak bytes on the device. Nothing is compiled, and no physics is traced."""
    schedule, task = trainer.schedule, trainer.schedule.task
    episode = _bytes(jax.eval_shape(lambda: Buffer.empty(task.spec, 1)))
    agent, capacity = _state_bytes(trainer.agent), schedule.stored_steps // task.spec.horizon
    state = agent + _state_bytes(trainer.teacher) + capacity * episode
    if isinstance(trainer, OffPolicyTrainer):
        state += _state_bytes(trainer.replay, capacity)

    units = trainer.agent.hidden_size * trainer.agent.hidden_layers
    learning = agent + 3 * _ACTIVATIONS_PER_NETWORK * schedule.batch_size * units * _FLOAT
    on_device = isinstance(task, MujocoTask) and task.backend != "native"
    simulating = schedule.num_envs * (2 * episode + on_device * _PHYSICS_BYTES)
    # Saving and restoring copy one run at a time.
    fixed = state
    if jax.default_backend() == "cpu":
        fixed += state + int(_PROCESS_BYTES[task.backend])
    return Footprint(fixed, state + learning + simulating)


def available_bytes() -> int:
    """What a wave may take: most of JAX's pool on a GPU, or of the machine's or job's memory."""
    if stats := jax.devices()[0].memory_stats():
        return int(0.9 * stats["bytes_limit"])
    allotted = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) * 2**20
    return int(0.8 * (allotted or psutil.virtual_memory().total))


def peak_bytes() -> int:
    """The most that this process has held so far: on its GPU, or else in main memory."""
    if stats := jax.devices()[0].memory_stats():
        return int(stats["peak_bytes_in_use"])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _state_bytes(component: Any, *sizes: int) -> int:
    """Of what a component's `init` gives. Traced settings cannot change it."""
    return _bytes_for(jax.tree.structure(component), *sizes)


@functools.cache
def _bytes_for(structure: Any, *sizes: int) -> int:
    component = jax.tree.unflatten(structure, [1.0] * structure.num_leaves)
    return _bytes(jax.eval_shape(lambda part: part.init(*sizes, jax.random.key(0)), component))


def _bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
