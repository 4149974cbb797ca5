import os
from pathlib import Path

import pytest

# Set before JAX and wandb load, and inherited by the commands that tests start.
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache" / "jax")


@pytest.fixture
def acdc(capsys):
    """Run the command line in this process: exit code, standard output, standard error."""
    from acdc_experiments.cli import main

    def run(*words):
        capsys.readouterr()
        return main([str(word) for word in words]), *capsys.readouterr()

    return run
