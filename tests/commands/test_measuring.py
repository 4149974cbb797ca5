"""The commands that measure, at toy size. No test asserts a speed."""

import json

import jax
import pytest


def test_gpu_check_without_a_gpu_says_so(acdc, tmp_path, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    code, printed, _ = acdc("gpu-check", "--out", tmp_path / "figures.json")
    assert code == 1 and "no GPU" in printed and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_gpu_check_adds_each_part_to_its_file(acdc, tmp_path):
    file = tmp_path / "figures.json"
    for part in ("fetch_push", "train"):
        assert acdc("gpu-check", part, "--toy", "--out", file)[0] == 0
    parts = json.loads(file.read_text())["parts"]
    agreement, speed = parts["fetch_push"]
    assert agreement["passed"] and speed["steps_per_second"] > 0
    assert [row["epoch"] for row in parts["train"]] == [1, 2]


@pytest.mark.slow
def test_bench(acdc):
    figures = json.loads(acdc("bench", "--toy", "--repeats", 1, "--json")[1])
    assert figures["toy"] and figures["physics"][0]["ratio"] > 0 < figures["replay"][0]["ratio"]


def test_fidelity(acdc):
    (row,) = json.loads(
        acdc("fidelity", "fetch_reach", "--episodes", 4, "--resets", 8, "--json")[1]
    )
    assert row["task"] == "fetch_reach" and 0 < row["random_mm"] < 3 and row["passed"]


def test_fidelity_fails_a_wrong_port(acdc):
    assert acdc("fidelity", "probes:FarGoals", "--episodes", 2, "--resets", 256)[0] == 1
