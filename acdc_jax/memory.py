"""How much memory a wave needs, from shapes alone, and how much there is."""

import ctypes
import dataclasses
import functools
import platform
import resource
import sys
from typing import Any, NamedTuple

import jax

from acdc_envs.devices import Device, local_device
from acdc_envs.errors import UsageError
from acdc_envs.physics import BACKENDS
from acdc_envs.robot import MujocoTask
from acdc_jax.loop import OffPolicyTrainer, Trainer
from acdc_jax.replay.buffer import Buffer

# The most that saving or restoring holds on the device, beside the state.
TRANSFER_BYTES = 64 * 2**20
_FLOAT = 4
_SIZES = ("buffer_size", "num_envs", "batch_size", "steps_per_cycle")
# What follows is fitted to XLA's own accounts.
_ACTIVATIONS_PER_NETWORK = 2
# One episode's share of an MJX step of the Block, the largest port. Push takes half as much.
_PHYSICS_BYTES = 110_000
# Python, the libraries and the compiler, which share the memory when the device is a CPU.
_PROCESS_BYTES, _BYTES_TO_COMPILE_PHYSICS = 1_350_000_000, 950_000_000


class Footprint(NamedTuple):
    fixed: int
    per_run: int

    def of(self, runs: int) -> int:
        return self.fixed + runs * self.per_run

    def most_runs_in(self, budget: float) -> int:
        return max(0, int((budget - self.fixed) // self.per_run))


def state_bytes(trainer: Trainer) -> int:
    """Return the size of the arrays that one run keeps between epochs, and saves."""
    schedule, task = trainer.schedule, trainer.schedule.task
    episode = _bytes(jax.eval_shape(lambda: Buffer.empty(task.spec, 1)))
    agent, capacity = _state_bytes(trainer.agent), schedule.stored_steps // task.spec.horizon
    state = agent + _state_bytes(trainer.teacher) + capacity * episode
    if isinstance(trainer, OffPolicyTrainer):
        state += _state_bytes(trainer.replay, capacity)
    return state


def footprint(trainer: Trainer, device: Device | None = None) -> Footprint:
    """Peak bytes on the device. Nothing is compiled, and no physics is traced."""
    schedule, task = trainer.schedule, trainer.schedule.task
    episode = _bytes(jax.eval_shape(lambda: Buffer.empty(task.spec, 1)))
    agent, state = _state_bytes(trainer.agent), state_bytes(trainer)
    units = trainer.agent.hidden_size * trainer.agent.hidden_layers
    learning = agent + 3 * _ACTIVATIONS_PER_NETWORK * schedule.batch_size * units * _FLOAT
    on_device = isinstance(task, MujocoTask) and BACKENDS[task.backend].on_device
    simulating = schedule.num_envs * (2 * episode + on_device * _PHYSICS_BYTES)
    fixed = TRANSFER_BYTES
    if (device or local_device()).platform == "cpu":
        fixed += 2 * state + _PROCESS_BYTES + on_device * _BYTES_TO_COMPILE_PHYSICS
    return Footprint(fixed, state + learning + simulating)


def require_room(trainer: Trainer, name: str, budget: float, device: Device | None = None) -> None:
    """For one run alone. If there is none, name the setting that takes the most."""
    if (needed := footprint(trainer, device).of(1)) <= budget:
        return

    def when_halved(setting: str) -> int:
        part = "agent" if setting == "hidden_size" else "schedule"
        whole = getattr(trainer, part)
        halved = dataclasses.replace(whole, **{setting: getattr(whole, setting) // 2 + 1})
        return footprint(trainer._replace(**{part: halved}), device).of(1)

    sizes = [size for size in _SIZES if hasattr(trainer.schedule, size)]
    raise UsageError(
        f"one run of {name} needs {needed / 1e9:.1f} GB, and there are {budget / 1e9:.1f}: "
        f"lower {min([*sizes, 'hidden_size'], key=when_halved)}"
    )


def total_bytes() -> int:
    """JAX's pool on a GPU, or else the job's or the machine's memory."""
    return local_device().memory_bytes


def available_bytes(device: Device | None = None) -> int:
    """What a wave may take."""
    device = device or local_device()
    return int((0.8 if device.platform == "cpu" else 0.9) * device.memory_bytes)


def peak_bytes() -> int:
    """The most that this process has held so far: on its GPU, or else in main memory."""
    if stats := jax.devices()[0].memory_stats():
        return int(stats["peak_bytes_in_use"])
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release_freed() -> None:
    """Each of Orbax's saves has new threads, and glibc would keep what every one of them freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _state_bytes(component: Any, *sizes: int) -> int:
    """Of what a component's `init` gives. Traced settings cannot change it."""
    return _bytes_for(jax.tree.structure(component), *sizes)


@functools.cache
def _bytes_for(structure: Any, *sizes: int) -> int:
    component = jax.tree.unflatten(structure, [1.0] * structure.num_leaves)
    return _bytes(jax.eval_shape(lambda part: part.init(*sizes, jax.random.key(0)), component))


def _bytes(shapes: Any) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
