"""What a job script asks for, as a stand-in `sbatch` receives it."""

import os
import pickle
import re

import pytest
import submitit  # noqa: F401, imported in a test it would close the captured standard error.

from acdc_envs.machine.devices import Device
from acdc_experiments.sweeps.plan import Plan
from acdc_experiments.sweeps.slurm_resources import asks_for_a_gpu
from acdc_jax import Config

TINY = 'task = "probes:Point"\npreset = "smoke"\nreplay = "her"'
PUSH = 'task = "fetch_push"\nreplay = "her"\npreset = "{}"\nseed = [0, 1, 2, 3]'


@pytest.fixture
def submit(tmp_path, acdc, monkeypatch):
    """Submit a study as one job. Give the script's options, and the job as a node would load it."""

    def run(study, *sbatch, nodes="main* 64 500000"):
        scripts = {"sbatch": f'cp "$1" {tmp_path}/script; echo Submitted batch job 7', "srun": ""}
        for name, text in (scripts | {"sinfo": f"echo '{nodes}'"}).items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{text}\n")
            (tmp_path / name).chmod(0o755)
        (tmp_path / "study.toml").write_text(study)
        flags = [word for pair in sbatch for word in ("--sbatch", pair)]
        code, _, error = acdc("sweep", "study.toml", "--slurm", 1, "--out", "out", *flags)
        assert code == 0, error
        options = dict(re.findall(r"#SBATCH --([\w-]+)=?(.*)", (tmp_path / "script").read_text()))
        (file,) = (tmp_path / "out").rglob("*_submitted.pkl")
        return options, pickle.loads(file.read_bytes()).function

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    return run


def bytes_of(options):
    return int(options["mem"].removesuffix("M")) * 2**20


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("gres", "gpu", True),
        ("gres", "scratch:10G,gpu:a100:2", True),
        ("gpus", "10", True),
        ("gpus-per-node", "h100:1", True),
        ("tres-per-task", "cpu=4,gres/gpu=1", True),
        ("gres", "gpu:0", False),
        ("gpus-per-task", "0", False),
        ("gres", "gpufs:1", False),
        ("partition", "gpu", False),
    ],
)
def test_the_ways_to_ask_for_a_gpu(name, value, expected, monkeypatch):
    assert asks_for_a_gpu({name: value}) == expected
    monkeypatch.setenv("SBATCH_" + name.upper().replace("-", "_"), value)
    assert asks_for_a_gpu({}) == expected


def test_a_job_requires_a_gpu_only_if_it_asks_for_one(submit):
    assert submit(TINY, "gpus_per_node=1")[1].study.configs()[0]["require_gpu"]
    assert not submit(TINY)[1].study.configs()[0]["require_gpu"]


def test_a_gpu_job_gets_room_to_save_and_cores_for_native_physics(submit):
    narrow, wide = (submit(PUSH.format(preset), "gres=gpu:1")[0] for preset in ("paper", "fast"))
    assert (narrow["cpus-per-task"], wide["cpus-per-task"]) == ("8", "4")
    # On a GPU the buffers hold 200,000 and 100,000 episodes of 51 × 28 + 50 × 4 + 3 floats.
    episodes = 100_000 * 4 * (51 * 28 + 50 * 4 + 3)
    assert bytes_of(narrow) - bytes_of(wide) == pytest.approx(2 * episodes, rel=0.05)


@pytest.mark.parametrize(("task", "waves"), [("fetch_push", 1), ("hand_egg_full", 2)])
def test_a_cpu_job_gets_memory_for_a_wave_of_up_to_16_gb(submit, task, waves):
    """The Egg's state is 3.55 GB. Two runs, two copies for saving and the process take 15.6."""
    options, job = submit(PUSH.format("paper").replace("fetch_push", task))
    node = Device("cpu", "cpu", bytes_of(options))
    configs = [Config(device=node, **config.asked) for config in job.study.configs()]
    plan = Plan.of(configs, job.study.limits)
    plan.require_fit()
    assert plan.summary()["waves"] == waves


def test_the_user_has_the_last_word(submit):
    options, _ = submit(TINY, "mem_per_cpu=2G", "cpus-per-task=3")
    assert (options["mem-per-cpu"], options["cpus-per-task"]) == ("2G", "3")
    assert "mem" not in options
    assert "cpus-per-task" not in submit(TINY, "gpus=1", "cpus-per-gpu=2")[0]


def test_a_request_fits_the_largest_node_of_its_partition(submit):
    nodes = "small* 1 1\nsmall* 2 1\nlarge 6 8000"
    options, _ = submit(PUSH.format("paper"), nodes=nodes)
    assert options["cpus-per-task"] == "2" and "mem" not in options
    options, _ = submit(PUSH.format("paper"), "partition=large", nodes=nodes)
    assert (options["cpus-per-task"], options["mem"]) == ("6", "8000M")
