"""Damaged checkpoints, full disks, and machines that lack what a run needs."""

import contextlib
import gc
import logging
import os
import re
import resource
import shutil
import subprocess
import sys
import types
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import psutil
import pytest

from acdc_envs import UsageError
from acdc_envs.machine.devices import Device
from acdc_jax import Config, load_policy, loop, train
from acdc_jax.runs import checkpoint, disk, memory, orbax_items, wave
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.run import Run
from acdc_jax.runs.training import train_epochs
from run_files import (
    POINT_POLICY_BYTES,
    checkpoints,
    contents,
    cut_last_line,
    results,
    stopped_after_two_epochs,
)

SUPPORT = Path(__file__).parents[1] / "support"
SETTINGS = {"task": "probes:Point", "preset": "smoke", "buffer_size": 48}
FLAGS = ["probes:Point", "--preset", "smoke", "--buffer-size", "48"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(SETTINGS | {"epochs": 2, "out": tmp_path_factory.mktemp("run")})


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    out = tmp_path_factory.mktemp("stopped")
    return stopped_after_two_epochs(Config(**SETTINGS, epochs=3, out=out))


@pytest.fixture
def run(stopped, tmp_path):
    """Its checkpoints are of epochs 1 and 2."""
    return shutil.copytree(stopped, tmp_path / "run")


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
    first, second = (dict(load_policy(run, epoch=epoch).arrays) for epoch in (1, 2))
    cut_short(run / "checkpoints/2/policy")
    np.testing.assert_equal(dict(load_policy(run).arrays), second)  # From its other copy.
    shutil.rmtree(run / "policies")
    before, policy = contents(run), load_policy(run)
    assert "Using the policy of epoch 1" in capsys.readouterr().err and contents(run) == before
    np.testing.assert_equal(dict(policy.arrays), first)
    with pytest.raises(UsageError, match="cannot read the checkpoint"):
        load_policy(run, epoch=2)


def test_a_run_without_a_readable_checkpoint_is_refused_and_left_alone(run):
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
    assert checkpoints(tmp_path) == ["2"]


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["a full disk", "a damaged checkpoint"])
def test_a_fault_prints_its_message_and_nothing_from_orbax(fault, run):
    command = [sys.executable, "-m", "acdc_experiments", "train", *FLAGS, "--out", run]
    if fault == "a full disk":
        command = ["sh", "-c", 'ulimit -f 20; exec "$@"', "sh", *command, "--epochs", "3"]
    else:
        cut_short(run / "checkpoints/2/state")
    done = subprocess.run(command, cwd=SUPPORT, capture_output=True, text=True)
    assert ("too large" if fault == "a full disk" else "Using that of epoch 1") in done.stderr
    assert not re.search("Traceback|Event loop|absl|Exception", done.stderr), done.stderr


@pytest.mark.parametrize(
    "name",
    ["Thesis [2026]", "a**b?", "back\\slash", "100%20 #é\n", os.fsdecode(b"\xff"), "a.__lock"],
    ids=["brackets", "stars", "backslash", "escapes", "not UTF-8", "reserved"],
)
def test_orbax_saves_and_reads_under_any_path(name, tmp_path):
    (tmp_path / name).mkdir()
    orbax_items.write(tmp_path / name / "1", {"policy": {"weights": np.arange(5000.0)}})
    read = orbax_items.read(tmp_path / name / "1", "policy")
    np.testing.assert_equal(read, {"weights": np.arange(5000.0)})


def test_a_run_moved_under_brackets_is_extended_and_read(run, unbroken, tmp_path):
    shutil.rmtree(run / "checkpoints/2")
    (tmp_path / "Thesis [2026]").mkdir()
    moved = train(SETTINGS | {"out": run.rename(tmp_path / "Thesis [2026]" / "lr[3e-4]")})
    np.testing.assert_equal(dict(load_policy(moved).arrays), dict(load_policy(unbroken).arrays))
    assert results(moved.rename(run)) == results(unbroken)


