"""TensorBoard's events, films and ACDC's picture, none of which may change a run."""

import math
import shutil
import struct

import imageio.v2 as imageio
import jax
import numpy as np
import pytest
from tensorboardX.proto.event_pb2 import Event

from acdc_envs.errors import UsageError
from acdc_jax import Config, load_policy, load_run, train
from acdc_jax.episodes.playing import episode_keys, play
from acdc_jax.runs import replay_picture
from acdc_jax.runs.folder import RunFolder, find_runs
from probes import Point
from run_files import results

WATCHED = {"tensorboard": True, "video_every": 2}
DRAWN = []


class Drawn(Point):
    def draw(self, state):
        DRAWN.append(state.obs.achieved_goal)
        return np.zeros((16, 16, 3), np.uint8)


def trained(out, **settings):
    return train(Config(Drawn, preset="smoke", out=out, **{"epochs": 3} | settings))


def scalars(data):
    """Each event's step and values. A record is its length, a checksum, its data and another."""
    found = []
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        if values := {one.tag: one.simple_value for one in event.summary.value}:
            found.append((event.step, values))
    return found


def assert_events_are_the_metrics(folder):
    (file,) = (folder / "tensorboard").iterdir()
    lines = RunFolder(folder).read_metrics()
    for (step, values), line in zip(scalars(file.read_bytes()), lines, strict=True):
        logged = {key: math.nan if value is None else value for key, value in line.items()}
        assert step == line["env_steps"] and values == pytest.approx(logged, nan_ok=True)


def names(folder):
    return sorted(file.name for file in folder.iterdir())


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("plain"))


def test_watching_changes_no_result_and_films_the_epochs_policy(plain, tmp_path):
    folder = trained(tmp_path, **WATCHED)
    assert results(folder) == results(plain)
    assert not {"tensorboard", "videos", "replay"} & {*names(plain)}
    assert_events_are_the_metrics(folder)
    assert names(folder / "videos") == ["2.mp4", "3.mp4"]
    assert names(folder / "replay") == ["2.png", "3.png"]
    frames = len(list(imageio.get_reader(folder / "videos" / "3.mp4").iter_data()))
    for epoch, filmed in ((2, DRAWN[-2 * frames : -frames]), (3, DRAWN[-frames:])):
        policy = load_policy(folder, import_code=True, epoch=epoch)
        path = [one.obs.achieved_goal[0] for one in play(Point(), policy, episode_keys(1, 0))]
        np.testing.assert_allclose(filmed, path[:: math.ceil(len(path) / frames)], atol=1e-6)


def test_each_epoch_is_logged_once_however_a_run_resumes(plain, tmp_path):
    folder = trained(tmp_path / "run", epochs=1)
    shutil.copytree(folder / "checkpoints", tmp_path / "first")
    trained(folder, epochs=2, tensorboard=True)
    assert_events_are_the_metrics(folder)
    shutil.rmtree(folder / "checkpoints")  # As if it was killed before it saved epoch 2.
    shutil.copytree(tmp_path / "first", folder / "checkpoints")
    (file,) = (folder / "tensorboard").iterdir()
    with file.open("rb") as already_open:
        already_open.read()
        trained(folder, **WATCHED)
        assert [values["epoch"] for _, values in scalars(already_open.read())] == [3]
    assert_events_are_the_metrics(folder)
    assert results(folder) == results(plain)


def test_a_film_that_fails_ends_no_run(plain, tmp_path, capsys):
    folder = shutil.copytree(plain, tmp_path / "run")
    (folder / "videos").mkdir()
    (folder / "videos" / "4.mp4").write_text("mine")
    trained(folder, epochs=4, video_every=1)
    assert "continuing without" in capsys.readouterr().err and len(results(folder)[0]) == 4
    assert (folder / "videos" / "4.mp4").read_text() == "mine"


def test_a_task_that_cannot_be_drawn_is_refused_before_anything_is_written(tmp_path, acdc):
    with pytest.raises(UsageError, match=r"--video-every cannot film .* without a draw method"):
        train(Config("probes:Point", preset="smoke", out=tmp_path / "run", video_every=1))
    (tmp_path / "study.toml").write_text('task = "probes:Point"\npreset = "smoke"')
    words = "--out", tmp_path / "sweep", "--video-every", 1
    code, _, error = acdc("sweep", tmp_path / "study.toml", *words)
    assert code == 2 and "cannot film" in error and names(tmp_path) == ["study.toml"]


@pytest.mark.parametrize("dots", [2000, 7])
def test_the_picture_ranks_episodes_as_they_are_replayed(dots, plain, monkeypatch):
    monkeypatch.setattr(replay_picture, "_DOTS", dots)
    monkeypatch.setattr(replay_picture, "_LINES", 2)
    replay_picture._view.clear_cache()
    run = load_run(plain, import_code=True)
    states = jax.tree.map(lambda leaf: np.stack([np.zeros_like(leaf), leaf]), run._state)
    view = replay_picture.replay_view(run._trainer.replay, states, 1)
    replay_picture._view.clear_cache()
    weights, stored = run.scores["weight"], run.buffer
    assert len(view.rate) == min(dots, len(weights)) and len(weights) > 7
    ends = [0, 1, -2, -1]
    episodes = np.argsort(weights)[ends]
    gaps = stored.achieved_goal[episodes] - stored.desired_goal[episodes, None]
    np.testing.assert_allclose(view.distance[ends], np.linalg.norm(gaps, axis=-1), rtol=1e-5)
    np.testing.assert_allclose(view.rate[ends], weights[episodes] * len(weights), rtol=1e-5)
    np.testing.assert_allclose(view.quality[ends], run.scores["quality"][episodes], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.opengl
def test_a_sweep_watches_each_run_of_a_gymnasium_environment(tmp_path, acdc):
    study = 'task = "gym:own_envs:Ledge"\nmax_episode_steps = 6\npreset = "smoke"\n'
    (tmp_path / "study.toml").write_text(study + "[grid]\nseed = [0, 1]")
    flags = "--out", tmp_path / "out", "--tensorboard", "--video-every", 5
    code, _, error = acdc("sweep", tmp_path / "study.toml", *flags)
    first, second = (run.path for run in find_runs(tmp_path))
    assert code == 0 and "continuing without" not in error
    for folder in (first, second):
        assert_events_are_the_metrics(folder)
        assert names(folder / "videos") == ["2.mp4"]
    assert (first / "replay/2.png").read_bytes() != (second / "replay/2.png").read_bytes()
