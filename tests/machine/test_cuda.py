"""Choosing CUDA and explaining an unused card, with a stand-in for `nvidia-smi`."""

import subprocess
import sys

import pytest

from acdc_envs.machine import cuda

H100 = "580.65.06, 9.0, NVIDIA H100 80GB HBM3"
OLD_DRIVER = "575.57.08, 8.9, NVIDIA GeForce RTX 4090"
V100 = "580.65.06, 7.0, Tesla V100-SXM2-16GB"
KEPLER = "580.65.06, 3.5, Tesla K40c"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver."
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Set what `nvidia-smi` prints, the CUDA plugins that are installed, and what is on the bus."""
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(cuda, "_PCI_DEVICES", tmp_path / "pci")
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    cuda._plugin_error.cache_clear()

    def build(says=None, code=0, plugins=(), on_bus=False, first=""):
        if says is not None:
            script = f'#!/bin/sh\n{first}\necho "{says}"\nexit {code}\n'
            (tmp_path / "nvidia-smi").write_text(script)
            (tmp_path / "nvidia-smi").chmod(0o755)
        for version in plugins:
            (folder := tmp_path / f"jax_cuda{version}_plugin-0.10.2.dist-info").mkdir()
            (folder / "METADATA").write_text(f"Name: jax-cuda{version}-plugin\nVersion: 0.10.2\n")
        if on_bus:
            (folder := tmp_path / "pci" / "0000:01:00.0").mkdir(parents=True)
            (folder / "vendor").write_text("0x10de\n")
            (folder / "class").write_text("0x030200\n")

    return build


@pytest.mark.parametrize(
    ("says", "code", "extra"),
    [
        (H100, 0, "cuda"),
        ("580.65.06, 7.5, Tesla T4", 0, "cuda"),
        ("590.44, 12.0, NVIDIA GeForce RTX 5090", 0, "cuda"),
        (OLD_DRIVER, 0, "cuda12"),
        (V100, 0, "cuda12"),
        (f"{H100}\n{V100}", 0, "cuda12"),
        (f"{KEPLER}\n{H100}", 0, "cuda"),
        (KEPLER, 0, ""),
        ("520.61.05, 8.0, NVIDIA A100", 0, ""),
        (MISMATCH, 18, ""),
        (None, 0, ""),
    ],
)
def test_the_script_picks_the_extra_with_the_standard_library_alone(machine, says, code, extra):
    machine(says, code)
    printed = subprocess.check_output([sys.executable, "-IS", cuda.__file__], text=True)
    assert printed.strip() == extra


@pytest.mark.parametrize(
    ("state", "phrases"),
    [
        ({"says": H100}, ["NVIDIA H100 80GB HBM3", "no CUDA plugin", ".[cuda]"]),
        ({"says": V100}, ["no CUDA plugin", ".[cuda12]"]),
        ({"says": OLD_DRIVER, "plugins": [13]}, ["needs driver 580", "has 575", ".[cuda12]"]),
        ({"says": V100, "plugins": [13]}, ["capability 7.5", "has 7.0", ".[cuda12]"]),
        ({"says": H100, "plugins": [12, 13]}, ["two CUDA plugins", "Replace CUDA 12"]),
        ({"says": KEPLER, "plugins": [12]}, ["capability 5.2", "has 3.5", "No JAX release"]),
        ({"says": MISMATCH, "code": 18}, ["version mismatch", "restart"]),
        ({"says": NO_DRIVER, "code": 9, "on_bus": True}, ["couldn't communicate", "repair"]),
        ({"on_bus": True}, ["nvidia-smi cannot be run", "Install"]),
        (
            {
                "says": "470.182.03, NVIDIA A100",
                "first": "case $1 in *compute_cap*) echo not a valid field to query; exit 2; esac",
            },
            ["NVIDIA A100", "needs driver 525", "has 470", "Update the driver"],
        ),
    ],
)
def test_an_unused_card_gets_its_cause_and_its_remedy(machine, state, phrases):
    machine(**state)
    message = cuda.unused_card()
    assert [phrase for phrase in phrases if phrase not in message] == []


def test_the_error_of_a_plugin_that_fails_to_start_is_quoted(machine, tmp_path, monkeypatch):
    machine(H100, plugins=[13])
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / "xla_cuda13.py").write_text(
        "raise ImportError('Unable to load cuDNN. Is it installed?')"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "did not start (Unable to load cuDNN. Is it installed?)" in cuda.unused_card()


@pytest.mark.parametrize(
    "state",
    [{}, {"says": NO_DRIVER, "code": 9}, {"says": "No devices were found", "code": 6}],
)
def test_a_machine_without_a_card_gets_no_message(machine, state):
    machine(**state, plugins=[13])
    assert cuda.unused_card() is None


@pytest.mark.parametrize(
    ("name", "value", "is_quiet"),
    [
        ("JAX_PLATFORMS", "cpu", True),
        ("JAX_PLATFORMS", "", False),
        ("CUDA_VISIBLE_DEVICES", "", True),
        ("CUDA_VISIBLE_DEVICES", "-1", True),
        ("CUDA_VISIBLE_DEVICES", "1", False),
    ],
)
def test_a_user_who_asks_for_the_cpu_gets_no_message(machine, monkeypatch, name, value, is_quiet):
    machine(H100)
    monkeypatch.setenv(name, value)
    assert (cuda.unused_card() is None) == is_quiet
