"""Keeping compiled programs between commands. MJX takes a minute to compile."""

import jax
import platformdirs


def use_compile_cache() -> None:
    """Cache in the user's cache folder, unless JAX has been given one."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("acdc-jax"))