@pytest.mark.parametrize(
    ("name", "cause"), [("x" * 300, "too long"), ("a\0b", "null"), ("[run]", "set TMPDIR")]
)
def test_a_path_that_cannot_work_is_refused_before_training(name, cause, tmp_path, monkeypatch):
    (tmp_path / "[tmp]").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "[tmp]"))
    with pytest.raises(UsageError, match=cause):
        train(SETTINGS | {"out": tmp_path / name})
    assert not list(tmp_path.rglob("metrics.jsonl"))


def test_older_checkpoints_outlive_a_new_one_that_does_not_read_back(run, monkeypatch):
    write, before = orbax_items.write, contents(run / "checkpoints")

    def write_badly(folder, items):
        write(folder, items)
        flip_a_bit(folder / "state")

    monkeypatch.setattr(orbax_items, "write", write_badly)
    with pytest.raises(OSError, match=r"did not read back.*resumes after epoch 2"):
        train(SETTINGS | {"epochs": 3, "out": run})
    assert contents(run / "checkpoints") == before


def test_a_cut_last_line_comes_back_from_its_checkpoint(unbroken, tmp_path, acdc):
    cut_last_line(run := shutil.copytree(unbroken, tmp_path / "run"))
    code, _, error = acdc("train", *FLAGS, "--out", run)
    assert code == 0 and "Taking the next line from its checkpoint" in error
    assert RunFolder(run).read_metrics() == RunFolder(unbroken).read_metrics()


def test_or_is_trained_again_if_an_early_release_saved_it(run, unbroken, acdc):
    cut_last_line(run)
    (run / "checkpoints/2/metrics.json").unlink()
    code, _, error = acdc("train", *FLAGS, "--out", run)
    assert code == 0 and "Going back to the checkpoint of epoch 1" in error
    assert results(run) == results(unbroken)


def test_a_checkpoint_of_other_shapes_is_refused_by_name(run):
    shapes = jax.eval_shape(Config(**SETTINGS | {"buffer_size": 96}).trainer().init)
    with pytest.raises(UsageError, match=r"with the shape \(6,.*now needs \(12,"):
        checkpoint.restore(run / "checkpoints", 2, shapes)


def with_free_bytes(count, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=count))


def test_a_run_too_large_for_the_disk_is_warned_with_the_remedy(tmp_path, acdc, monkeypatch):
    with_free_bytes(10_000, monkeypatch)
    code, _, error = acdc("train", *FLAGS, "--out", tmp_path / "new" / "run")
    assert code == 0 and "Warning" in error and "--keep policy" in error


def need(**settings):
    return disk.need_of([[Run(Config(**SETTINGS | settings))]])


def test_the_disk_estimate_counts_only_the_episodes_that_will_be_stored(tmp_path):
    small, large, long = (
        need(replay="her", buffer_size=size, epochs=epochs, out=tmp_path).plain_bytes
        for size, epochs in [(64 * 100, 100), (10**9, 100), (10**9, 200)]
    )
    # An episode has 9 observations and achieved goals, 8 actions and a goal, each of 3 floats.
    three_copies_of_800_episodes = 3 * 800 * (9 + 9 + 8 + 1) * 3 * 4
    long -= 100 * POINT_POLICY_BYTES
    assert small == large and 1 <= (long - large) / three_copies_of_800_episodes < 1.05


def test_the_disk_estimate_counts_what_is_written_already(run, tmp_path):
    written = sum(map(len, contents(run / "checkpoints").values()))
    fresh, begun = (need(epochs=50, out=out).plain_bytes for out in (tmp_path / "new", run))
    assert fresh - begun == written + 2 * POINT_POLICY_BYTES


