"""The commands that measure, at toy size. No test asserts a speed."""

import functools
import importlib.util
import json
import math
import sys
from types import SimpleNamespace

import jax
import pytest

from acdc_envs import UsageError, make
from acdc_envs.machine.devices import local_device
from acdc_experiments.benchmarks import gpu, physics, profile
from acdc_experiments.benchmarks.figures_file import FiguresFile
from acdc_experiments.benchmarks.measuring import Budget
from acdc_experiments.processes import OutOfTime
from acdc_jax import Config


@pytest.mark.slow
def test_gpu_check_without_a_gpu_says_so(acdc, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    code, printed, _ = acdc("gpu-check", "--out", tmp_path / "figures.json")
    assert code == 1 and "no GPU" in printed and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_gpu_check_adds_each_part_to_its_file(acdc, tmp_path):
    file = tmp_path / "figures.json"
    for kind in ("physics", "profile"):
        assert acdc("gpu-check", f"{kind}:fetch_push", "--toy", "--out", file)[0] == 0
    (agreement, *speeds), scopes = json.loads(file.read_text())["parts"].values()
    assert agreement["passed"] and [row["simulator"] for row in speeds] == ["mjx", "native"]
    assert {"collision", "solve", "score", "update"} <= {row["scope"] for row in scopes}


@pytest.mark.slow
def test_gpu_check_resumes_a_run_that_was_out_of_time(acdc, tmp_path):
    no_time = Budget(local_device(), 0, toy=True, runs=tmp_path / "o-runs")
    rows = filter(None, gpu.learning("fetch_push", no_time))
    first = next(rows)
    with pytest.raises(OutOfTime):
        next(rows)
    printed = acdc("gpu-check", "train:fetch_push", "--toy", "--json", "--out", tmp_path / "o.json")
    earlier, later = json.loads(printed[1])["parts"]["train:fetch_push"]
    assert earlier == first and (first["epoch"], later["epoch"]) == (1, 2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "in_stock", "epochs", "passed"),
    [(2, [], 6, False), (-1, [-2] * 6, 6, False), (-1, [-2, 0], 2, True)],
    ids=["never", "only in the port", "later in stock"],
)
def test_learning_stops_at_its_target_in_stock_or_fails(
    target, in_stock, epochs, passed, tmp_path, monkeypatch
):
    monkeypatch.setitem(gpu.SUCCESS_TARGETS, "probes:Point", target)
    monkeypatch.setattr(gpu, "Config", functools.partial(Config, preset="smoke", replay="her"))
    monkeypatch.setattr(gpu, "_success_in_stock", lambda _, epoch: in_stock[epoch - 1])
    budget = Budget(local_device(), math.inf, False, tmp_path)
    *rows, verdict = filter(None, gpu.learning("probes:Point", budget))
    assert (len(rows), verdict["passed"]) == (epochs, passed)


@pytest.mark.slow
def test_the_smoke_test_takes_every_path(acdc, tmp_path):
    code, printed, _ = acdc("gpu-check", "smoke", "--toy", "--json", "--out", tmp_path / "o.json")
    parts = json.loads(printed)["parts"]
    assert code == 0 and [row["passed"] for (row,) in parts.values()] == [True] * 5


@pytest.mark.slow
def test_gpu_check_sweeps(acdc, tmp_path):
    code, printed, _ = acdc("gpu-check", "sweep", "--toy", "--json", "--out", tmp_path / "out.json")
    rows = json.loads(printed)["parts"]["sweep:fetch_push"]
    assert code == 0 and [(row["runs"], row["passed"]) for row in rows] == [(1, True), (2, True)]


@pytest.mark.slow
def test_gpu_check_times_a_cycle_of_cp_drl(acdc, tmp_path):
    part = "teacher:point_mass"
    code, printed, _ = acdc("gpu-check", part, "--toy", "--json", "--out", tmp_path / "o.json")
    rows = json.loads(printed)["parts"][part]
    assert code == 0 and [row["teacher"] for row in rows] == ["default", "cp_drl", "currot"]


