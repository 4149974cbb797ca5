"""Whole training runs with each method."""

import gc
import json
import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest

from acdc_jax import train
from acdc_jax.replay import STRATEGIES
from acdc_jax.runs import training
from acdc_jax.runs.folder import RunFolder
from probes import Blinker

# A metric that shows each method's own mechanism at work. Three strategies log none, and have
# tests of their own.
MECHANISMS = {
    **dict.fromkeys(
        ("ebp", "ac_d", "ac_q", "ac"), lambda last: last["effective_sample_share"] < 0.999
    ),
    "per": lambda last: last["importance_weight"] < 1,
    "dher": lambda last: last["matched_share"] > 0,
    "cher": lambda last: last["proximity_weight"] > 1,
    "dtgsh": lambda last: last["uniform_share"] < 1 and last["effective_sample_share"] < 1,
    "faher": lambda last: last["cluster_fits"] > 0 and last["uniform_share"] < 1,
    "acdc": lambda last: last["encoder_updates"] > 0 and last["positive_norm"] > 0,
}
# Each strategy meets DDPG and SAC on the robots, and TD3 and TQC on a task that compiles sooner.
PAIRINGS = [
    (replay, agent, ("fetch_push", "hand_egg_full")[(row + column) % 2])
    for row, replay in enumerate(STRATEGIES)
    for column, agent in enumerate(("ddpg", "sac"))
] + [(replay, agent, "probes:Point") for replay in STRATEGIES for agent in ("td3", "tqc")]


@pytest.mark.slow
@pytest.mark.parametrize(("replay", "agent", "task"), PAIRINGS)
def test_smoke_is_enough_for_each_method_to_act(replay, agent, task, tmp_path):
    train({"task": task, "agent": agent, "replay": replay, "preset": "smoke", "out": tmp_path})
    _, last = RunFolder(tmp_path).read_metrics()
    assert np.isfinite(list(last.values())).all()
    if replay not in ("uniform", "her", "discounted"):
        assert MECHANISMS[replay](last)


class Unreachable(Blinker):
    def sample_context(self, key):
        return jnp.full(1, 2.0)


@pytest.mark.slow
@pytest.mark.parametrize(("replay", "relabelled"), [("uniform", 0), ("her", 0.8)])
def test_only_hindsight_finds_rewards_where_no_goal_is_ever_met(replay, relabelled, tmp_path):
    """Without a discount the critic learns the mean reward. The blinker's state repeats every
    second step, so of the 4, 3, 2 and 1 states that follow its steps, 2, 2, 1 and 1 are the next.
    """
    run = {"task": f"{__name__}:Unreachable", "replay": replay, "preset": "smoke", "out": tmp_path}
    train(run | {"discount": 0, "updates_per_episode": 40, "critic_lr": 3e-3})
    last = RunFolder(tmp_path).read_metrics()[-1]
    met = relabelled * np.mean([2 / 4, 2 / 3, 1 / 2, 1 / 1])
    assert last["train_success_rate"] == 0 and last["mean_q"] == pytest.approx(met - 1, abs=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["native", "mjx"])
def test_the_installed_command_trains_and_scores_from_an_empty_folder(backend, tmp_path):
    def acdc(*words):
        plain = {key: value for key, value in os.environ.items() if key != "XLA_FLAGS"}
        command = [sys.executable, "-m", "acdc_experiments", *words, "--json"]
        done = subprocess.run(command, cwd=tmp_path, env=plain, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout), done.stderr

    trained, shown = acdc("train", "FetchPush-v4", "--preset", "smoke", "--backend", backend)
    last_epoch = "epoch 2/2  800 steps  success"
    for text in (f"on {backend} physics", "compiling", last_epoch, "steps/s", "left"):
        assert text in shown
    assert trained["run"] == "runs/fetch_push-ddpg-acdc-smoke-seed0" and trained["env_steps"] == 800
    assert len(RunFolder(tmp_path / trained["run"]).read_config()["model_hash"]) == 16
    scored, _ = acdc("eval", trained["run"], "--reference", "--episodes", "2")
    assert scored["simulator"] == "FetchPush-v4" and scored["median_final_distance"] > 0


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="counts mappings in /proc")
def test_training_many_settings_in_one_process_does_not_use_up_its_mappings(
    tmp_path, monkeypatch, count_mappings
):
    monkeypatch.setattr(training, "_MOST_COMPILED_GROUPS", 1)
    mappings = []
    for size in (8, 9, 10, 11):
        run = {"task": "probes:Point", "preset": "smoke", "hidden_size": size, "epochs": 1}
        train(run | {"out": tmp_path / str(size)})
        gc.collect()
        mappings.append(count_mappings())
    assert mappings[-1] - mappings[1] < 500  # Each setting that is kept takes over 1,000.
