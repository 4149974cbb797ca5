"""Calling NumPy code from a compiled program that JAX can still keep in its cache.

Before 0.11, JAX stores no program with a Python callback, and in every version such a call costs
about twice as much as ours. So on a CPU the function is registered under a name with XLA's foreign
function interface, whose structures are declared in jaxlib's `c_api.h`.
"""

import collections
import contextlib
import ctypes
import itertools
import logging
import traceback
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

import jax
import numpy as np

from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.plugins.locations import explain

OnRows = Callable[[np.ndarray], np.ndarray]
# The version of the interface that these structures describe. XLA serves an old one for only a
# year, which is one reason why pyproject.toml bounds jax.
_VERSION = 0, 3
_METADATA_REQUEST, _INTERNAL_ERROR = 1, 13


def _structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


_HEAD: dict[str, Any] = {"struct_size": c_size_t, "extension": c_void_p}
_Version = _structure(**_HEAD, major=c_int, minor=c_int)
_Metadata = _structure(struct_size=c_size_t, version=_Version, traits=c_uint32)
_Extension = _structure(
    struct_size=c_size_t, type=c_int, next=c_void_p, metadata=POINTER(_Metadata)
)
_Error = _structure(**_HEAD, message=c_char_p, code=c_int)
_CreateError = ctypes.CFUNCTYPE(c_void_p, POINTER(_Error))
_Api = _structure(**_HEAD, version=_Version, internal=c_void_p, create_error=_CreateError)
_Buffer = _structure(**_HEAD, dtype=c_int, data=c_void_p, rank=c_int64, dims=POINTER(c_int64))
_Buffers = _structure(**_HEAD, size=c_int64, types=c_void_p, items=POINTER(POINTER(_Buffer)))
_Frame = _structure(
    **_HEAD, api=POINTER(_Api), context=c_void_p, stage=c_int, arguments=_Buffers, results=_Buffers
)
_Handler = ctypes.CFUNCTYPE(c_void_p, POINTER(_Frame))

# XLA holds only their addresses.
_handlers: list[Any] = []
_failures: collections.deque[BaseException] = collections.deque(maxlen=1)
# A command counts alike every time, so its program has the same names and is found in the cache.
_counts: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)


def host_function(
    function: OnRows, width: int, uses_jax: bool = False
) -> Callable[[jax.Array], jax.Array]:
    """Return `function` as a JAX function from one float32 vector to another of length `width`.

    `function` must be pure. It takes a matrix with a row for each call that `vmap` makes at once,
    and returns one with as many rows. If it `uses_jax` itself, it goes through JAX's own callback,
    within which programs run at once. In ours they could wait for ever for a free thread.
    The result's `__name__` is the name under which XLA calls it.
    """
    name = f"acdc_host_{width}_{next(_counts[width])}"

    def recording_failure(rows: np.ndarray) -> np.ndarray:
        try:
            return function(rows)
        except BaseException as cause:  # XLA keeps only its text.
            _failures.append(cause)
            raise

    _handlers.append(handler := _Handler(lambda frame: _handle(recording_failure, frame.contents)))
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    result = jax.ShapeDtypeStruct((width,), np.float32)

    def on_any_axes(array: Any) -> np.ndarray:
        rows = np.asarray(array).reshape(-1, array.shape[-1])
        return recording_failure(rows).reshape(*array.shape[:-1], width)

    def callback(row: jax.Array) -> jax.Array:
        return jax.pure_callback(on_any_axes, result, row, vmap_method="broadcast_all")

    def call(row: jax.Array) -> jax.Array:
        on_cpu = (
            callback if uses_jax else jax.ffi.ffi_call(name, result, vmap_method="broadcast_all")
        )
        return jax.lax.platform_dependent(row, cpu=on_cpu, default=callback)

    call.__name__ = name
    return jax.jit(call)


@contextlib.contextmanager
def plain_failures() -> Iterator[None]:
    """Turn XLA's error about a failed host function into a `SimulationError` with the cause."""
    _failures.clear()
    # On a GPU, JAX would also log the traceback.
    logger = logging.getLogger("jax._src.callback")
    logger.addFilter(_is_unexplained)
    try:
        yield
    except jax.errors.JaxRuntimeError:
        if not _failures:
            raise
        cause = _failures.pop()
        is_ours = isinstance(cause, SimulationError | UsageError)
        raise SimulationError(str(cause) if is_ours else explain(cause)) from cause
    finally:
        logger.removeFilter(_is_unexplained)


def _is_unexplained(record: logging.LogRecord) -> bool:
    return not _failures


def _handle(function: OnRows, frame: Any) -> int | None:
    """Answer one call from XLA. The result is the address of an error, if there is one."""
    request = ctypes.cast(frame.extension, POINTER(_Extension))
    if request and request.contents.type == _METADATA_REQUEST:
        metadata = request.contents.metadata.contents
        (metadata.version.major, metadata.version.minor), metadata.traits = _VERSION, 0
        return None
    try:
        _rows(frame.results)[:] = function(_rows(frame.arguments))
    except BaseException:  # ctypes would only print it, and the program would go on.
        error = _Error(
            ctypes.sizeof(_Error), None, traceback.format_exc().encode(), _INTERNAL_ERROR
        )
        return frame.api.contents.create_error(error)
    return None


def _rows(buffers: Any) -> np.ndarray:
    buffer = buffers.items[0].contents
    *batch, width = buffer.dims[: buffer.rank]
    memory = (ctypes.c_float * (int(np.prod(batch)) * width)).from_address(buffer.data)
    return np.frombuffer(memory, np.float32).reshape(-1, width)
