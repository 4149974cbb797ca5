"""Which CUDA suits this machine's NVIDIA cards, and a warning if JAX is not using them.

Run as a script, this prints the extra to install: `cuda`, `cuda12` or nothing. The Makefile does
that before anything is installed, so `extra` needs only the standard library.
"""

import os
import re
import subprocess

# Each extra's lowest driver and compute capability, from JAX's installation guide. Newest first.
_NEEDS = {"cuda": (580, 7.5), "cuda12": (525, 5.2)}
_QUERY = ("nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader")


def extra() -> str:
    """Return the pip extra that suits every usable card, or "" if JAX can use none."""
    rows = re.findall(r"^(\d+)[\d.]*, (\d+\.\d+)$", _nvidia_smi(), re.MULTILINE)

    def cards_that_run(name: str) -> int:
        driver, capability = _NEEDS[name]
        return sum(int(row[0]) >= driver and float(row[1]) >= capability for row in rows)

    best = max(_NEEDS, key=cards_that_run)
    return best if cards_that_run(best) else ""


def unused_card() -> str | None:
    """Return advice for a process in which JAX has started on the CPU.

    The result is None if there is no NVIDIA card, or if the user asked for the CPU.
    """
    import jax

    platforms = jax.config.values["jax_platforms"] or os.environ.get("JAX_PLATFORM_NAME", "")
    # Slurm writes NoDevFiles for a job that has no GPU.
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
    if is_hidden or platforms.startswith("cpu"):
        return None
    # A cluster installs nvidia-smi on its nodes without a card too.
    if not (answer := _nvidia_smi()) or re.search("No devices|couldn't communicate", answer):
        return None
    if name := extra():
        remedy = f'Run `make setup`, or `pip install ".[{name}]"` in a new environment'
    else:
        remedy = (
            "It needs a working driver of version {} or later, and compute capability {}. "
            "nvidia-smi says: {}".format(*_NEEDS["cuda12"], " ".join(answer.split()).rstrip("."))
        )
    return (
        f"JAX cannot use this machine's NVIDIA card. {remedy}. "
        "To use the CPU on purpose, set JAX_PLATFORMS=cpu."
    )


def _nvidia_smi() -> str:
    try:
        return subprocess.run(_QUERY, capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""


if __name__ == "__main__":
    print(extra())
