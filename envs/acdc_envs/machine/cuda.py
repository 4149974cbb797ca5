"""Which CUDA suits this machine's NVIDIA cards, and why JAX is not using them.

Run as a script, this prints the extra to install: `cuda`, `cuda12` or nothing. The Makefile does
that before anything is installed, so this file imports only the standard library.
"""

import functools
import importlib.metadata
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple


class Cuda(NamedTuple):
    """A major version of CUDA, our pip extra for it, and what JAX's wheels for it require.

    `driver` is the lowest driver version, and `capability` the lowest compute capability.
    """

    version: int
    extra: str
    driver: int
    capability: float


class Card(NamedTuple):
    """An installed NVIDIA card, with its driver's major version and its compute capability."""

    name: str
    driver: int
    capability: float | None  # An old `nvidia-smi` does not report it.

    def runs(self, cuda: Cuda) -> bool:
        """Return whether this card and its driver are recent enough for `cuda`."""
        is_recent = self.capability is None or self.capability >= cuda.capability
        return is_recent and self.driver >= cuda.driver


class DriverError(RuntimeError):
    """An error raised when there is an NVIDIA card but its driver does not answer."""


# From JAX's installation guide.
CUDA_13 = Cuda(13, "cuda", driver=580, capability=7.5)
CUDA_12 = Cuda(12, "cuda12", driver=525, capability=5.2)

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_PATIENCE_SECONDS = 60


def unused_card() -> str | None:
    """Say why JAX, which is running on the CPU, cannot use this machine's NVIDIA card.

    The message gives the cause and the remedy. The result is None if there is no card, or if the
    user asked for the CPU.
    """
    if _asked_for_the_cpu():
        return None
    try:
        found = cards()
    except DriverError as error:
        subject = "an NVIDIA card"
        reason = (
            f"its driver does not answer ({error}). Install or repair the driver, and restart the "
            "machine after an update. A container needs `--gpus all`."
        )
    else:
        if not found:
            return None
        subject, reason = f"the {_deciding(found).name}", _reason(_deciding(found))
    return (
        f"JAX is running on the CPU and cannot use {subject}: {reason} "
        "To use the CPU on purpose, set JAX_PLATFORMS=cpu."
    )


def extra() -> str:
    """Return the pip extra that suits every usable card, or "" if JAX can use none."""
    try:
        found = cards()
    except DriverError:
        return ""
    cuda = _newest_for(_deciding(found)) if found else None
    return cuda.extra if cuda else ""


def cards() -> list[Card]:
    """List the cards that `nvidia-smi` reports. Raises `DriverError` if it cannot reach one."""
    for fields in ("driver_version,compute_cap,name", "driver_version,name"):
        try:
            done = _run("nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader")
        except subprocess.TimeoutExpired as error:
            raise DriverError(f"nvidia-smi hung for {_PATIENCE_SECONDS} seconds") from error
        except OSError as error:
            if _has_card_on_the_bus():
                raise DriverError(f"nvidia-smi cannot be run: {error.strerror}") from error
            return []
        if "not a valid field" not in done.stdout:
            break
    rows = re.findall(r"^(\d+)[\d.]*, (?:(\d+\.\d+), |\[?N/A\]?, )?(.+)$", done.stdout, re.M)
    if rows or not done.returncode or "No devices were found" in done.stdout:
        return [Card(name, int(driver), float(cc) if cc else None) for driver, cc, name in rows]
    # A cluster installs nvidia-smi on its nodes without a card too.
    if "couldn't communicate" in done.stdout and not _has_card_on_the_bus():
        return []
    raise DriverError("nvidia-smi says: " + " ".join(done.stdout.split()).rstrip("."))


def _newest_for(card: Card) -> Cuda | None:
    return next((cuda for cuda in (CUDA_13, CUDA_12) if card.runs(cuda)), None)


def _deciding(found: list[Card]) -> Card:
    """The oldest usable card. One that is too old for any CUDA, and drives a screen, has no say."""
    usable = [card for card in found if _newest_for(card)]
    return (min if usable else max)(usable or found, key=lambda card: card.capability or 0)


def _reason(card: Card) -> str:
    suitable = _newest_for(card)
    if card.capability is not None and card.capability < CUDA_12.capability:
        return f"{_shortfall(card, CUDA_12)}. No JAX release that we support runs on this card."
    if suitable is None:
        return f"{_shortfall(card, CUDA_12)}. Update the driver, then run `make setup`."
    install = f'`make setup`, or `pip install ".[{suitable.extra}]"`'
    installed = [cuda for cuda in (CUDA_13, CUDA_12) if _has_plugin(cuda)]
    if not installed:
        return f"no CUDA plugin for JAX is installed. Run {install}."
    for cuda in installed:
        if not card.runs(cuda) or (len(installed) > 1 and cuda != suitable):
            cause = "two CUDA plugins clash" if card.runs(cuda) else _shortfall(card, cuda)
            return (
                f"{cause}. Replace CUDA {cuda.version} by CUDA {suitable.version}: run {install} "
                "in a new environment."
            )
    return (
        f"its CUDA plugin did not start ({_plugin_error()}). If LD_LIBRARY_PATH names another "
        f"CUDA, unset it. Otherwise install again in a new environment: {install}."
    )


def _shortfall(card: Card, cuda: Cuda) -> str:
    if card.capability is not None and card.capability < cuda.capability:
        need, have = f"compute capability {cuda.capability}", f"this card has {card.capability}"
    else:
        need, have = f"driver {cuda.driver}", f"this machine has {card.driver}"
    return f"CUDA {cuda.version} needs {need}, and {have}"


def _asked_for_the_cpu() -> bool:
    platforms = os.environ.get("JAX_PLATFORMS") or os.environ.get("JAX_PLATFORM_NAME")
    if jax := sys.modules.get("jax"):
        platforms = platforms or jax.config.values["jax_platforms"]
    # Slurm writes NoDevFiles for a job that has no GPU.
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1", "NoDevFiles")
    return is_hidden or (platforms or "").split(",")[0].strip() == "cpu"


def _has_plugin(cuda: Cuda) -> bool:
    return any(importlib.metadata.distributions(name=f"jax-cuda{cuda.version}-plugin"))


@functools.cache
def _plugin_error() -> str:
    """JAX logs this error and does not keep it, so a new process starts the plugin again."""
    insist = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    try:
        done = _run(sys.executable, "-c", "import jax; jax.devices()", **insist)
    except subprocess.TimeoutExpired:
        return f"it hung for {_PATIENCE_SECONDS} seconds"
    if not done.returncode:
        return "it does start in a new process, so try again"
    first = re.search(
        r"^[\w.]*(?:Error|Warning): (.+)|\.py:\d+: \w*Warning: (.+)", done.stdout, re.M
    )
    return (first[1] or first[2]).rstrip(".") if first else f"exit code {done.returncode}"


def _has_card_on_the_bus() -> bool:
    """Linux lists a card whether or not it has a driver. The class 0x03 is for graphics."""
    return any(
        vendor.read_text().strip() == "0x10de"
        and vendor.with_name("class").read_text().startswith("0x03")
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )


def _run(*command: str, **environment: str) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | environment,
        timeout=_PATIENCE_SECONDS,
        encoding="utf-8",
        errors="replace",
    )


if __name__ == "__main__":
    print(extra())
