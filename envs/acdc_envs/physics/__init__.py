"""The physics backends by name. Each is imported on first use: MJX and Warp load slowly."""

import importlib.util
import pkgutil
from typing import NamedTuple

import jax

from acdc_envs.errors import UsageError, choose
from acdc_envs.physics.base import Physics


class Backend(NamedTuple):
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
        "acdc_envs.physics.mjx:MjxPhysics",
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


def resolve_backend(name: str) -> str:
    """The backend that `name` means here: `auto` is MJX on a GPU and native elsewhere."""
    name = choose("backend", name, BACKEND_NAMES)
    if name == "warp" and importlib.util.find_spec("warp") is None:
        raise UsageError('the warp backend needs its extra: pip install ".[warp]"')
    try:
        has_gpu = jax.default_backend() == "gpu"
    except (RuntimeError, AssertionError) as error:
        asked = jax.config.values["jax_platforms"]
        raise UsageError(f"JAX found no device for JAX_PLATFORMS={asked}. {error}") from error
    if name == "auto":
        return "mjx" if has_gpu else "native"
    return name


def load_backend(name: str) -> type[Physics]:
    return pkgutil.resolve_name(BACKENDS[name].location)
