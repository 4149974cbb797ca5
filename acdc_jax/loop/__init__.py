"""The training loops, as pure functions of one run. `train_epoch` maps them over many."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from acdc_envs.machine.devices import Device, local_device
from acdc_jax.core.trees import map_rows
from acdc_jax.loop.episodes import EpisodeTrainer
from acdc_jax.loop.offline import OfflineTrainer, preloaded
from acdc_jax.loop.overlapping import OverlappedEpoch, OverlappedTrainer
from acdc_jax.loop.schedules import GoalFreeSchedule
from acdc_jax.loop.steps import GoalFreeTrainer, OnPolicyTrainer, StepTrainer

Trainer = EpisodeTrainer | StepTrainer
# For code that runs so briefly that compiling it takes longer.
_UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
# XLA's older code generator for CPUs, which later releases drop, compiles in 1 GB less.
_LEAN = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
# The two halve the compiling and add 7% to an epoch, which pays if it learns from few transitions.
_BRISK: dict[str, Any] = _LEAN | {"xla_backend_optimization_level": 1}
_FEW_TRANSITIONS = 500_000
# Handing a small product to another thread takes longer than the product.
_ONE_THREAD: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# YNNPACK suits the batched products of many runs. On one core it slows a lone run by a sixth.
_LONE: dict[str, Any] = {"xla_cpu_experimental_ynn_fusion_type": ""}
_REPEATABLE: dict[str, Any] = {
    # No atomic sums, and no kernels chosen by a race, whether now or in an earlier program.
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_autotune_level": 0,
    "xla_gpu_per_fusion_autotune_cache_dir": "",
    # In jax 0.11, a product that is handed to Triton then finds no kernel.
    "xla_gpu_enable_triton_gemm": False,
}
LOOPS_IN_GRAPHS: dict[str, Any] = {
    # This replaces XLA's own list, to which it adds WHILE.
    "xla_gpu_enable_command_buffer": "FUSION,CUBLAS,CUBLASLT,CUSTOM_CALL,CUDNN,CONDITIONAL,WHILE",
    "xla_gpu_graph_min_graph_size": 1,
    "xla_gpu_command_buffer_unroll_loops": True,
}


def trainer_of(schedule: Any, agent: Any, teacher: Any, seed: int, replay: Any = None) -> Trainer:
    """Return the run of these parts, in the loop that its `schedule` is for."""
    if replay is None:
        steps = GoalFreeTrainer if isinstance(schedule, GoalFreeSchedule) else OnPolicyTrainer
        return steps(schedule, agent, teacher, seed)
    replay = dataclasses.replace(
        replay, uses_waypoints=agent.features.has_waypoints, gives_future=agent.reads_future
    )
    episodes = OverlappedTrainer if schedule.overlap else EpisodeTrainer
    return episodes(schedule, agent, replay, teacher, seed)


def stack(trainers: list) -> Any:
    """Join trainers that differ only in seeds and traced settings, along a leading run axis."""
    return jax.tree.map(lambda *values: jnp.array(values), *trainers)


@jax.jit(static_argnums=1, compiler_options=_UNOPTIMISED | _LEAN | _REPEATABLE)
def init_runs(trainers: Trainer, call: Callable = operator.call) -> Any:
    """Return the first state of each of the stacked `trainers`.

    Here and below, the work goes through `call(function, *arguments)`, which may have its trace.
    """
    return call(_init, trainers)


@jax.jit(static_argnums=3, donate_argnums=1)
def train_epoch(trainers: Trainer, states: Any, epoch: int, call: Callable = operator.call) -> Any:
    """Run one epoch of each of the stacked `trainers`, and return their states and metrics."""
    return call(_epoch, trainers, states, epoch)


def _init(trainers: Trainer) -> Any:
    return jax.vmap(lambda trainer: trainer.init())(trainers)


def _epoch(trainers: Trainer, states: Any, epoch: int) -> tuple[Any, Any]:
    return map_rows(lambda trainer, state: trainer.epoch(state, epoch), trainers, states)


def forget_programs() -> None:
    """Let go of the compiled programs that JAX keeps for `init_runs` and `train_epoch`.

    On a CPU each setting's programs take about 2,000 memory mappings, and a process that passes
    Linux's limit of 65,530 crashes.
    """
    for function in (init_runs, preloaded, train_epoch):
        function.clear_cache()  # type: ignore[attr-defined]


def compiler_options(trainers: Trainer, device: Device) -> dict[str, Any]:
    """Return the options with which XLA compiles an epoch of these runs for `device`."""
    schedule = trainers.schedule
    options: dict[str, Any] = {}
    if device.platform == "gpu":
        options |= LOOPS_IN_GRAPHS if schedule.loops_in_graphs else {}
    else:
        if len(trainers.seed) == 1:
            options |= _LONE | (_ONE_THREAD if schedule.one_thread else {})
        options |= _BRISK if _is_short(schedule) else {}
    if schedule.quick_compile:
        options |= _UNOPTIMISED
    if schedule.task.deterministic:
        options |= _REPEATABLE
    return options


def compiles_in_little_memory(trainer: Trainer) -> bool:
    """Say whether a run on a CPU gets XLA's older code generator."""
    return bool(_LEAN) and _is_short(trainer.schedule)


def _is_short(schedule: Any) -> bool:
    transitions = schedule.work_after(1)["updates"] * schedule.batch_size
    return transitions <= _FEW_TRANSITIONS and schedule.task.backend == "native"


def compile_epoch(trainers: Trainer, states: Any, call: Callable = operator.call) -> Any:
    """Compile `train_epoch` for this machine."""
    options = compiler_options(trainers, device := local_device())
    if isinstance(trainers, OverlappedTrainer) and device.platform == "cpu":
        return OverlappedEpoch(trainers, states, options, call)
    return train_epoch.lower(trainers, states, 0, call).compile(options or None)


def compile_epochs(trainers: Trainer, states: Any, epochs: range, call: Callable) -> Any:
    """Return what `compile_epoch` does, but for `epochs` of which the first may be offline."""
    first_online = getattr(trainers.schedule, "offline_epochs", 0)
    if epochs.start >= first_online:
        return compile_epoch(trainers, states, call)
    offline = compile_epoch(OfflineTrainer.of(trainers), states, call)
    online: Any = epochs.stop > first_online and compile_epoch(trainers, states, call)

    def run_epoch(trainers: Trainer, states: Any, epoch: int) -> Any:
        if epoch < first_online:
            return offline(OfflineTrainer.of(trainers), states, epoch)
        return online(trainers, states, epoch)

    return run_epoch
