"""The commands that measure, at toy size. No test asserts a speed."""

import json

import jax
import pytest

from acdc_experiments.benchmarks import profile


def test_gpu_check_without_a_gpu_says_so(acdc, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    code, printed, _ = acdc("gpu-check", "--out", tmp_path / "figures.json")
    assert code == 1 and "no GPU" in printed and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_gpu_check_adds_each_part_to_its_file(acdc, tmp_path):
    file = tmp_path / "figures.json"
    for kind in ("physics", "train", "profile"):
        assert acdc("gpu-check", f"{kind}:fetch_push", "--toy", "--out", file)[0] == 0
    (agreement, speed), epochs, scopes = json.loads(file.read_text())["parts"].values()
    assert agreement["passed"] and speed["steps_per_second"] > 0
    assert [row["epoch"] for row in epochs] == [1, 2]
    assert {"collision", "solve", "score", "update"} <= {row["scope"] for row in scopes}


@pytest.mark.slow
def test_gpu_check_sweeps_on_mjx_with_contacts(acdc, tmp_path):
    code, printed, _ = acdc("gpu-check", "sweep", "--toy", "--json", "--out", tmp_path / "out.json")
    rows = json.loads(printed)["parts"]["sweep:fetch_push"]
    assert code == 0 and [(row["runs"], row["passed"]) for row in rows] == [(1, True), (2, True)]


@pytest.mark.slow
def test_gpu_check_has_a_walker_part(acdc, tmp_path):
    code, printed, _ = acdc("gpu-check", "walker", "--toy", "--json", "--out", tmp_path / "o.json")
    agreement, speed, *epochs = json.loads(printed)["parts"]["walker:walker_trivial"]
    assert code == 0 and agreement["passed"] and speed["passed"] and len(epochs) == 2


@pytest.mark.slow
def test_gpu_check_runs_twice(acdc, tmp_path):
    code, printed, _ = acdc("gpu-check", "repeat", "--toy", "--json", "--out", tmp_path / "o.json")
    assert code == 0 and json.loads(printed)["parts"]["repeat:fetch_push"][0]["passed"]


def test_figures_of_another_machine_are_left_alone(acdc, tmp_path):
    (file := tmp_path / "figures.json").write_text(before := '{"device": "other", "parts": {}}')
    code, _, error = acdc("gpu-check", "--toy", "--out", file)
    assert code == 2 and "another --out" in error and file.read_text() == before


def test_a_profile_names_the_scope_that_holds_the_work():
    @jax.jit
    def work(x):
        with jax.named_scope("products"):
            return jax.lax.fori_loop(0, 3, lambda _, y: jax.vmap(jax.numpy.tanh)(y @ x), x)

    rows = list(profile.by_scope(work, jax.numpy.eye(8)))
    assert {row["scope"] for row in rows} - {"other"} == {"products"}


@pytest.mark.slow
def test_bench_runs_every_part_beside_the_peers(acdc, tmp_path):
    code, printed, _ = acdc("bench", "--toy", "--repeats", 1, "--out", tmp_path / "bench.json")
    parts = json.loads((tmp_path / "bench.json").read_text())["parts"]
    assert code == 0 and "toy sizes" in printed and len(parts) == 9
    assert [row["simulator"] for row in parts["physics"]] == ["native", "stock", "envpool"]
    assert [row["simulator"] for row in parts["walker"]] == ["ours", "box2d"]
    ours, _, peer = parts["training"]
    assert ours["over_peer"] == ours["steps_per_second"] / peer["steps_per_second"]
    assert [row["substeps"] for row in parts["mjx"]] == [20, 10]
    assert parts["solution"][0]["env_steps"] == 800 and not parts["solution"][0]["reached"]


def test_fidelity(acdc):
    (row,) = json.loads(
        acdc("fidelity", "fetch_reach", "--episodes", 4, "--resets", 8, "--json")[1]
    )
    assert row["task"] == "fetch_reach" and 0 < row["random_mm"] < 3 and row["passed"]


def test_fidelity_fails_a_wrong_port(acdc):
    assert acdc("fidelity", "probes:FarGoals", "--episodes", 2, "--resets", 256)[0] == 1
