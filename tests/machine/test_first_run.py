"""Ordinary set-ups of a GPU machine, each imitated in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from acdc_jax.runs.checkpoint import latest_epoch
from acdc_jax.runs.folder import find_runs

TRAIN = "['train', 'probes:Point', '--preset', 'smoke', '--replay', 'her', '--epochs', '1']"


@pytest.fixture
def python(tmp_path):
    def run(script, **variables):
        paths = os.pathsep.join([str(Path(__file__).parents[1] / "support"), *sys.path])
        env = os.environ | {"PYTHONPATH": paths} | variables
        env = {name: value for name, value in env.items() if value is not None}
        command = [sys.executable, "-c", script]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return run


# A second CPU under another name stands for the card.
ONLY_A_CARD = """
import {first}, {second}
from jax._src import xla_bridge
xla_bridge.register_backend_factory("card", xla_bridge.make_cpu_client)
from acdc_envs.machine.devices import local_device
local_device()
print(jax.pure_callback(lambda x: 2 * x, jax.numpy.ones(()), jax.numpy.ones(())))
"""


@pytest.mark.parametrize(
    ("first", "second"),
    [("jax", "acdc_envs"), pytest.param("acdc_envs", "jax", marks=pytest.mark.slow)],
)
def test_the_host_can_be_called_though_jax_was_told_to_use_only_the_card(python, first, second):
    done = python(ONLY_A_CARD.format(first=first, second=second), JAX_PLATFORMS="card")
    assert done.stdout == "2.0\n", done.stderr


WITHOUT_A_CACHE = f"""
import sys
from jax._src import compiler
from acdc_experiments.cli import main
code = main({TRAIN})
options = compiler.get_compile_options(1, 1).executable_build_options.debug_options
print(repr(options.xla_gpu_per_fusion_autotune_cache_dir))
sys.exit(code)
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_writable", [False, True])
def test_a_home_folder_that_cannot_be_written_costs_only_the_cache(python, tmp_path, is_writable):
    """Nothing can be made under a file, even by root."""
    home = str(tmp_path) if is_writable else os.devnull
    done = python(WITHOUT_A_CACHE, HOME=home, XDG_CACHE_HOME=None, JAX_COMPILATION_CACHE_DIR=None)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
    assert done.stdout.endswith("''\n")  # On a GPU, XLA would write there as it compiles.
    assert done.stderr.count("Compiled programs are not kept") == (not is_writable)


@pytest.mark.slow
def test_warp_starts_there_too(python):
    pytest.importorskip("warp")
    script = "import acdc_envs.physics.warp, warp; print(warp.zeros(1).numpy())"
    done = python(script, HOME=os.devnull, XDG_CACHE_HOME=None, WARP_CACHE_PATH=None)
    assert done.stdout.endswith("[0.]\n"), done.stderr


# The signals come from inside the first epoch, as from Slurm, while Python can run no handler.
PRE_EMPTED = """
import os, signal, sys, time, jax, probes
from acdc_experiments.sweeps.slurm import ShardJob
from acdc_experiments.sweeps.study import Study

unsent, step = "{signals}".split(), probes.Point.step

def send(_):
    while unsent:
        os.kill(os.getpid(), getattr(signal, "SIG" + unsent.pop(0)))
        time.sleep(0.2)

def signalling_step(self, state, action):
    jax.debug.callback(send, action)
    return step(self, state, action)

probes.Point.step = signalling_step
signal.signal(signal.SIGTERM, lambda *_: None)  # As submitit does.
signal.signal(signal.SIGUSR2, lambda *_: sys.exit("requeued"))
ShardJob(Study.read("study.toml", {{}}))()
"""


@pytest.mark.slow
@pytest.mark.parametrize("signals", ["USR2 TERM TERM", "TERM USR2"])
def test_a_job_that_slurm_warns_and_ends_at_once_saves_and_is_requeued(python, tmp_path, signals):
    study = 'task = "probes:Point"\npreset = "smoke"\nreplay = "her"\nepochs = 50'
    (tmp_path / "study.toml").write_text(study)
    done = python(PRE_EMPTED.format(signals=signals))
    assert done.stderr.endswith("requeued\n"), done.stderr
    (run,) = find_runs(tmp_path / "runs")
    assert 50 > latest_epoch(run.checkpoints) == len(run.read_metrics()) > 0


@pytest.mark.slow
def test_windows_is_told_where_training_works(python):
    """On Linux, psutil needs the module that Windows lacks."""
    script = "import sys, psutil; sys.modules['resource'] = None; from acdc_experiments import cli"
    done = python(f"{script}; sys.exit(cli.main({TRAIN}))")
    assert done.returncode == 2 and "WSL 2" in done.stderr, done.stderr
