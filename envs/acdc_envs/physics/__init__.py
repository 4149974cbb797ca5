"""The physics backends by name. Each is imported on first use: MJX and Warp load slowly."""

import importlib.util
import pkgutil
from typing import NamedTuple

from acdc_envs.errors import UsageError, choose
from acdc_envs.machine.devices import Device, local_device
from acdc_envs.physics.base import Physics


class Backend(NamedTuple):
    """The `module:Name` of a physics backend's class, and facts known without importing it."""

    location: str
    precision: str
    has_all_colliders: bool
    on_device: bool
    misses_shallow_overlaps: bool = False


BACKENDS = {
    "native": Backend(
        "acdc_envs.physics.native:NativePhysics", "float64", has_all_colliders=True, on_device=False
    ),
    "mjx": Backend(
        "acdc_envs.physics.mjx.step:MjxPhysics",
        "float32, no TF32",
        has_all_colliders=False,
        on_device=True,
    ),
    "warp": Backend(
        "acdc_envs.physics.warp:WarpPhysics",
        "float32, no TF32",
        has_all_colliders=True,
        on_device=True,
        misses_shallow_overlaps=True,
    ),
}
BACKEND_NAMES = ("auto", *BACKENDS)
# A step on MJX takes about as long for one episode as for thousands.
NARROWEST_FOR_MJX = 512


def resolve_backend(name: str, width: int | None = None, device: Device | None = None) -> str:
    """Return the backend that `name` means for `width` episodes at once on `device`.

    `auto` is MJX on a GPU, unless the batch is known to be narrow, and native elsewhere.
    """
    name = choose("backend", name, BACKEND_NAMES)
    if name == "warp" and importlib.util.find_spec("warp") is None:
        raise UsageError('the warp backend needs its extra: pip install ".[warp]"')
    device = device or local_device()
    if name != "auto":
        return name
    is_wide = width is None or width >= NARROWEST_FOR_MJX
    return "mjx" if device.platform == "gpu" and is_wide else "native"


def load_backend(name: str) -> type[Physics]:
    """Import and return the `Physics` class of the backend `name`, which may not be `auto`."""
    return pkgutil.resolve_name(BACKENDS[name].location)
