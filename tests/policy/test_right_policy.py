"""Which policy each reader gets from a run that did not end cleanly, and what it may not erase."""

import json
import shutil

import numpy as np
import pytest

from acdc_jax import Config, load_policy, load_run, train
from acdc_jax.runs.run import Run
from run_files import contents

SETTINGS = {"task": "probes:Point", "preset": "smoke", "buffer_size": 48}
FLAGS = ["probes:Point", "--preset", "smoke", "--buffer-size", "48"]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One run after 1 and after 4 epochs, and as a kill in its fifth would leave it."""
    root = tmp_path_factory.mktemp("runs")
    shutil.copytree(train(SETTINGS | {"epochs": 1, "out": root / "1"}), root / "4")
    train(SETTINGS | {"epochs": 4, "out": root / "4"})
    killed = shutil.copytree(root / "4", root / "killed", ignore=lambda *_: ["checkpoints"])
    shutil.copytree(root / "1/checkpoints", killed / "checkpoints")
    shutil.copy(killed / "policies/1.npz", killed / "policies/5.npz")  # Written, and not logged.
    return root


@pytest.fixture
def killed(runs, tmp_path):
    return shutil.copytree(runs / "killed", tmp_path / "run")


def weights(runs, epoch):
    return np.load(runs / f"4/policies/{epoch}.npz")["weight_0"].tolist()


def loaded(run, **choice):
    return load_policy(run, **choice).arrays["weight_0"].tolist()


def test_every_reader_of_a_killed_run_gets_its_last_logged_policy(killed, runs, tmp_path, acdc):
    assert acdc("export", killed, tmp_path / "policy.npz")[0] == 0
    assert loaded(killed) == loaded(tmp_path / "policy.npz") == weights(runs, 4) != weights(runs, 1)
    assert load_run(killed, import_code=True).policy.arrays["weight_0"].tolist() == weights(runs, 4)
    late, whole, early = (
        json.loads(acdc("eval", run, "--import-code", "--json")[1])
        for run in (killed, runs / "4", runs / "1")
    )
    assert late == whole != early


def test_the_epoch_in_which_a_run_failed_is_passed_over(killed, runs):
    (killed / "failure.txt").write_text("the agent diverged in epoch 4")
    assert loaded(killed) == weights(runs, 3)
    assert loaded(killed, epoch="best") != loaded(killed, epoch=4) == weights(runs, 4)


def test_a_lost_policy_gives_way_to_the_newest_that_is_left(killed, runs, capsys):
    (killed / "policies/4.npz").write_bytes(b"PK")
    assert loaded(killed) == weights(runs, 3) and "epoch 3" in capsys.readouterr().err
    shutil.rmtree(killed / "policies")
    assert loaded(killed) == weights(runs, 1) and "epoch 1" in capsys.readouterr().err


def test_no_run_starts_from_networks_older_than_its_source_s_last_epoch(killed, tmp_path, acdc):
    code, _, error = acdc("train", *FLAGS, "--init-from", killed, "--out", tmp_path / "new")
    assert code == 2 and "--epochs 4" in error and not (tmp_path / "new").exists()
    train(SETTINGS | {"epochs": 4, "out": killed})
    source = Run(Config(**SETTINGS, init_from=str(killed), out=tmp_path / "new")).source
    assert source.record["epoch"] == 4


@pytest.mark.parametrize(
    ("name", "epochs", "code"), [("4", 1, 0), ("4", 3, 0), ("killed", 1, 0), ("killed", 2, 2)]
)
def test_asking_for_fewer_epochs_erases_nothing(name, epochs, code, runs, tmp_path, acdc):
    before = contents(run := shutil.copytree(runs / name, tmp_path / "run"))
    assert acdc("train", *FLAGS, "--out", run, "--epochs", epochs, "--keep", "policy")[0] == code
    assert contents(run) == before
