"""A run as its user sees it: the folder, resuming and exporting."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from acdc_envs import SimulationError, UsageError
from acdc_envs.machine.devices import CARDS
from acdc_jax import Config, load_policy, presets, train
from acdc_jax.config import layers
from acdc_jax.config.backend_choice import Choice
from acdc_jax.host.signals import Interrupted
from acdc_jax.runs.checkpoint import latest_epoch
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.runs.resuming import BegunRuns
from acdc_jax.runs.run import Run
from acdc_jax.runs.training import as_begun, train_epochs
from run_files import checkpoints, contents, results

SUPPORT = Path(__file__).parents[1] / "support"
# Six episodes of room, so that the buffer wraps before and after every resume.
SETTINGS = {"task": "probes:Point", "preset": "smoke", "buffer_size": 48}
FLAGS = ["probes:Point", "--preset", "smoke", "--buffer-size", "48"]


@pytest.fixture
def retune(monkeypatch):
    """Change what the presets set, as a later release might."""
    tables = presets.tables

    def change(values):
        monkeypatch.setattr(presets, "tables", lambda name: [*tables(name), ((), values)])
        layers.starting_values.cache_clear()

    yield change
    layers.starting_values.cache_clear()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return train(SETTINGS | {"epochs": 4, "out": tmp_path_factory.mktemp("run")})


def test_the_folder_records_the_run(unbroken):
    config = json.loads((unbroken / "config.json").read_text())
    named = {"task": "probes:Point", "agent": "ddpg", "replay": "acdc", "seed": 0}
    assert config.items() >= (named | {"format_version": 3, "backend": "native"}).items()
    assert config.keys() >= {"device", *Config(**SETTINGS)} - {"out"} and config["versions"]["jax"]
    lines = [json.loads(line) for line in (unbroken / "metrics.jsonl").read_text().splitlines()]
    work = [(line["epoch"], line["episodes"], line["env_steps"], line["updates"]) for line in lines]
    assert work == [(epoch, 8 * epoch, 64 * epoch, 20 * epoch) for epoch in range(1, 5)]
    assert (np.diff([line["seconds"] for line in lines]) > 0).all()
    logged = "critic_loss lambda eta contrastive_loss positive_norm negative_norm"
    assert all(lines[-1][key] > 0 for key in [*logged.split(), "effective_sample_size"])


@pytest.mark.slow
def test_a_larger_epoch_count_extends_the_run_exactly(unbroken, tmp_path):
    for epochs in (2, 4, 3):
        train(SETTINGS | {"epochs": epochs, "out": tmp_path})
    assert results(tmp_path) == results(unbroken)


def test_lines_after_the_last_checkpoint_are_logged_once(unbroken, tmp_path):
    train(SETTINGS | {"epochs": 2, "out": tmp_path})
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"epoch": 3, "seconds": 9}\n{"epoch": 4, "sec')
    assert results(train(SETTINGS | {"epochs": 4, "out": tmp_path})) == results(unbroken)


def test_a_signal_saves_and_the_same_call_resumes(unbroken, tmp_path):
    config = Config(**SETTINGS, epochs=4, out=tmp_path)
    with pytest.raises(Interrupted, match="Repeat the command"):
        for _ in train_epochs(config):
            signal.raise_signal(signal.SIGTERM)
    assert len(results(tmp_path)[0]) == 2
    assert results(train(config)) == results(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signalled_command_saves_says_how_to_resume_and_fails(number, tmp_path):
    command = [sys.executable, "-m", "acdc_experiments", "train", *FLAGS, "--out", tmp_path]
    with subprocess.Popen(
        [*command, "--epochs", "1000000"], cwd=SUPPORT, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("epoch 2/") for line in process.stderr)
        with pytest.raises(UsageError, match="another process"):
            train(SETTINGS | {"epochs": 10**6, "out": tmp_path})
        process.send_signal(number)
        assert "Repeat the command to resume" in process.stderr.read()
    assert process.returncode == 128 + number
    assert latest_epoch(tmp_path / "checkpoints") == len(RunFolder(tmp_path).read_metrics())


@pytest.mark.slow
def test_a_signal_saves_after_the_reader_of_its_output_has_gone(tmp_path):
    command = [sys.executable, "-m", "acdc_experiments", "train", *FLAGS, "--out", tmp_path]
    with subprocess.Popen(
        [*command, "--epochs", "1000000"], cwd=SUPPORT, stderr=subprocess.PIPE, text=True
    ) as process:
        assert any(line.startswith("epoch 2/") for line in process.stderr)
        process.stderr.close()
        process.terminate()
    assert latest_epoch(tmp_path / "checkpoints") == len(RunFolder(tmp_path).read_metrics())


ENDLESS = """
import sys, time, jax
from probes import Point

