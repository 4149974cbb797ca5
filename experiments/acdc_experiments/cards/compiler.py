"""XLA's CUDA compiler, aimed at a card that it knows only by description."""

from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.interpreters import mlir

from acdc_envs.errors import UsageError
from acdc_envs.machine.devices import Card

# For each compute capability, a multiprocessor's float32 lanes, threads and KiB of shared memory.
_ARCHITECTURES = {
    (8, 0): (64, 2048, 164),
    (8, 6): (128, 1536, 100),
    (8, 9): (128, 1536, 100),
    (9, 0): (128, 2048, 228),
}


def compile_for(card: Card, function: Any, arguments: tuple, options: dict[str, Any]) -> Any:
    """Return the jitted `function` compiled for `card` and for the shapes of `arguments`.

    `options` go to XLA. The program can be inspected, and not run.
    """
    sharding = jax.sharding.SingleDeviceSharding(_device_like(card))
    _lower_callbacks_without_a_device()

    def on_card(leaf: Any) -> jax.ShapeDtypeStruct:
        kind = jax.typeof(leaf)
        return jax.ShapeDtypeStruct(
            kind.shape, kind.dtype, sharding=sharding, weak_type=kind.weak_type
        )

    return function.lower(*jax.tree.map(on_card, arguments)).compile(options or None)


def _device_like(card: Card) -> Any:
    major, minor = card.compute_capability
    lanes, threads, kib = _ARCHITECTURES[major, minor]
    features = "feature_extension: ACCELERATED_FEATURES" if major >= 9 else ""
    # A GpuTargetConfigProto. Without the driver's and the runtime's versions XLA captures no
    # conditional in a graph, and with a version of CUB a large sort would ask for a driver.
    target = f"""
    gpu_device_info {{
      name: "{card.name}"
      cuda_compute_capability {{ major: {major} minor: {minor} {features} }}
      driver_version: "13.0.0" runtime_version: "12.9.0" compile_time_toolkit_version: "12.9.0"
      dnn_version: "9.10.0"
      core_count: {card.multiprocessors} fpus_per_core: {lanes} clock_rate_ghz: {card.gigahertz}
      threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: {threads}
      thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
      block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
      shared_memory_per_block: 49152 shared_memory_per_block_optin: {1024 * (kib - 1)}
      shared_memory_per_core: {1024 * kib}
      registers_per_core_limit: 65536 registers_per_block_limit: 65536
      memory_bandwidth: {card.bytes_per_second} l2_cache_size: {card.l2_cache_bytes}
      device_memory_size: {card.memory_bytes}
    }}
    platform_name: "CUDA"
    dnn_version_info {{ major: 9 minor: 10 }}
    runtime_version {{ major: 12 minor: 9 }}
    device_description_str: "{card.name}"
    """
    try:
        topology = topologies.get_topology_desc(
            platform="cuda", target_config=target, topology="1x1x1"
        )
    except (NotImplementedError, RuntimeError) as error:
        raise UsageError(
            f"XLA's CUDA compiler is not installed: `make gpu-compile` installs it. ({error})"
        ) from error
    return topology.devices[0]


def _lower_callbacks_without_a_device() -> None:
    """JAX asks a real GPU for a host callback. This emits the same call, with nothing behind it."""
    example = jax.make_jaxpr(lambda x: jax.pure_callback(abs, x, x))(np.float32(0))
    call = jax.ffi.ffi_lowering("xla_ffi_python_gpu_callback")

    def lower(context: Any, *operands: Any, **_: Any) -> Any:
        return call(context, *operands, index=np.uint64(0))

    mlir.register_lowering(example.eqns[0].primitive, lower, "cuda")
