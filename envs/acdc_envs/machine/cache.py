"""Where results are kept between processes: beside JAX's compiled programs, if it keeps any."""

from pathlib import Path

import jax


def cache_folder(name: str) -> Path | None:
    """Return the folder `name` in JAX's cache, or None if that is off or on another machine."""
    folder = jax.config.values["jax_compilation_cache_dir"]
    is_local = folder and "://" not in folder and jax.config.values["jax_enable_compilation_cache"]
    return Path(folder, name) if is_local else None