def wait(_):
    print("inside the epoch", file=sys.stderr, flush=True)
    time.sleep(3600)

class Endless(Point):
    def step(self, state, action):
        jax.debug.callback(wait, action)
        return super().step(state, action)
"""


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signals_are_answered_inside_an_epoch_that_never_ends(number, tmp_path):
    (tmp_path / "endless.py").write_text(ENDLESS)
    words = "train", "endless:Endless", "--preset", "smoke", "--replay", "her"
    command, env = [sys.executable, "-m", "acdc_experiments", *words], {"PYTHONPATH": str(SUPPORT)}
    with subprocess.Popen(
        command, cwd=tmp_path, env=os.environ | env, stderr=subprocess.PIPE, text=True
    ) as process:
        (watchdog := threading.Timer(600, process.kill)).start()
        try:
            assert any(line.startswith("inside the epoch") for line in process.stderr)
            process.send_signal(number)
            assert any("A second signal stops at once" in line for line in process.stderr)
            process.send_signal(number)
            assert process.wait() in (128 + number, -number)
        finally:
            watchdog.cancel()
            process.kill()


def test_a_finished_run_keeps_one_checkpoint(unbroken):
    assert checkpoints(unbroken) == ["4"] and (unbroken / "checkpoints/4/state").is_dir()


@pytest.mark.parametrize("when", ["from the start", "afterwards"])
def test_a_run_that_keeps_its_policy_is_used_but_not_extended(when, unbroken, tmp_path, acdc):
    run = tmp_path / "run"
    if when == "afterwards":
        shutil.copytree(unbroken, run)
    assert acdc("train", *FLAGS, "--out", run, "--epochs", 4, "--keep", "policy")[0] == 0
    assert checkpoints(run) == ["4"] and not list(run.rglob("state"))
    np.testing.assert_equal(dict(load_policy(run).arrays), dict(load_policy(unbroken).arrays))
    before = contents(run)
    calls = [
        ("train", *FLAGS, "--out", run, "--epochs", 4, "--keep", "policy"),
        ("train", *FLAGS, "--out", run, "--epochs", 4),
        ("eval", run, "--import-code", "--episodes", 2),
        ("export", run, tmp_path / "policy.npz"),
    ]
    assert [acdc(*words)[0] for words in calls] == [0] * 4
    code, _, error = acdc("train", *FLAGS, "--out", run, "--epochs", 5)
    assert code == 2 and "--keep policy" in error and contents(run) == before


def test_fewer_epochs_do_not_cost_an_unfinished_run_its_state(unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    edit(run / "config.json", lambda text: text.replace('"epochs": 4', '"epochs": 9'))
    train(SETTINGS | {"epochs": 3, "keep": "policy", "out": run})
    assert results(run) == results(unbroken)


@pytest.mark.slow
@pytest.mark.parametrize("out", ["", "mine"])
def test_a_resumed_run_keeps_the_backend_that_auto_gave_it(
    out, tmp_path, monkeypatch, capsys, retune
):
    """The task has no physics, so here the backend is only a name, and the preset goes by it."""

    monkeypatch.chdir(tmp_path)
    retune({"hidden_size": lambda task: 32 if task.backend == "native" else 16})
    settings = {"task": "probes:Point", "preset": "smoke", "replay": "her", "hidden_size": 32}
    settings |= {"num_envs": 512, "episodes_per_epoch": 512, "updates_per_episode": 1 / 512}
    first = Config(**settings, buffer_size=4096, out=out, device=CARDS["h100"])
    again = Config(**settings, buffer_size=4096, out=out, epochs=3)
    assert (first["backend"], again["backend"]) == ("mjx", "native")
    assert train(first) == train(again) == first.folder
    stored, lines = RunFolder(first.folder).read_config(), RunFolder(first.folder).read_metrics()
    assert (stored["backend"], len(lines), len(find_runs(tmp_path))) == ("mjx", 3, 1)
    assert "The backend stays mjx" in capsys.readouterr().err


def test_the_reason_for_the_backend_is_printed_and_recorded(tmp_path, capsys):
    config = Config(**SETTINGS, epochs=1, out=tmp_path)
    config = config.choosing(Choice("mjx", reason="The wave is wide."))
    assert RunFolder(train(config)).read_config()["backend_reason"] == "The wave is wide."
    assert "The wave is wide." in capsys.readouterr().err


def edit(file, change):
    file.write_text(change(file.read_text()))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda run: shutil.rmtree(run / "checkpoints"), "no checkpoint"),
        (lambda run: (run / "metrics.jsonl").unlink(), "epochs 1 to 4"),
        (lambda run: edit(run / "metrics.jsonl", lambda text: "oops\n" + text), "line 1 of"),
        (lambda run: edit(run / "config.json", lambda t: t.replace('"task"', '"x"')), "no task"),
        (
            lambda run: edit(run / "config.json", lambda t: t.replace('size": 32', 'size": "x"')),
            "hidden_size must be a whole number",
        ),
    ],
)
def test_a_damaged_run_is_refused_and_nothing_more_is_lost(damage, cause, unbroken, tmp_path):
    damage(run := shutil.copytree(unbroken, tmp_path / "run"))
    before = contents(run)
    with pytest.raises(UsageError, match=cause):
        train(SETTINGS | {"epochs": 5, "out": run})
    assert contents(run) == before


def test_metrics_saved_by_an_editor_read_the_same(unbroken, tmp_path):
    text = (unbroken / "metrics.jsonl").read_text().rstrip().replace("\n", "\r\n\r\n")
    (tmp_path / "metrics.jsonl").write_text(text, "utf-8-sig")
    assert RunFolder(tmp_path).history(4) == RunFolder(unbroken).read_metrics()


def test_a_folder_named_through_a_link_resumes(unbroken, tmp_path):
    (tmp_path / "deep" / "target").mkdir(parents=True)
    (tmp_path / "link").symlink_to(tmp_path / "deep" / "target")
    for epochs in (2, 4):
        train(SETTINGS | {"epochs": epochs, "out": tmp_path / "link" / ".." / "run"})
    assert results(tmp_path / "deep" / "run") == results(unbroken)


def test_runs_are_found_through_links_and_each_only_once(tmp_path):
    for name in ("runs/own", "far/one", "far/group/two", "beside"):
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "metrics.jsonl").touch()
    links = {"a-twin": "runs/own", "one": "far/one", "group": "far/group", "up": "", "gone": "no"}
    for name, target in links.items():
        (tmp_path / "runs" / name).symlink_to(tmp_path / target)
    (tmp_path / "far/group/back").symlink_to(tmp_path / "runs")
    found = [run.path.relative_to(tmp_path / "runs") for run in find_runs(tmp_path / "runs")]
    assert found == [Path("group/two"), Path("one"), Path("own")]


def test_other_settings_are_refused_and_the_folder_is_untouched(unbroken, acdc):
    before = contents(unbroken)
    code, _, error = acdc("train", *FLAGS, "--out", unbroken, "--actor-lr", "0.5", "--epochs", 9)
    assert code == 2 and "actor_lr is 0.001 there, not 0.5" in error
    assert contents(unbroken) == before


def test_a_run_keeps_its_settings_when_its_preset_changes(unbroken, tmp_path, retune):
    train(SETTINGS | {"epochs": 2, "out": tmp_path})
    stored = RunFolder(tmp_path).read_config()
    del stored["return_steps"]  # As if the run were older than this setting.
    RunFolder(tmp_path).write_config(stored)
    with pytest.raises(UsageError, match="return_steps is 1 there"):
        train(SETTINGS | {"epochs": 4, "out": tmp_path, "return_steps": 2})
    changes = {"hidden_size": 8, "return_steps": 2}
    retune(changes)
    assert Config(**SETTINGS)["hidden_size"] == 8
    assert results(train(SETTINGS | {"epochs": 4, "out": tmp_path})) == results(unbroken)


def test_a_command_finds_its_run_and_its_settings_after_its_preset_is_retuned(
    tmp_path, monkeypatch, retune
):
    monkeypatch.chdir(tmp_path)
    requests = [SETTINGS | {"actor_lr": rate} for rate in (1e-3, 1e-4)]
    folders = [train(settings) for settings in requests]

    def in_a_sweep():
        return [BegunRuns([Path("sweep")]).placed(Config(**one), Path("sweep")) for one in requests]

    swept = [config.folder for config in in_a_sweep()]
    for folder, in_sweep in zip(folders, swept, strict=True):
        for copy in (in_sweep, f"{in_sweep}.bak", f"{folder}.bak"):
            shutil.copytree(folder, copy)
    retune({"actor_lr": 1e-4, "critic": "lookahead", "epochs": 1})
    assert [Config(**one).folder for one in requests] == folders
    assert [(config.folder, config["epochs"]) for config in in_a_sweep()] == [(f, 2) for f in swept]
    assert as_begun(Config(**SETTINGS)).folder not in folders
    for settings, folder in zip(requests, folders, strict=True):
        assert Run(as_begun(Config(**settings))).config["epochs"] == 2
        assert train(settings | {"epochs": 3}) == folder
        stored = RunFolder(folder).read_config()
        assert (stored["actor_lr"], stored["critic"]) == (settings["actor_lr"], "mlp")
        assert latest_epoch(folder / "checkpoints") == 3 and "model_size" not in stored


def test_a_folder_of_other_files_and_a_folder_in_use_are_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="neither a run nor an empty folder"):
        train(SETTINGS | {"out": tmp_path})
    with RunFolder(tmp_path / "run").locked(), pytest.raises(UsageError, match="another process"):
        train(SETTINGS | {"out": tmp_path / "run"})


@pytest.mark.parametrize(
    ("settings", "cause"), [({"critic_lr": 1e30}, "diverged"), ({"broken_share": 1}, "non-finite")]
)
@pytest.mark.slow
def test_a_run_that_goes_wrong_fails_and_says_why(settings, cause, tmp_path):
    with pytest.raises(SimulationError, match=cause):
        train(SETTINGS | settings | {"out": tmp_path})


def test_the_export_acts_like_the_run_and_loads_without_jax(unbroken, tmp_path, acdc):
    file = tmp_path / "my policy"
    assert acdc("export", unbroken, file)[0] == 0
    obs = {"observation": [0.5, 0.6, 0.5], "desired_goal": [0.4, 0.4, 0.7]}
    script = (
        f"import sys, acdc_jax; print(acdc_jax.load_policy(sys.argv[1])({obs}).tolist());"
        "assert 'jax' not in sys.modules"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, file])
    assert json.loads(printed) == load_policy(unbroken)(obs).tolist()


def test_an_export_replaces_an_export_and_nothing_else(unbroken, tmp_path, acdc):
    assert [acdc("export", unbroken, tmp_path / "policy.npz")[0] for _ in range(2)] == [0, 0]
    (notes := tmp_path / "notes.txt").write_text("mine")
    assert acdc("export", unbroken, notes)[0] == 2 and notes.read_text() == "mine"


def test_eval_counts_the_episodes_that_broke(tmp_path, unbroken, acdc):
    run = shutil.copytree(unbroken, tmp_path / "run")
    edit(run / "config.json", lambda text: text.replace('_share": 0.0', '_share": 0.5'))
    _, printed, error = acdc("eval", run, "--import-code", "--json")
    assert 30 < json.loads(printed)["dropped_episodes"] < 70 and "dropped_episodes" in error


def test_eval_imports_a_run_s_own_task_only_when_told_to(unbroken, acdc):
    code, _, error = acdc("eval", unbroken)
    assert code == 2 and "--import-code" in error
    code, printed, _ = acdc("eval", unbroken, "--import-code", "--episodes", 7, "--json")
    assert code == 0 and json.loads(printed)["episodes"] == 7
