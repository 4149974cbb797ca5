"""Sweeps that train."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys

import jax
import numpy as np
import pytest

from acdc_experiments.cli import main
from acdc_jax import loop, train
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.runs.run import Run
from run_files import contents, cut_last_line, results, saved_state, untimed_metrics

STUDY = """task = "probes:Point"
preset = "smoke"

[grid]
replay = ["her", "ac"]
seed = [0, 1, 2]
critic_lr = [1e-3, 3e-4]
"""


def sweep(folder, *words, text=STUDY):
    (folder / "study.toml").write_text(text)
    return main([str(w) for w in ("sweep", folder / "study.toml", "--out", folder / "out", *words)])


def runs_in(folder):
    """Run folders by replay, critic_lr and seed."""
    configs = {run.path: run.read_config() for run in find_runs(folder)}
    return {(c["replay"], c["critic_lr"], c["seed"]): path for path, c in configs.items()}


@contextlib.contextmanager
def counting_compilations():
    """Of the epoch's program, as JAX reports them. One found in its disk cache counts too."""
    seen = []

    def listen(event, _, fun_name="", **rest):
        if event.endswith("backend_compile_duration") and fun_name == "jit(train_epoch)":
            seen.append(fun_name)

    loop.train_epoch.clear_cache()
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield seen
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    with counting_compilations() as compilations:
        assert sweep(folder) == 0
    return folder, len(compilations)


def test_two_strategies_three_seeds_and_two_step_sizes_make_two_compilations(swept):
    folder, compilations = swept
    losses = {untimed_metrics(run)[-1]["critic_loss"] for run in runs_in(folder).values()}
    assert compilations == 2 and len(losses) == 12


def test_each_folder_is_a_run_for_eval_export_and_report(swept, acdc, tmp_path):
    run = runs_in(swept[0])["ac", 3e-4, 2]
    assert acdc("eval", run, "--import-code", "--episodes", 2)[0] == 0
    assert acdc("export", run, tmp_path / "policy.npz")[0] == 0
    report = json.loads(acdc("report", swept[0], "--out", tmp_path / "report", "--json")[1])
    assert [row["seeds"] for row in report["final"]] == [3] * 4 and not report["problems"]


def test_the_same_command_skips_finished_runs_and_plans_only_new_ones(swept, capsys):
    before = contents(swept[0] / "out")
    assert sweep(swept[0]) == 0 and contents(swept[0] / "out") == before
    capsys.readouterr()
    sweep(swept[0], "--dry-run", "--json", text=STUDY.replace("1, 2]", "1, 2, 3]"))
    plan = json.loads(capsys.readouterr().out)
    assert (plan["runs"], plan["finished"], plan["waves"]) == (16, 12, 2)


@pytest.mark.slow
def test_diverging_neighbours_fail_alone_and_change_nothing(swept, tmp_path, capsys):
    """The healthy runs have other rows too, in a wave of the same width."""
    text = STUDY.replace("[1e-3, 3e-4]", "[1e30, 1e-3]").replace("[0, 1, 2]", "[2, 0, 1]")
    assert sweep(tmp_path, "--replay", "her", text=text) == 1
    assert capsys.readouterr().out.count("diverged in epoch 1") == 3
    runs, expected = runs_in(tmp_path), runs_in(swept[0])
    for seed in range(3):
        assert "diverged" in (runs["her", 1e30, seed] / "failure.txt").read_text()
        assert results(runs["her", 1e-3, seed]) == results(expected["her", 1e-3, seed])
    before = contents(tmp_path / "out")
    assert sweep(tmp_path, "--replay", "her", text=text) == 1
    assert contents(tmp_path / "out") == before


@pytest.mark.slow
def test_a_signal_saves_the_wave_and_the_same_command_resumes_it(swept, tmp_path, monkeypatch):
    log = Run.log

    def log_and_signal(run, *measured):
        log(run, *measured)
        if run.config["seed"] == 2 and run.config["critic_lr"] == 3e-4:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(Run, "log", log_and_signal)
    for finished in (0, 6):  # The second signal comes in the first wave's last epoch.
        assert sweep(tmp_path) == 128 + signal.SIGTERM
        assert [len(untimed_metrics(run)) for run in runs_in(tmp_path).values()] == [
            2 if finished else 1
        ] * 6
    monkeypatch.undo()
    assert sweep(tmp_path) == 0
    expected = runs_in(swept[0])
    assert all(results(run) == results(expected[key]) for key, run in runs_in(tmp_path).items())


@pytest.mark.slow
def test_added_seeds_train_beside_finished_runs_in_waves_of_one_compilation(swept, tmp_path):
    folder = shutil.copytree(swept[0], tmp_path / "copy")
    before = {path: contents(path) for path in runs_in(folder).values()}
    text = STUDY.replace("1, 2]", "1, 2, 3, 4, 5]")
    with counting_compilations() as compilations:
        assert sweep(folder, "--replay", "her", "--critic-lr", 1e-3, "--wave", 2, text=text) == 0
    assert len(compilations) == 1 and len(runs_in(folder)) == 15
    assert all(contents(path) == files for path, files in before.items())


def assert_alike_after_one_epoch(swept, alone):
    (ours,), (theirs,) = untimed_metrics(swept), untimed_metrics(alone)
    assert ours == pytest.approx(theirs, rel=1e-3, abs=1e-5)
    for name, array in saved_state(alone, 1).items():
        np.testing.assert_allclose(saved_state(swept, 1)[name], array, 1e-3, 1e-4, err_msg=name)


