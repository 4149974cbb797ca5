import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest

from acdc_envs import UsageError, make, physics
from acdc_envs.machine.devices import CARDS
from acdc_envs.suggestions import KNOWN_ELSEWHERE
from acdc_experiments.commands import train as train_command
from acdc_jax import Config
from acdc_jax.config.declared import built_in_settings
from acdc_jax.policy import scoring
from run_files import results

ROOT = Path(__file__).parents[2]
RUN = ROOT / "tests" / "fixtures" / "format_1" / "run"
ASCII_LOCALE = {"LC_ALL": "C"}
SETTINGS = 'task = "fetch_push"\npreset = "smoke"\nbatch_size = 1000\nactor_lr = 0.5\n'


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        ("trian", "'train'"),
        ("train", "name a task"),
        ("train fetch_psh", "'fetch_push'"),
        ("train FetchPush-v1", "'FetchPush-v4'"),
        ("train fetch_push --acter-lr 1", "--actor-lr"),
        ("train fetch_push --replay acd", "'acdc'"),
        ("train fetch_push --agent sack", "'sac'"),
        ("train fetch_push --preset papr", "'paper'"),
        ("train fetch_push --backend mjz", "'mjx'"),
        ("train fetch_push --encoder-cell lsmt", "'lstm'"),
        ("train fetch_push --epochs 0", "epochs must be at least 1"),
        ("train fetch_push --epochs 1.5", "whole number"),
        ("train fetch_push --discount nan", "finite number"),
        ("train fetch_push --window 4", "at most their dimension, 3"),
        ("train fetch_push --threshold-low 0.9", "exceeds threshold_high"),
        ("train fetch_push --buffer-size 10", "must hold one cycle"),
        ("train fetch_push --replay her --window 3", "window has no effect"),
        ("train fetch_push --replay ac_d --quality-sigma 1", "quality_sigma has no effect"),
        ("train fetch_push --replay ac_q --window 3", "window has no effect"),
        ("train fetch_push --dataset a-v0 --cloning-weight 2", "no effect without offline_epochs"),
        ("train hand_egg_full --preset paper --finger-inputs", "no effect without pose_inputs"),
        ("train fetch_push --lambda-initial 1", "exceeds lambda_max"),
        ("train fetch_push --buffer-size 1e12", "32 bits"),
        ("train fetch_push --replay probes:Clashing", "both use batch_size"),
        ("train nowhere:Task", "cannot load"),
        ("train fetch_push --replay json:JSONDecoder", "not a subclass of Strategy"),
        ("train --config missing.toml", "missing.toml"),
        ("eval missing", "not a run folder"),
        ("export missing policy.npz", "not a run folder"),
        ("check acdcc", "'acdc'"),
        ("gpu-check trian", "'train'"),
    ],
)
def test_a_wrong_call_exits_2_names_the_cause_and_writes_nothing(
    words, hint, acdc, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    code, printed, error = acdc(*words.split())
    assert (code, printed) == (2, "") and hint in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("theirs", "agent", "ours"),
    [
        ("gamma", "ddpg", ["discount"]),
        ("tau", "ddpg", ["target_rate"]),
        ("learning_rate", "ddpg", ["actor_lr", "critic_lr"]),
        ("learning_rate", "ppo", ["ppo_lr"]),
        ("q_lr", "sac", ["critic_lr"]),
        ("target_entropy", "sac", ["entropy_per_action"]),
        ("total_timesteps", "ddpg", ["epochs"]),
        ("update_epochs", "ppo", ["passes"]),
        ("n_sampled_goal", "ddpg", ["relabel_rate"]),
        ("bacth_size", "ddpg", ["batch_size"]),
        ("buffer", "ddpg", ["buffer_size"]),
        ("target_kl", "ppo", []),
        ("clip_vloss", "ddpg", []),
        ("verbose", "ddpg", []),
        ("x", "ddpg", []),
    ],
)
def test_suggestions_know_other_libraries_and_stay_silent_if_nothing_is_near(
    theirs, agent, ours, acdc, tmp_path
):
    (file := tmp_path / "run.toml").write_text(f'agent = "{agent}"\n{theirs} = 1')
    code, _, error = acdc("train", "fetch_push", "--config", file)
    suggested = error.partition("Did you mean ")[2].strip()
    assert (code, suggested) == (2, " or ".join(map(repr, ours)) + "?" * bool(ours))
    code, _, error = acdc("train", "fetch_push", "--" + theirs.replace("_", "-"), 1)
    suggested = error.partition("Did you mean ")[2].strip().replace("-", "_")
    assert code == 2 and bool(suggested) == bool(ours)
    assert all(f"__{name}" in suggested for name in ours)


def test_other_libraries_names_lead_to_settings_that_exist_and_that_the_run_has():
    assert KNOWN_ELSEWHERE.keys() - built_in_settings().keys() == {"video", "episodes"}  # Of eval.
    with pytest.raises(UsageError, match=r"unknown setting 'tau'\.$"):
        Config("point_mass", tau=0.1)


