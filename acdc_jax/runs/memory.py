"""How much memory a wave needs, from shapes alone, and how much there is."""

import ctypes
import dataclasses
import functools
import platform
import sys
from typing import Any, NamedTuple

import jax

from acdc_envs.errors import UsageError
from acdc_envs.machine.devices import Device, local_device
from acdc_envs.physics import BACKENDS
from acdc_envs.robot import MujocoTask
from acdc_jax.host.console import say
from acdc_jax.loop import Trainer, compiles_in_little_memory

try:
    import resource
except ImportError as error:
    raise UsageError("training needs Linux or macOS. On Windows, install it in WSL 2") from error

# The most that saving or restoring holds on the device, beside the state.
TRANSFER_BYTES = 64 * 2**20
_FLOAT = 4
# The settings that memory grows with, each with the part of a trainer that may have it.
_SIZES = {
    "schedule": (
        "buffer_size", "num_envs", "batch_size", "steps_per_cycle", "cycles_per_epoch",
        "episodes_per_epoch", "eval_episodes", "return_steps",
    ),
    "agent": ("hidden_size",),
    "replay": ("relabel_tries", "return_steps"),
    "teacher": ("particles",),
}  # fmt: skip
# What follows is fitted to XLA's own accounts, which `acdc gpu-compile` prints.
_COPIES_OF_ACTIVATIONS, _COPIES_OF_STEPS = 3, 3
_FLOATS_PER_LOGGED_ROW, _FLOATS_PER_UPDATE = 8, 16
# One episode's share of a step on MJX, for each degree of freedom. A CPU fuses less.
_PHYSICS_BYTES = {"gpu": 1500, "cpu": 4000}
# That share grows with the contact slots, and a small model has about as many rows as a robot.
_USUAL_SLOTS, _FEWEST_DEGREES = 24, 15
# Python, the libraries and the compiler, which share the memory when the device is a CPU.
_PROCESS_BYTES, _LEAN_PROCESS_BYTES = 1_350_000_000, 660_000_000
_BYTES_TO_COMPILE_PHYSICS = 950_000_000
# The factor by which those fits are trusted not to overstate.
_WORST_ERROR = 3


