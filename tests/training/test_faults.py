"""Damaged checkpoints, full disks, and machines that lack what a run needs."""

import contextlib
import os
import resource
import shutil
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest

from acdc_envs import UsageError
from acdc_jax import Config, checkpoint, load_policy, loop, train, wave
from acdc_jax.run import Run
from acdc_jax.training import train_epochs
from run_files import contents, results

SETTINGS = {"task": "probes:Point", "preset": "smoke", "buffer_size": 48}
FLAGS = ["probes:Point", "--preset", "smoke", "--buffer-size", "48"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Its checkpoints are of epochs 1 and 2."""
    return train(SETTINGS | {"epochs": 2, "out": tmp_path_factory.mktemp("run")})


@pytest.fixture
def run(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def largest_file(folder):
    return max((path for path in folder.rglob("d/*")), key=lambda path: path.stat().st_size)


def flip_a_bit(folder):
    data = bytearray((file := largest_file(folder)).read_bytes())
    data[len(data) // 2] ^= 1
    file.write_bytes(data)


def cut_short(folder):
    os.truncate(largest_file(folder), 100)


@pytest.mark.parametrize(
    "damage",
    [flip_a_bit, *(pytest.param(x, marks=pytest.mark.slow) for x in (cut_short, shutil.rmtree))],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(damage, run, unbroken, acdc):
    damage(run / "checkpoints/2/state")
    code, _, error = acdc("train", *FLAGS, "--out", run)
    assert code == 0 and "Using that of epoch 1" in error
    assert results(run) == results(unbroken) and (run / "damaged-checkpoint/policy").exists()


def test_a_damaged_policy_gives_way_too_and_nothing_is_moved(run, capsys):
    cut_short(run / "checkpoints/2/policy")
    before, policy = contents(run), load_policy(run)
    assert "Using that of epoch 1" in capsys.readouterr().err and contents(run) == before
    shutil.rmtree(run / "checkpoints/2")
    np.testing.assert_equal(dict(policy.arrays), dict(load_policy(run).arrays))


def test_a_run_without_a_sound_checkpoint_is_refused_and_left_alone(run):
    for epoch in "12":
        cut_short(run / "checkpoints" / epoch / "state")
    before = contents(run)
    with pytest.raises(UsageError, match="cannot read the checkpoint"):
        train(SETTINGS | {"epochs": 3, "out": run})
    assert contents(run) == before


@contextlib.contextmanager
def files_of_at_most(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.slow
@pytest.mark.parametrize("room", [1000, 20_000], ids=["for no config", "for no checkpoint"])
def test_a_full_disk_is_named_and_costs_nothing(room, unbroken, tmp_path, acdc):
    train(SETTINGS | {"epochs": 1, "out": tmp_path})
    with files_of_at_most(room):
        code, _, error = acdc("train", *FLAGS, "--out", tmp_path)
    assert code == 1 and "too large" in error and "resumes after epoch 1" in error
    assert results(train(SETTINGS | {"out": tmp_path})) == results(unbroken)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["1", "2"]


def test_a_folder_that_cannot_be_made_is_named(tmp_path, acdc):
    (tmp_path / "file").write_text("mine")
    code, _, error = acdc("train", *FLAGS, "--out", tmp_path / "file" / "run")
    assert code == 2 and "cannot write to" in error


@pytest.mark.slow
def test_checkpoints_do_not_pile_up(run):
    train(SETTINGS | {"epochs": 6, "out": run})
    assert len(list((run / "checkpoints").iterdir())) == 2
    assert checkpoint.latest_epoch(run / "checkpoints") == 6


@pytest.mark.parametrize("setting", ["buffer_size", "batch_size", "hidden_size"])
def test_a_run_too_large_for_memory_names_the_setting(setting, tmp_path, acdc, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4000")
    size = 20_000 if setting == "hidden_size" else 2e9
    flags = "--replay", "her", f"--{setting.replace('_', '-')}", size, "--out", tmp_path / "run"
    code, _, error = acdc("train", *FLAGS, *flags)
    assert code == 2 and f"lower {setting}" in error and not list(tmp_path.iterdir())


def test_asking_for_a_gpu_and_getting_none_is_an_error(tmp_path, acdc, monkeypatch):
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    code, _, error = acdc("train", *FLAGS, "--require-gpu", "--out", tmp_path / "run")
    assert code == 2 and "no GPU" in error and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_so_is_asking_jax_for_one(tmp_path):
    command = [sys.executable, "-m", "acdc_experiments", "train", "fetch_push"]
    env = os.environ | {"JAX_PLATFORMS": "cuda", "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 2 and "JAX_PLATFORMS=cuda" in done.stderr


def test_deterministic_reaches_xla_and_warp(monkeypatch):
    asked = []
    trainers = loop.stack([Config(**SETTINGS, deterministic=True).trainer()])
    monkeypatch.setattr(loop, "train_epoch", type("Spy", (), {"compile": asked.append}))
    loop.train_epoch.lower = lambda *_: loop.train_epoch
    loop.compile_epoch(trainers, None)
    assert asked[0]["xla_gpu_deterministic_ops"]
    task = Config("fetch_reach", backend="warp", deterministic=True).make_task()
    assert task.physics._model.opt._impl.deterministic == 7


@pytest.mark.slow
def test_a_checkpoint_opens_on_another_layout_of_devices(unbroken, tmp_path):
    command = [sys.executable, "-m", "acdc_experiments", "train", *FLAGS, "--out", tmp_path]
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    on_the_last = "import sys, jax; jax.config.update('jax_default_device', jax.devices()[3]);"
    command[1:3] = "-c", f"{on_the_last} from acdc_experiments.cli import main; sys.exit(main())"
    subprocess.run([*command, "--epochs", "1"], cwd=Path(__file__).parents[1], env=env, check=True)
    assert results(train(SETTINGS | {"out": tmp_path})) == results(unbroken)


def test_saves_are_twenty_times_their_cost_apart(tmp_path, monkeypatch):
    """On a made-up clock, by which an epoch takes a second and a save three."""
    clock, saves = types.SimpleNamespace(now=0.0), []

    def save(run, state):
        saves.append(len(run.history))
        clock.now += 3

    def read_clock():
        clock.now += 1e-6
        return clock.now

    monkeypatch.setattr(wave, "time", types.SimpleNamespace(monotonic=read_clock))
    monkeypatch.setattr(Run, "save", save)
    for _ in train_epochs(Config(**SETTINGS, epochs=200, out=tmp_path)):
        clock.now += 1.001
    assert saves == [1, 61, 121, 181, 200]


@pytest.mark.slow
def test_memory_stays_flat(tmp_path, monkeypatch):
    """Through 300 epochs of native physics, and as many saves of a full buffer of 3 MB."""
    monkeypatch.setattr(wave, "_WORK_PER_SAVE", 0)
    config = Config("fetch_push", preset="smoke", epochs=300, buffer_size=25_000, out=tmp_path)
    held = [
        (psutil.Process().memory_info().rss, len(jax.live_arrays())) for _ in train_epochs(config)
    ]
    early, late = np.median(held[100:150], axis=0), np.median(held[250:], axis=0)
    assert late[0] - early[0] < 30e6 and late[1] <= early[1]