@pytest.mark.slow
def test_gpu_check_has_a_walker_part(acdc, tmp_path):
    code, printed, _ = acdc("gpu-check", "walker", "--toy", "--json", "--out", tmp_path / "o.json")
    agreement, speed, *epochs = json.loads(printed)["parts"]["walker:walker_trivial"]
    assert code == 0 and agreement["passed"] and speed["passed"] and len(epochs) == 2


@pytest.mark.slow
def test_gpu_check_runs_twice(acdc, tmp_path):
    code, printed, _ = acdc("gpu-check", "repeat", "--toy", "--json", "--out", tmp_path / "o.json")
    assert code == 0 and json.loads(printed)["parts"]["repeat:fetch_push"][0]["passed"]


def test_figures_of_another_machine_are_left_alone(tmp_path):
    (file := tmp_path / "figures.json").write_text(before := '{"device": "other", "parts": {}}')
    with pytest.raises(UsageError, match="another --out"):
        FiguresFile(file, {"device": "cpu"})
    assert file.read_text() == before


def test_a_speed_counts_every_lane_and_step_and_gives_the_median(monkeypatch):
    durations = iter([0.5, 2.0, 1.0])
    monkeypatch.setattr(physics, "seconds", lambda work: next(durations))
    timer = physics.SpeedTimer(make("probes:Point"), width=6, steps=5).compile()
    monkeypatch.setattr(physics, "time", SimpleNamespace(process_time=iter([1.0, 7.0]).__next__))
    row = timer.speed(repeats=3)
    # 30 steps at 60, 15 and 30 a second.
    assert (row["steps_per_second"], row["spread"]) == (30, 1.5)
    assert row["steps_per_cpu_second"] == 15


def test_a_profile_names_the_scope_that_holds_the_work():
    @jax.jit
    def work(x):
        with jax.named_scope("products"):
            return jax.lax.fori_loop(0, 3, lambda _, y: jax.vmap(jax.numpy.tanh)(y @ x), x)

    rows = list(profile.Profiler(work, jax.numpy.eye(8)).by_scope())
    assert {row["scope"] for row in rows} - {"other"} == {"products"}


@pytest.mark.slow
def test_bench_runs_every_part_beside_the_peers(acdc, tmp_path):
    code, printed, _ = acdc("bench", "--toy", "--repeats", 1, "--out", tmp_path / "bench.json")
    parts = json.loads((tmp_path / "bench.json").read_text())["parts"]
    assert code == 0 and "toy sizes" in printed and len(parts) == 16
    assert [row["simulator"] for row in parts["physics"]] == ["native", "stock", "envpool"]
    assert [row["simulator"] for row in parts["walker"]] == ["ours", "box2d"]
    assert len(parts["training"]) == 3 + bool(importlib.util.find_spec("sbx"))
    assert len(parts["methods"]) == 4 and len(parts["commands"]) == 7
    assert [row["simulator"] for row in parts["mjx"]] == ["mjx", "native"]
    assert parts["solution"][0]["env_steps"] == 800 and not parts["solution"][0]["reached"]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="SBX does not install there")
def test_bench_trains_sbx(acdc, tmp_path):
    code, printed, _ = acdc("bench", "sbx", "--toy", "--json", "--out", tmp_path / "bench.json")
    assert code == 0 and [row["env_steps"] for row in json.loads(printed)["parts"]["sbx"]] == [100]


def test_fidelity(acdc):
    (row,) = json.loads(
        acdc("fidelity", "fetch_reach", "--episodes", 4, "--resets", 8, "--json")[1]
    )
    assert row["task"] == "fetch_reach" and 0 < row["random_mm"] < 3 and row["passed"]


def test_fidelity_fails_a_wrong_port(acdc):
    assert acdc("fidelity", "probes:FarGoals", "--episodes", 2, "--resets", 256)[0] == 1
