"""Keeping the CPU among JAX's platforms, because a GPU's calls to the host pass through it."""

import os
import sys

# The user's own list, under the longer one that replaced it.
_lengthened: dict[str, str] = {}


def keep_the_cpu() -> None:
    """Add the CPU to the end of JAX_PLATFORMS, if that is set. JAX reads it as it starts."""
    jax = sys.modules.get("jax")
    asked = jax.config.values["jax_platforms"] if jax else os.environ.get("JAX_PLATFORMS")
    if asked and "cpu" not in asked.split(","):
        os.environ["JAX_PLATFORMS"] = longer = f"{asked},cpu"
        _lengthened[longer] = asked
        if jax:
            jax.config.update("jax_platforms", longer)


def asked_without_the_cpu(platforms: str | None) -> str | None:
    """Return the user's own list if `keep_the_cpu` made `platforms` of it, and else None."""
    return _lengthened.get(platforms or "")
