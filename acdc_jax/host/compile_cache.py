"""Keeping compiled programs between commands. MJX takes a minute to compile."""

import jax
import platformdirs


def use_compile_cache() -> None:
    """Make JAX keep compiled programs in the user's cache folder, unless it was given another."""
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("acdc-jax"))
