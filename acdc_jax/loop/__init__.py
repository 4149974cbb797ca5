"""The training loops, as pure functions of one run. `train_epoch` maps them over many."""

from typing import Any

import jax
import jax.numpy as jnp

from acdc_jax.loop.goal_free import GoalFreeTrainer
from acdc_jax.loop.off_policy import OffPolicyTrainer
from acdc_jax.loop.on_policy import OnPolicyTrainer

Trainer = OffPolicyTrainer | OnPolicyTrainer | GoalFreeTrainer
# For code that runs so briefly that compiling it takes longer.
_UNOPTIMISED: dict[str, Any] = {"xla_backend_optimization_level": 0}
# Handing a small product to another thread takes longer than the product.
_ONE_THREAD: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_cpu_experimental_ynn_fusion_type": "",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}
# No atomic sums, and no kernels chosen by a race.
_REPEATABLE: dict[str, Any] = {"xla_gpu_deterministic_ops": True, "xla_gpu_autotune_level": 0}


def stack(trainers: list) -> Any:
    """Trainers that differ only in seeds and traced settings, as one with a leading run axis."""
    return jax.tree.map(lambda *values: jnp.array(values), *trainers)


@jax.jit(compiler_options=_UNOPTIMISED | _REPEATABLE)
def init_runs(trainers: Trainer) -> Any:
    return jax.vmap(lambda trainer: trainer.init())(trainers)


@jax.jit(donate_argnums=1)
def train_epoch(trainers: Trainer, states: Any, epoch: int) -> tuple[Any, Any]:
    return jax.vmap(lambda trainer, state: trainer.epoch(state, epoch))(trainers, states)


def compile_epoch(trainers: Trainer, states: Any) -> Any:
    schedule = trainers.schedule
    options: dict[str, Any] = {}
    if schedule.quick_compile:
        options |= _UNOPTIMISED
    if schedule.one_thread and len(trainers.seed) == 1 and jax.default_backend() == "cpu":
        options |= _ONE_THREAD
    if schedule.task.deterministic:
        options |= _REPEATABLE
    return train_epoch.lower(trainers, states, 0).compile(options or None)