@pytest.mark.parametrize(
    "saved",
    [
        SETTINGS,
        "\ufeff" + SETTINGS.replace("\n", "\r\n"),
        'Task = "FetchPush-v4"\npreset = "Smoke"\nbatch-size = 1e3\nACTOR_LR = "0.5"',
    ],
    ids=["clean", "from Windows", "other spellings"],
)
def test_a_settings_file_gives_the_same_run_as_flags(saved, acdc, tmp_path, monkeypatch):
    configs = []
    monkeypatch.setattr(train_command, "train", lambda config: configs.append(config) or RUN)
    (file := tmp_path / "mes réglages.toml").write_bytes(saved.encode())
    acdc("train", "--config", file, "--actor-lr", "0.25")
    acdc("train", "fetch_push", "--preset", "smoke", "--batch-size", "1000", "--actor-lr", "0.25")
    from_file, from_flags = configs
    assert from_file == from_flags and from_file.folder == from_flags.folder


def test_the_task_decides_what_is_left_unsaid():
    assert Config("probes:Blinker")["replay"] == "her"
    assert Config("FetchPushDense-v4") == Config("fetch_push", reward_type="dense")
    assert make("HandReachDense-v3").reward_type == "dense"


def test_list(acdc):
    names = json.loads(acdc("list", "--json")[1])
    assert list(names) == [
        "tasks",
        "agents",
        "actors",
        "critics",
        "replays",
        "teachers",
        "presets",
        "backends",
        "studies",
        "trained",
    ]
    replays = "uniform her per ebp dher cher dtgsh faher ac_d ac_q ac acdc discounted"
    assert " ".join(names["replays"]) == replays
    assert len(names["tasks"]) == 17


def test_help_imports_nothing_heavy():
    script = (
        "import sys; from acdc_experiments.cli import main; main(['--help']);"
        "assert not {'jax', 'mujoco', 'numpy'} & sys.modules.keys()"
    )
    assert b"train" in subprocess.check_output([sys.executable, "-c", script])


@pytest.mark.opengl
@pytest.mark.parametrize("name", ["film.mp4", pytest.param("film.gif", marks=pytest.mark.slow)])
def test_video(name, acdc, tmp_path):
    assert acdc("eval", RUN, "--episodes", 1, "--video", tmp_path / name)[0] == 0
    frames = np.array(list(imageio.imiter(tmp_path / name))).astype(int)
    assert frames.shape[1:] == (480, 480, 3) and np.abs(frames[0] - frames[-1]).max() > 50
    red, green, blue = frames[0].transpose(2, 0, 1)
    assert np.sum((red > 120) & (green < 50) & (blue < 50)) > 20  # The goal's marker.


def test_video_without_opengl_says_what_to_install(acdc, tmp_path, monkeypatch):
    monkeypatch.setattr("ctypes.util.find_library", lambda _: None)
    monkeypatch.setattr(sys, "platform", "linux")
    for name in ("DISPLAY", "MUJOCO_GL"):
        monkeypatch.delenv(name, raising=False)
    code, _, error = acdc("eval", RUN, "--video", tmp_path / "film.mp4")
    assert code == 2 and "libosmesa6" in error


@pytest.mark.parametrize(("episodes", "backend"), [(10, "native"), (4096, "mjx")])
def test_eval_beside_a_gpu_chooses_physics_by_its_episodes(episodes, backend, acdc, monkeypatch):
    monkeypatch.setattr(physics, "local_device", lambda: CARDS["h100"])
    outcomes = scoring.Outcomes(np.ones(1, bool), np.zeros(1), {})
    monkeypatch.setattr(scoring, "evaluate", lambda *_: outcomes)
    printed = acdc("eval", RUN, "--episodes", episodes, "--json")[1]
    assert json.loads(printed)["simulator"] == backend


def in_another_process(*words, **variables):
    command = [sys.executable, "-m", "acdc_experiments", *map(str, words)]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


@pytest.mark.slow
def test_a_run_is_the_same_under_64_bit_jax_in_an_ascii_locale(acdc, tmp_path):
    words = "train", "fetch_reach", "--preset", "smoke", "--replay", "her", "--epochs", 1
    out = tmp_path / "résultats"
    (file := tmp_path / "run.toml").write_text(f"out = '{out}'", "utf-8")
    in_another_process(*words, "--config", file, JAX_ENABLE_X64="1", **ASCII_LOCALE)
    assert acdc(*words, "--out", tmp_path / "plain")[0] == 0
    assert results(out) == results(tmp_path / "plain")


def test_a_report_in_an_ascii_locale_keeps_its_text(tmp_path):
    shutil.copytree(ROOT / "results" / "demonstrations_stack", tmp_path / "thèse")
    printed = in_another_process("report", tmp_path / "thèse", **ASCII_LOCALE)
    page = (tmp_path / "thèse" / "report" / "index.html").read_text("utf-8")
    assert all("±" in text and "thèse" in text for text in (printed, page))


def test_a_terminal_without_greek_still_gets_the_help():
    assert r"\u03b3, the discount" in in_another_process(
        "train", "--help", PYTHONIOENCODING="latin-1"
    )


def test_make_train_passes_on_its_own_variables_only(monkeypatch):
    monkeypatch.setenv("AGENT", "from-the-shell")
    command = [shutil.which("make"), "-n", "train", "ENV=fetch_push", "SEED=3", "ARGS=--epochs 2"]
    printed = subprocess.check_output(command, cwd=ROOT, text=True).replace("\\\n", "")
    assert "acdc train fetch_push --seed '3' --epochs 2" in " ".join(printed.split())


def test_output_may_go_to_a_file_while_errors_go_to_a_pipe(tmp_path):
    command = [sys.executable, "-m", "acdc_experiments", "--version"]
    with (file := tmp_path / "version.txt").open("w") as out:
        subprocess.run(command, stdout=out, stderr=subprocess.PIPE, check=True)
    assert file.read_text().startswith("acdc-jax ")