@pytest.mark.slow
def test_the_disk_estimate_brackets_what_a_run_takes(tmp_path, monkeypatch):
    settings = {"replay": "her", "buffer_size": 10**6, "num_envs": 4, "epochs": 3, "out": tmp_path}
    settings |= {"episodes_per_epoch": 4000, "updates_per_episode": 0.25}
    estimate, write, seen = need(**settings), orbax_items.write, []

    def write_and_measure(folder, items):
        write(folder, items)
        seen.append(sum(map(len, contents(tmp_path / "checkpoints").values())))

    monkeypatch.setattr(orbax_items, "write", write_and_measure)
    monkeypatch.setattr(wave, "_WORK_PER_SAVE", 0)
    train(SETTINGS | settings)
    assert estimate.compressed_bytes <= max(seen) <= estimate.plain_bytes


def test_x64_mode_is_refused_by_name(tmp_path):
    with jax.enable_x64(True), pytest.raises(UsageError, match="JAX_ENABLE_X64"):
        train(SETTINGS | {"out": tmp_path})
    assert not list(tmp_path.iterdir())


def test_a_folder_that_cannot_be_made_is_named(tmp_path, acdc):
    (tmp_path / "file").write_text("mine")
    code, _, error = acdc("train", *FLAGS, "--out", tmp_path / "file" / "run")
    assert code == 2 and "cannot write to" in error


@pytest.mark.slow
@pytest.mark.parametrize(("keep", "held"), [("checkpoint", ["4", "5"]), ("policy", ["5"])])
def test_checkpoints_do_not_pile_up(keep, held, run, monkeypatch):
    monkeypatch.setattr(wave, "_WORK_PER_SAVE", 0)
    (run / "checkpoints/3.orbax-checkpoint-tmp").mkdir()  # As a killed early release left it.
    config = Config(**SETTINGS, epochs=6, keep=keep, out=run)
    assert [checkpoints(run) for _ in train_epochs(config)][-2:] == [held, ["6"]]


@pytest.mark.parametrize("setting", ["buffer_size", "batch_size", "hidden_size"])
def test_a_run_too_large_for_memory_names_the_setting(setting, tmp_path, acdc, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4000")
    size = 20_000 if setting == "hidden_size" else 2e9
    flags = "--replay", "her", f"--{setting.replace('_', '-')}", size, "--out", tmp_path / "run"
    code, _, error = acdc("train", *FLAGS, *flags)
    assert code == 2 and f"lower {setting}" in error and not list(tmp_path.iterdir())


def test_a_run_that_may_yet_fit_is_only_warned(capsys, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    memory.warn_if_short(Config(**SETTINGS).trainer(), "it")
    assert re.match("Warning: one run of it needs about .* lower", capsys.readouterr().err)


def test_asking_for_a_gpu_and_getting_none_is_an_error(tmp_path, acdc, monkeypatch):
    monkeypatch.setattr("acdc_jax.config.config.local_device", lambda: Device("cpu", "cpu", 10**10))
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
    subprocess.run([*command, "--epochs", "1"], cwd=SUPPORT, env=env, check=True)
    assert results(train(SETTINGS | {"out": tmp_path})) == results(unbroken)


def test_saves_are_twenty_times_their_cost_apart(tmp_path, monkeypatch):
    """On a made-up clock, by which an epoch takes a second and a save three."""
    clock, saves = types.SimpleNamespace(now=0.0), []

    def save(run, fetch_state):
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


def test_saving_keeps_no_python_objects_and_orbax_itself_reads_the_result(tmp_path):
    arrays = {f"layer.{number}": np.arange(3.0) * number for number in range(100)}

    def blocks_after_saving(name):
        orbax_items.write(tmp_path / name, {"state": arrays})
        orbax_items.read(tmp_path / name, "state")
        gc.collect()
        return sys.getallocatedblocks()

    growth = np.diff([blocks_after_saving(name) for name in "abcdefg"])
    assert np.median(growth) < len(arrays)
    restored = ocp.PyTreeCheckpointer().restore(tmp_path / "a/state")
    np.testing.assert_equal({name: restored[name] for name in arrays}, arrays)


def test_a_fault_leaves_orbax_s_logger_on(tmp_path):
    with files_of_at_most(1000), pytest.raises(OSError, match="too large"):
        orbax_items.write(tmp_path / "1", {"state": {"noise": np.random.random(999)}})
    assert not logging.getLogger("absl").disabled
