"""Choosing CUDA and explaining an unused card, with a stand-in for `nvidia-smi`."""

import subprocess
import sys
import types

import jax
import pytest

from acdc_envs.machine import cuda

H100, OLD_DRIVER = "580.65.06, 9.0", "575.57.08, 8.9"
V100, KEPLER = "580.65.06, 7.0", "580.65.06, 3.5"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Set what `nvidia-smi` prints."""
    for name in ("JAX_PLATFORM_NAME", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))

    def build(says, code=0, platforms=None):
        config = types.SimpleNamespace(values={"jax_platforms": platforms})
        monkeypatch.setattr(jax, "config", config)
        if says is not None:
            (tmp_path / "nvidia-smi").write_text(f'#!/bin/sh\necho "{says}"\nexit {code}\n')
            (tmp_path / "nvidia-smi").chmod(0o755)

    return build


@pytest.mark.parametrize(
    ("says", "code", "extra"),
    [
        (H100, 0, "cuda"),
        ("580.65.06, 7.5", 0, "cuda"),
        ("590.44, 12.0", 0, "cuda"),
        (OLD_DRIVER, 0, "cuda12"),
        (V100, 0, "cuda12"),
        (f"{H100}\n{V100}", 0, "cuda12"),
        (f"{KEPLER}\n{H100}", 0, "cuda"),
        (KEPLER, 0, ""),
        ("520.61.05, 8.0", 0, ""),
        (MISMATCH, 18, ""),
        (None, 0, ""),
    ],
)
def test_the_script_picks_the_extra_with_the_standard_library_alone(machine, says, code, extra):
    machine(says, code)
    printed = subprocess.check_output([sys.executable, "-IS", cuda.__file__], text=True)
    assert printed.strip() == extra


@pytest.mark.parametrize(
    ("says", "remedy"),
    [(H100, ".[cuda]"), (V100, ".[cuda12]"), (KEPLER, "capability 5.2"), (MISMATCH, MISMATCH)],
)
def test_an_unused_card_gets_its_remedy(machine, says, remedy):
    machine(says)
    assert remedy in cuda.unused_card()


@pytest.mark.parametrize("says", [None, NO_DRIVER, "No devices were found"])
def test_a_machine_without_a_card_gets_no_message(machine, says):
    machine(says, code=9)
    assert cuda.unused_card() is None


@pytest.mark.parametrize(
    ("platforms", "visible", "is_quiet"),
    [("cpu", "0", True), ("", "", True), ("", "-1", True), ("", "1", False)],
)
def test_a_user_who_asks_for_the_cpu_gets_none(machine, monkeypatch, platforms, visible, is_quiet):
    machine(H100, platforms=platforms)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert (cuda.unused_card() is None) == is_quiet
