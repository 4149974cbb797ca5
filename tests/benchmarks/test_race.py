"""Who wins a race of the physics, with made-up speeds, and what `auto` does about it."""

import json
import math

import numpy as np
import pytest

import stand_in_parts
from acdc_envs.devices import CARDS
from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.physics import races
from acdc_envs.registry import TASKS
from acdc_experiments import agreement
from acdc_experiments.benchmarks import isolation, race
from acdc_experiments.benchmarks.measuring import Budget, OutOfTime
from acdc_jax import Config

H100 = CARDS["h100"]
FUSED, GRAPHS, TRITON = (f"mjx + {option}" for option in races.OPTIONS["mjx"])
BOTH = "mjx + fused_solver + loops_in_graphs"


@pytest.fixture(autouse=True)
def own_data_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))


@pytest.fixture
def run_race(tmp_path, monkeypatch):
    """Race Push in this process. `wide` has the steps a second, or the error, at the widest."""

    def run(wide, inexact=(), narrow=None, toy=False, deadline=math.inf):
        def one_step_errors(task, backend, options):
            return np.full(20, 2e-3 if str(race.Entrant(backend, options)) in inexact else 1e-5)

        def heat(task, entrant, course):
            rates = wide if course["num_envs"] > 512 else narrow or {"native": 2}
            if isinstance(rate := rates.get(str(entrant), 1), Exception):
                raise rate
            for speed in (1e9, rate, rate):  # The first epoch must not count.
                yield {"steps_per_second": speed, "seconds": 2, "epoch_seconds": 1}

        monkeypatch.setattr(agreement, "one_step_errors", one_step_errors)
        monkeypatch.setattr(race, "heat", heat)
        monkeypatch.setattr(races, "has_warp", lambda: True)
        monkeypatch.setattr(isolation, "run_apart", lambda *given: isolation.run_here(*given[:2]))
        return list(race.race("fetch_push", Budget(H100, deadline, 1, toy, tmp_path)))

    return run


@pytest.mark.parametrize(
    ("rates", "inexact", "expected"),
    [
        ({"mjx": 100, "native": 50}, (), "mjx"),
        ({"mjx": 100, FUSED: 102}, (), "mjx"),
        ({"mjx": 100, FUSED: 150, GRAPHS: 120, TRITON: 90, BOTH: 170}, (), BOTH),
        ({"mjx": 100, FUSED: 150, GRAPHS: 120, BOTH: 140}, (), FUSED),
        ({"mjx": 100, FUSED: 150, GRAPHS: 120, BOTH: 170}, (BOTH,), FUSED),
        ({"mjx": 100, FUSED: 900, GRAPHS: 120, "warp": 900}, (FUSED, "warp"), GRAPHS),
        ({"mjx": 100, "warp": 600}, (), "warp"),
        ({"mjx": MemoryError(), "warp": RuntimeError(), "native": 5}, (), "native"),
    ],
)
def test_the_fastest_entrant_that_agrees_wins_and_auto_follows(run_race, rates, inexact, expected):
    run_race(rates, inexact)
    config = Config("fetch_push", device=H100)
    switched_on = [option for option in races.OPTIONS["mjx"] if config[option]]
    assert " + ".join([config["backend"], *switched_on]) == expected
    assert Config("fetch_push", device=H100, preset="paper")["backend"] == "native"


def test_entrants_share_the_sizes_of_the_presets(tmp_path):
    courses = list(race.courses("fetch_push", Budget(H100, math.inf, 1, False, tmp_path)))
    sizes = [(course["preset"], course["num_envs"]) for course in courses]
    assert sizes == [("fast", 2048), ("fast", 40), ("paper", 20)]
    for course in courses:
        native, mjx = (
            dict(Config("fetch_push", device=H100, backend=backend, **course))
            for backend in ("native", "mjx")
        )
        assert native | {"backend": "mjx"} == mjx


def test_only_a_whole_race_at_full_size_is_stored(run_race):
    assert run_race({}, toy=True)[-1] == {"entrant": "native", "width": 4, "result": "wins"}
    with pytest.raises(OutOfTime):
        run_race({}, deadline=0)
    everyone = ("native", "mjx", FUSED, GRAPHS, TRITON, "warp")
    with pytest.raises(SimulationError, match="no entrant finished at a width of 40"):
        run_race({}, narrow=dict.fromkeys(everyone, SimulationError("diverged")))
    assert not races.winners_file(H100).exists()


def test_a_damaged_file_is_refused_before_the_race(run_race):
    races.store(H100, TASKS["hand_reach"], [races.Winner("mjx", (), 8)]).write_text("{")
    with pytest.raises(UsageError, match="Delete that file"):
        run_race({}, deadline=0)


@pytest.mark.slow
def test_native_really_trains_and_wins_when_the_others_crash(acdc, tmp_path, monkeypatch):
    monkeypatch.setattr(race, "one_step_test", stand_in_parts.crashing_unless_native)
    code, printed, _ = acdc(
        "gpu-check", "race:fetch_push", "--toy", "--json", "--out", tmp_path / "o"
    )
    test, heat, *losers, winner = json.loads(printed)["parts"]["race:fetch_push"]
    assert code == 0 and winner["entrant"] == "native"
    assert (test["share_within_1e-3"], heat["result"]) == (1, "finished")
    assert [row["entrant"] for row in losers] == ["mjx", FUSED, GRAPHS, TRITON]
    assert all("exit code 3" in row["reason"] for row in losers)