class Footprint(NamedTuple):
    """The bytes that a wave needs: a fixed part, and a part for each of its runs."""

    fixed: int
    per_run: int

    def of(self, runs: int) -> int:
        """Return the bytes that a wave of this many runs needs."""
        return self.fixed + runs * self.per_run

    def most_runs_in(self, budget: float) -> int:
        """Return how many runs fit in `budget` bytes."""
        return max(0, int((budget - self.fixed) // self.per_run))


def state_shapes(trainer: Trainer) -> Any:
    """Return the shapes of the arrays that one run keeps between epochs."""
    return _state_shapes(jax.tree.structure(trainer))


def tree_bytes(shapes: Any) -> int:
    """Return the total size of a pytree of arrays, or of their shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def state_bytes(trainer: Trainer) -> int:
    """Return the size of the arrays that one run keeps between epochs, and saves."""
    return tree_bytes(state_shapes(trainer))


def footprint(trainer: Trainer, device: Device | None = None) -> Footprint:
    """Estimate the peak bytes on `device`, or on this machine's. Nothing is compiled."""
    kind, task = (device or local_device()).platform, trainer.schedule.task
    # The runs of a wave take turns with their teachers.
    state, fixed, physics = state_bytes(trainer), trainer.teacher.working_bytes, 0
    if isinstance(task, MujocoTask) and BACKENDS[task.backend].on_device:
        room = task.contact_slots or task.limits.mjx_slots or task.limits.slots_for(task.model)
        slots = max(room, _USUAL_SLOTS) / _USUAL_SLOTS
        each = max(task.model.nv, _FEWEST_DEGREES) * slots * _PHYSICS_BYTES[kind]
        physics = int(trainer.schedule.num_envs * each)
    if kind == "cpu":  # Restoring holds a run's state once more on the host.
        fixed += _LEAN_PROCESS_BYTES if compiles_in_little_memory(trainer) else _PROCESS_BYTES
        fixed += state + bool(physics) * _BYTES_TO_COMPILE_PHYSICS
    return Footprint(fixed + min(state, TRANSFER_BYTES), state + physics + _working_bytes(trainer))


def shortfall(
    trainer: Trainer, name: str, budget: float, device: Device | None = None
) -> str | None:
    """If a run may not fit alone, return a sentence that names the setting that takes the most."""
    if (needed := footprint(trainer, device).of(1)) <= budget:
        return None

    def when_halved(size: tuple[str, str]) -> int:
        role, setting = size
        whole = getattr(trainer, role)
        halved = dataclasses.replace(whole, **{setting: getattr(whole, setting) // 2 + 1})
        return footprint(trainer._replace(**{role: halved}), device).of(1)

    sizes = [(role, setting) for role, settings in _SIZES.items() for setting in settings]
    own = [
        (role, setting) for role, setting in sizes if hasattr(getattr(trainer, role, ()), setting)
    ]
    return (
        f"one run of {name} needs about {needed / 1e9:.1f} GB, and there are {budget / 1e9:.1f}: "
        f"lower {min(own, key=when_halved)[1]}"
    )


def warn_if_short(trainer: Trainer, name: str) -> None:
    """Warn if a single run may not fit. Refuse it if no error of the estimate could save it."""
    if problem := shortfall(trainer, name, budget := local_device().memory_bytes):
        if footprint(trainer).of(1) > _WORST_ERROR * budget:
            raise UsageError(problem)
        say(f"Warning: {problem}")


def available_bytes(device: Device | None = None) -> int:
    """Return the bytes that a wave may take on `device`, or on this machine's."""
    device = device or local_device()
    return int((0.8 if device.platform == "cpu" else 0.9) * device.memory_bytes)


def peak_bytes() -> int:
    """Return the most that this process has held so far, on its GPU or else in main memory.

    The result is 0 on a GPU whose allocator keeps no count.
    """
    if (device := jax.devices()[0]).platform == "gpu":
        return int((device.memory_stats() or {}).get("peak_bytes_in_use", 0))
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def release_freed() -> None:
    """Return freed memory to the system. glibc would keep what each of Orbax's threads freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _working_bytes(trainer: Trainer) -> int:
    """What an epoch holds beside the state, but for the physics."""
    schedule, agent, spec = trainer.schedule, trainer.agent, trainer.schedule.task.spec
    replay: Any = getattr(trainer, "replay", schedule)  # Without goals, the schedule has its part.
    step = spec.observation_size + 2 * spec.goal_size + spec.action_size
    draws = getattr(replay, "relabel_tries", 1) + getattr(replay, "return_steps", 1)
    state = state_shapes(trainer)
    # A unit has one bias. A shared trunk serves two losses.
    weights = jax.tree.leaves(getattr(state.agent, "params", ()))
    biases = sum(leaf.size for leaf in weights if leaf.ndim == 1)
    units = max(biases, 2 * agent.hidden_size * agent.hidden_layers)
    floats = (
        _COPIES_OF_STEPS * schedule.steps_in_flight * step
        + _COPIES_OF_ACTIVATIONS * schedule.batch_size * units
        + (schedule.batch_size + schedule.steps_in_flight) * draws * (spec.goal_size + 1)
        + _FLOATS_PER_LOGGED_ROW * schedule.logged_rows
        + _FLOATS_PER_UPDATE * schedule.updates_per_cycle
    )
    # Each of these may stand twice while it is updated. The buffer never does.
    ranking = 3 * tree_bytes(getattr(state, "replay", ())) // 2  # Sorting the scores needs more.
    own = agent.working_bytes(schedule.batch_size)
    return _FLOAT * floats + own + tree_bytes((state.agent, state.teacher)) + ranking


@functools.cache
def _state_shapes(structure: Any) -> Any:
    """Traced settings cannot change them, so any numbers serve. The last leaf is the seed."""
    trainer = jax.tree.unflatten(structure, [*[1.0] * (structure.num_leaves - 1), 0])
    return jax.eval_shape(lambda trainer: trainer.init(), trainer)