@pytest.mark.slow
def test_a_swept_run_matches_the_same_run_alone(tmp_path):
    assert sweep(tmp_path, "--replay", "ac", "--epochs", 1) == 0
    settings = {"task": "probes:Point", "preset": "smoke", "replay": "ac", "critic_lr": 3e-4}
    alone = train(settings | {"seed": 1, "epochs": 1, "out": tmp_path / "alone"})
    assert_alike_after_one_epoch(runs_in(tmp_path / "out")["ac", 3e-4, 1], alone)


@pytest.mark.slow
def test_on_a_robot_too_and_beside_a_run_that_blows_up(tmp_path, monkeypatch):
    """The encoder stays out, since the block lies still in most early episodes.

    Its two sets then look alike, and Adam scales their gradients' rounding up to whole steps.
    """
    monkeypatch.chdir(tmp_path)
    settings = {"task": "fetch_push", "preset": "smoke", "epochs": 1, "warmup_episodes": 100}
    grid = "[grid]\ncritic_lr = [1e30, 1e-3]\nseed = [0, 1, 2, 3]"
    text = "".join(f"{name} = {json.dumps(value)}\n" for name, value in settings.items()) + grid
    assert sweep(tmp_path, text=text) == 1
    for seed in range(4):
        alone = tmp_path / train(settings | {"seed": seed, "out": f"alone/{seed}"})
        assert_alike_after_one_epoch(runs_in(tmp_path / "out")["acdc", 1e-3, seed], alone)
    assert {path.name for path in tmp_path.iterdir()} == {"study.toml", "out", "alone"}


@pytest.mark.slow
def test_a_wave_of_the_default_learner_compiles_with_every_optimisation(tmp_path):
    """`smoke` skips LLVM's vectoriser, which only a wave of these sizes can hang."""
    # The encoder is used after 100 episodes, and learns in every fifth of an episode's 8 updates.
    text = 'task = "fetch_push"\nepochs = 1\nepisodes_per_epoch = 160\nseed = [0, 1, 2, 3, 4, 5]'
    assert sweep(tmp_path, text=text) == 0
    runs = runs_in(tmp_path / "out").values()
    assert [untimed_metrics(run)[0]["encoder_updates"] for run in runs] == [160 * 8 / 5] * 6


@pytest.mark.slow
@pytest.mark.parametrize("buffer_size", [50_000, 2_000_000])
def test_estimated_memory_is_within_a_quarter_of_the_peak(buffer_size, tmp_path):
    (tmp_path / "study.toml").write_text('task = "fetch_push"\npreset = "smoke"\nseed = [0, 1, 2]')
    words = "sweep", "study.toml", "--buffer-size", str(buffer_size), "--json"
    # A shell that forks, because Linux counts a parent's peak in that of the program it starts.
    command = ["sh", "-c", '"$@"; exit', "sh", sys.executable, "-m", "acdc_experiments", *words]
    figures = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert figures["bytes"] == pytest.approx(figures["peak_bytes"], rel=0.25)


def test_a_run_parted_from_its_wave_resumes_at_the_wave_s_width(swept, tmp_path):
    assert sweep(tmp_path, "--replay", "her", "--epochs", 1) == 0
    parted = runs_in(tmp_path)["her", 1e-3, 1]
    for key, run in runs_in(tmp_path).items():  # As if killed between two runs' saves.
        if run != parted:
            shutil.rmtree(run)
            shutil.copytree(runs_in(swept[0])[key], run)
    assert sweep(tmp_path, "--replay", "her") == 0
    assert results(parted) == results(runs_in(swept[0])["her", 1e-3, 1])


def test_damaged_runs_fail_alone_and_a_cut_line_is_mended(swept, tmp_path, capsys):
    runs = runs_in(shutil.copytree(swept[0] / "out", tmp_path / "out"))
    *damaged, cut = (runs["her", rate, seed] for rate in (1e-3, 3e-4) for seed in range(3))
    os.truncate(damaged[0] / "config.json", 100)
    (damaged[1] / "config.json").unlink()
    os.truncate(damaged[2] / "metrics.jsonl", 100)
    (damaged[3] / "metrics.jsonl").write_text("oops\n")
    RunFolder(damaged[4]).write_config(RunFolder(damaged[4]).read_config() | {"discount": "x"})
    cut_last_line(cut)
    before = [contents(run) for run in damaged]
    for epochs in (2, 3):
        capsys.readouterr()
        assert sweep(tmp_path, "--replay", "her", "--epochs", epochs, "--json") == 1
        assert set(json.loads(capsys.readouterr().out)["failures"]) == set(map(str, damaged))
        assert len(untimed_metrics(cut)) == epochs
    assert [contents(run) for run in damaged] == before


def test_a_finished_sweep_can_drop_its_states_and_still_report(swept, tmp_path, acdc):
    runs = runs_in(shutil.copytree(swept[0] / "out", tmp_path / "out"))
    assert [sweep(tmp_path, "--replay", "her", "--keep", "policy") for _ in range(2)] == [0, 0]
    assert {key[0] for key, run in runs.items() if list(run.rglob("state"))} == {"ac"}
    report = json.loads(acdc("report", tmp_path / "out", "--json")[1])
    assert [row["seeds"] for row in report["final"]] == [3] * 4 and not report["problems"]
    assert sweep(tmp_path, "--epochs", 3) == 2


def test_a_folder_in_use_is_refused(swept, capsys):
    run = RunFolder(runs_in(swept[0])["her", 1e-3, 0])
    with run.locked():
        assert sweep(swept[0], "--epochs", 3, "--replay", "her") == 2
    assert "another process" in capsys.readouterr().err and sweep(swept[0]) == 0
