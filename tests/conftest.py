import functools
import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest

# Set before JAX and wandb load, and inherited by the commands that tests start.
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["XDG_DATA_HOME"] = str(Path(__file__).parents[1] / ".pytest_cache" / "data")
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "jax")

# Linux allows a process 65,530, and JAX crashes when it cannot map a compiled program.
_MOST_MAPPINGS = 35_000
_DRAW = """
from acdc_envs import make
from acdc_envs.adapters.rendering import renderer_for
renderer_for(make("fetch_reach", "native")).close()
"""


def pytest_configure(config):
    config.addinivalue_line("markers", "opengl: skipped without OpenGL, except under CI")


def pytest_runtest_setup(item):
    if item.get_closest_marker("opengl"):
        _require_opengl()


@pytest.fixture(autouse=True)
def _room_to_compile():
    """JAX keeps the programs of every earlier test, each in its own memory mappings."""
    if sys.platform == "linux" and _mappings() > _MOST_MAPPINGS:
        import jax

        jax.clear_caches()
        gc.collect()


def _mappings():
    return Path("/proc/self/maps").read_bytes().count(b"\n")


@pytest.fixture
def count_mappings():
    return _mappings


@pytest.fixture
def require_opengl():
    """For a test of which only some cases draw: call it before those."""
    return _require_opengl


def _require_opengl():
    if not os.environ.get("CI") and (reason := _why_nothing_can_be_drawn()):
        pytest.skip(reason)


@functools.cache
def _why_nothing_can_be_drawn():
    """Any other fault is left for the test to show. OSMesa stays out of this process."""
    errors = subprocess.run([sys.executable, "-c", _DRAW], capture_output=True, text=True).stderr
    refusal = errors.rpartition("UsageError: ")[2].strip()
    return refusal if refusal.startswith("rendering needs OpenGL") else None


@pytest.fixture
def acdc(capsys):
    """Run the command line in this process: exit code, standard output, standard error."""
    from acdc_experiments.cli import main

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run
