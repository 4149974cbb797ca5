"""Keeping compiled programs between commands. MJX takes a minute to compile."""

import functools
import os
import tempfile
from pathlib import Path

import jax
import platformdirs

from acdc_jax.host.console import say

_LEAST_SECONDS = "jax_persistent_cache_min_compile_time_secs"


def use_compile_cache() -> None:
    """Make JAX keep compiled programs in the user's cache folder, unless it was given another."""
    # JAX would keep XLA's autotuning there too, where a write that fails is a compile error.
    jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    folder = platformdirs.user_cache_dir("acdc-jax")
    if not jax.config.values["jax_compilation_cache_dir"] and _is_writable(folder):
        jax.config.update("jax_compilation_cache_dir", folder)
    # JAX keeps only what took a second, and a short command compiles dozens of quicker programs.
    if _LEAST_SECONDS.upper() not in os.environ:
        jax.config.update(_LEAST_SECONDS, 0.03)


@functools.cache
def _is_writable(folder: str) -> bool:
    """JAX would warn of an unwritable folder at each program that it compiles."""
    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        say(
            f"Compiled programs are not kept, since {folder} cannot be written ({error.strerror}). "
            "JAX_COMPILATION_CACHE_DIR names another folder."
        )
        return False
    return True
