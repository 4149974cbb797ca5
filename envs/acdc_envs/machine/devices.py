"""The device that a run is sized and compiled for: this machine's, or a card named from afar."""

import ctypes
import functools
import os
from typing import Any, Literal, NamedTuple

import jax
import psutil

from acdc_envs.errors import UsageError
from acdc_envs.machine.platforms import asked_without_the_cpu

# JAX takes this share of a card for its pool, unless XLA_CLIENT_MEM_FRACTION says otherwise.
_POOL_SHARE = 0.75


class Device(NamedTuple):
    """A processor that JAX computes on, and the bytes that its arrays may take there."""

    platform: Literal["cpu", "gpu"]
    name: str
    memory_bytes: int


class Card(NamedTuple):
    """An NVIDIA GPU, with the facts that XLA needs to compile for it."""

    name: str
    compute_capability: tuple[int, int]
    multiprocessors: int
    memory_bytes: int
    bytes_per_second: int
    l2_cache_bytes: int
    gigahertz: float

    @property
    def device(self) -> Device:
        """The card as a `Device`, whose memory is the share that JAX takes by default."""
        return Device("gpu", self.name, int(_POOL_SHARE * self.memory_bytes))


_MIB, _GB = 2**20, 10**9
CARD_FACTS = {
    "h100": Card("NVIDIA H100 80GB HBM3", (9, 0), 132, 81_008 * _MIB, 3352 * _GB, 50 * _MIB, 1.98),
    "a100": Card("NVIDIA A100-SXM4-40GB", (8, 0), 108, 40_326 * _MIB, 1555 * _GB, 40 * _MIB, 1.41),
    "rtx4090": Card(
        "NVIDIA GeForce RTX 4090", (8, 9), 128, 24_080 * _MIB, 1008 * _GB, 72 * _MIB, 2.52
    ),
    "rtx3070": Card(
        "NVIDIA GeForce RTX 3070", (8, 6), 46, 7_840 * _MIB, 448 * _GB, 4 * _MIB, 1.725
    ),
}
CARDS = {name: card.device for name, card in CARD_FACTS.items()}


def local_device() -> Device:
    """Return JAX's first device."""
    platforms = jax.config.values["jax_platforms"]
    required = asked_without_the_cpu(platforms)
    try:
        # Without a card, JAX would pass over CUDA and take the CPU that we added.
        device = jax.devices(required.split(",")[0] if required else None)[0]
    except (RuntimeError, AssertionError) as error:
        asked = required or platforms
        raise UsageError(f"JAX found no device for JAX_PLATFORMS={asked}. {error}") from error
    if device.platform == "gpu":
        return as_gpu(device)
    return Device("cpu", device.device_kind, host_bytes())


def host_bytes() -> int:
    """Return the main memory of the Slurm job, or else of the machine."""
    per_node, per_core, cores = (
        int(os.environ.get(f"SLURM_{name}", 0))
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    return (per_node or per_core * cores) * _MIB or _machine_bytes()


def as_gpu(device: Any) -> Device:
    """Return JAX's GPU `device` as a `Device`, whose memory is the pool's share of the card.

    The driver is asked, since some of JAX's allocators report no limit, and from jax 0.12 the pool
    may grow into the memory that CUDA's libraries and Warp need.
    """
    if "cuda" not in device.client.platform_version:  # Another maker's card has only JAX's word.
        return Device("gpu", device.device_kind, device.memory_stats()["bytes_limit"])
    driver, handle, total = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.c_size_t()
    if code := (
        driver.cuInit(0)
        or driver.cuDeviceGet(ctypes.pointer(handle), device.local_hardware_id)
        or driver.cuDeviceTotalMem_v2(ctypes.pointer(total), handle)
    ):
        raise UsageError(f"the driver of the {device.device_kind} failed with CUDA error {code}")
    share = os.getenv("XLA_CLIENT_MEM_FRACTION") or os.getenv("XLA_PYTHON_CLIENT_MEM_FRACTION")
    return Device("gpu", device.device_kind, int(float(share or _POOL_SHARE) * total.value))


def usable_cores() -> int:
    """Return how many cores this process may use, within a scheduler's or a container's limit."""
    import joblib

    return joblib.cpu_count()


@functools.cache
def _machine_bytes() -> int:
    return psutil.virtual_memory().total
