"""What a command prints, what it scores, and which of the user's files it may replace."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import gymnasium
import imageio.v3 as imageio
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs import UsageError, make
from acdc_envs.plugins.loading import give
from acdc_experiments.cli import main
from acdc_experiments.cli.arguments import Report
from acdc_experiments.commands import list as list_command
from acdc_jax.policy import scoring
from acdc_jax.runs import filming
from own_envs import FreeFall
from probes import Blinker, Point

RUN = Path(__file__).parents[1] / "fixtures" / "format_1" / "run"
CHATTY = """
import atexit, ctypes, os, sys, types
from acdc_experiments import cli
from acdc_experiments.cli.arguments import Report

def chatter():
    print("from Python"), os.write(1, b"from a descriptor"), os.system("echo from a child")
    ctypes.CDLL(None).puts(b"from C")

def run(args):
    chatter()
    return Report({"answer": 42}, "")

sys.modules["acdc_experiments.commands.list"] = types.SimpleNamespace(
    configure=lambda *_: chatter(), run=run
)
atexit.register(chatter)
cli.main()
"""


def test_all_chatter_goes_to_standard_error():
    command = [sys.executable, "-c", CHATTY, "list", "--json"]
    env = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    done = subprocess.run(command, capture_output=True, text=True, env=env)
    assert done.stdout == '{"answer": 42}\n'
    sources = ("Python", "a descriptor", "a child", "C")
    assert [done.stderr.count(f"from {source}") for source in sources] == [3] * 4


@pytest.mark.parametrize(
    ("error", "code"), [(UsageError, 2), (OSError, 1), (KeyboardInterrupt, 130)]
)
def test_json_is_printed_after_a_failure_too(error, code, monkeypatch, acdc):
    monkeypatch.setattr(list_command, "run", mock.Mock(side_effect=error("the cause")))
    assert acdc("list")[:2] == (code, "")
    found, out, said = acdc("list", "--json")
    assert json.loads(out) == {"error": "the cause", "exit_code": code}
    assert found == code and "the cause" in said


def test_and_before_a_traceback(monkeypatch, capsys):
    monkeypatch.setattr(list_command, "run", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        main(["list", "--json"])
    assert "ZeroDivisionError" in json.loads(capsys.readouterr().out)["error"]


def test_json_has_null_for_what_is_not_finite(monkeypatch, capsys):
    data = {"NaN": [np.nan, (np.inf, 0.1)], "low": np.float64("-inf"), "text": "NaN"}
    monkeypatch.setattr(list_command, "run", lambda _: Report(data, ""))
    main(["list", "--json"])
    assert capsys.readouterr().out == '{"NaN": [null, [null, 0.1]], "low": null, "text": "NaN"}\n'


class Flaky(gymnasium.Env):
    """Every episode claims success and pays 3. In the odd ones, `broken` is NaN for one step."""

    def __init__(self, broken):
        self.broken, self.episode = broken, -1

    def reset(self, seed=None, options=None):
        self.episode, self.steps = self.episode + 1, 0
        return {"observation": np.zeros(1)}, {}

    def step(self, action):
        self.steps += 1
        place = {1: "an early state", 2: "a reward", 3: "the last state"}[self.steps]
        value = np.nan if self.episode % 2 and place == self.broken else 1.0
        seen, reward = (1.0, value) if place == "a reward" else (value, 1.0)
        return {"observation": np.array([seen])}, reward, False, self.steps == 3, {"is_success": 1}


@pytest.mark.parametrize("broken", ["an early state", "a reward", "the last state"])
def test_a_gymnasium_episode_that_met_nan_fails_and_has_no_return(broken):
    task = type("Task", (), {"make_env": lambda: Flaky(broken), "spec": Blinker.spec})
    scores = scoring.evaluate_in_gymnasium(task, lambda _: np.zeros(1), episodes=4)
    assert scores == {"success_rate": 0.5, "eval_return": 3, "dropped_episodes": 2}


class BlindAtTheGoal(Blinker):
    """Ends at its goal, with NaN in its observation on the way."""

    def step(self, state, action):
        seen = jnp.where(jnp.isnan(state.obs.observation), 0, jnp.nan)
        goal = state.obs.desired_goal
        return state._replace(obs=state.obs._replace(observation=seen, achieved_goal=goal))


def test_so_does_a_task_s_episode_whose_goals_stayed_finite():
    outcomes = scoring.evaluate(BlindAtTheGoal(backend="native"), lambda _: np.zeros((3, 1)), 3)
    assert not outcomes.success.any() and outcomes.faults["dropped_episodes"] == 3


@pytest.mark.parametrize(("dropped", "code"), [(0, 0), (5, 0), (6, 1), (100, 1)])
def test_eval_fails_on_as_many_broken_episodes_as_training(dropped, code, acdc, monkeypatch):
    is_sound = np.arange(100) >= dropped
    outcomes = is_sound, np.where(is_sound, 0, np.nan), {"dropped_episodes": dropped}
    monkeypatch.setattr(scoring, "evaluate", lambda *_: scoring.Outcomes(*outcomes))
    got, printed, _ = acdc("eval", RUN, "--json")
    assert got == code
    found = json.loads(printed)
    assert found["dropped_episodes"] == dropped if dropped < 100 else "non-finite" in found["error"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("mine.gif", ["eval", RUN, "--video", "mine.gif"]),
        ("mine.mp4", ["eval", RUN, "--video", "mine.mp4"]),
        ("mine.npz", ["export", RUN, "mine.npz"]),
        ("disagreement.csv", ["disagreement", "--out", "."]),
        ("disagreement.png", ["disagreement", "--out", "."]),
    ],
)
def test_no_command_replaces_a_file_that_it_did_not_write(name, words, acdc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Path(name).open("wb") as file:
        np.savez(file, format_version=1, measurements=np.arange(3))
    before = Path(name).read_bytes()
    code, _, error = acdc(*words)
    assert code == 2 and "stays as it is" in error and Path(name).read_bytes() == before


@pytest.mark.parametrize("name", ["film.gif", "film.mp4"])
def test_a_film_replaces_an_earlier_one_only_once_it_is_whole(name, tmp_path, monkeypatch):
    def film(shades):
        class Shaded(Point):
            spec = dataclasses.replace(Point.spec, horizon=len(shades) - 1)

            def draw(self, state):
                return np.full((16, 16, 3), int(shades.pop(0)), np.uint8)

        filming.film(Shaded(), lambda obs: np.zeros((1, 3), "f"), 1, 0, tmp_path / name)

    film([0, 100])
    film([0, 100, 200])
    with pytest.raises(ValueError, match="a crash"):
        film([0, "a crash"])
    assert len(list(imageio.imiter(tmp_path / name))) == 3 and len([*tmp_path.iterdir()]) == 1


@pytest.mark.opengl
def test_an_environment_that_takes_no_render_mode_is_refused_by_that(tmp_path):
    task = make(f"gym:{give('mine:plain', lambda: FreeFall())}", max_episode_steps=5)
    with pytest.raises(UsageError, match="needs the render_mode rgb_array"):
        filming.film(task, None, 1, 0, tmp_path / "film.gif")
