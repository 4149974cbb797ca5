"""Which flags a race of the physics recommends, with made-up speeds and with real ones."""

import json
import math
import shlex

import numpy as np
import pytest

from acdc_envs.machine.devices import CARDS
from acdc_experiments.benchmarks import measuring, race
from acdc_experiments.benchmarks.measuring import Budget
from acdc_experiments.cli.arguments import Parser
from acdc_experiments.commands import train
from acdc_experiments.fidelity import agreement
from acdc_jax import Config

H100 = CARDS["h100"]


def config_of(command):
    train.configure(parser := Parser(), words := shlex.split(command)[2:])
    return train.read_config(parser.parse_strictly(words), H100)


@pytest.mark.parametrize(
    ("rates", "inexact", "winner"),
    [
        ({"mjx": 100, "graphs": 102}, (), ("mjx", False)),
        ({"mjx": 100, "graphs": 110}, (), ("mjx", True)),
        ({"mjx": 100, "graphs": 900, "warp": 600}, ("graphs",), ("warp", False)),
    ],
)
def test_the_fastest_entrant_that_agrees_is_recommended(rates, inexact, winner, monkeypatch):
    def epochs(config):
        rate = rates.get(entrant, 1) if config["num_envs"] > 512 else 1 + (entrant == "native")
        warm_up = 1e9 if entrant == "native" else 0
        return [{"steps_per_second": speed} for speed in (warm_up, rate)]

    def errors(task, backend, loops_in_graphs=False):
        return np.full(20, 2e-3 if entrant in inexact else 1e-5)

    monkeypatch.setattr(agreement, "one_step_errors", errors)
    monkeypatch.setattr(race, "temporary_epochs", epochs)
    monkeypatch.setattr(measuring, "compile_ahead", lambda config: None)
    rows = []
    for entrant in race.ENTRANTS:
        rows += race.heats("fetch_push", entrant, Budget(H100, math.inf, False, None))
    wide, *narrow = advice = race.recommendations("fetch_push", rows)
    configs = [config_of(row["command"]) for row in advice]
    assert [config["num_envs"] for config in configs] == [row["width"] for row in advice]
    assert wide["width"] >= 2048 and len(narrow) == 1
    found = [(config["backend"], config["loops_in_graphs"]) for config in configs]
    assert found == [winner, ("native", False)]


def test_entrants_differ_only_in_their_physics():
    for course in race.courses("fetch_push", H100, toy=False):
        native, mjx = (
            dict(Config("fetch_push", device=H100, backend=backend, **course))
            for backend in ("native", "mjx")
        )
        assert native | {"backend": "mjx"} == mjx


@pytest.mark.slow
def test_native_really_trains_and_nothing_is_left_in_the_home_folder(acdc, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    code, printed, _ = acdc("gpu-check", "race:fetch_push:native", "--toy", "--out", tmp_path / "o")
    test, heat = json.loads((tmp_path / "o").read_text())["parts"]["race:fetch_push:native"]
    assert code == 0 and test["share_within_1e-3"] == 1 and heat["steps_per_second"] > 0
    assert "acdc train fetch_push --preset smoke --sizes cpu --backend native" in printed
    assert [file.name for file in tmp_path.iterdir()] == ["o"]
