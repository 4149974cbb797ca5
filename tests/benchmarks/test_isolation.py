"""`acdc gpu-check` outlives its parts, however they end."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from acdc_envs.machine.devices import CARDS
from acdc_experiments.commands import gpu_check

# The command with stand-in parts, in a process that has not used JAX as the tests' has.
COMMAND = """
import signal, sys, stand_in_parts
from jax._src import xla_bridge
from acdc_experiments import cli
from acdc_experiments.commands import gpu_check

# A shell's background job ignores Ctrl-C, and passes that on to the programs that it starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
names = "light heavy wrong raising crashing late hanging".split()
gpu_check.KINDS = {name: (getattr(stand_in_parts, name), ("x",)) for name in names}
gpu_check.KINDS["meeting"] = stand_in_parts.meeting, ("x", "y")
code = cli.main(["gpu-check", "--toy", *sys.argv[1:]])
sys.exit(99 if xla_bridge.backends_are_initialized() else code)
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def run(*words):
        tests = str(Path(__file__).parents[1] / "support")
        command = [sys.executable, "-c", COMMAND, *map(str, words)]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join([tests, *sys.path])}
        started.append(
            subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE)
        )
        return started[-1]

    yield run
    for process in started:
        process.kill()
        process.wait()


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


@pytest.fixture
def started(acdc, tmp_path, monkeypatch):
    """The batches of parts that a command starts together. None of them runs."""

    class Idle(contextlib.nullcontext):
        error = peak_gb = None

        def __init__(self, work, **environment):
            super().__init__(self)

        def result(self, patience):
            return {"planned_for": CARDS["h100"]}

        def listen(self, on_row, patience):
            return True

    monkeypatch.setattr(gpu_check, "Worker", Idle)
    monkeypatch.setattr(gpu_check.FiguresFile, "tables", lambda *_: "")

    def batches(*words, jobs=100):
        error = acdc("gpu-check", *words, "--jobs", jobs, "--out", tmp_path / "figures.json")[2]
        return [line.split(", ") for line in re.findall("^Starting (.*)", error, re.MULTILINE)]

    return batches


def test_the_smoke_test_and_the_most_telling_parts_wait_for_no_others(started):
    smoke, telling, *_ = started()
    assert {part.split(":")[0] for part in smoke} == {"smoke"}
    physics = [f"physics:{task}" for task in ("fetch_push", "hand_egg_full")]
    assert telling == ["train:fetch_push", *physics, "train:hand_egg_full"]
    assert started(*telling, jobs=3) == [telling[:3], telling[3:]]


def test_a_part_is_chosen_by_its_kind_or_its_task(started):
    chosen = {part for batch in started("Physics") for part in batch}
    assert chosen == {f"physics:{task}" for task in gpu_check.PAPER_TASKS}
    assert started("repeat", "walker", "sweep:fetch_push", "repeat") == [
        ["repeat:fetch_push", "walker:walker_trivial", "sweep:fetch_push"]
    ]
    (race,) = started("race:hand_reach")
    assert {"native", "mjx", "graphs"} <= {part.removeprefix("race:hand_reach:") for part in race}
    assert started("hand_reach") == [["physics:hand_reach", "table1:hand_reach", *race]]


@pytest.mark.slow
def test_parts_compile_side_by_side_and_are_timed_one_at_a_time(start, tmp_path):
    assert start("meeting", "--jobs", 2, "--patience", 120).wait() == 0
    events = (tmp_path / "events").read_text().splitlines()
    assert events[4:] == ["times x", "timed x", "times y", "timed y"]


@pytest.mark.slow
def test_failed_parts_are_recorded_and_each_has_its_own_peak(start, tmp_path):
    process = start("heavy", "crashing", "raising", "wrong", "light", "--jobs", 2, "--json")
    figures = json.loads(process.communicate()[0])
    assert process.returncode == 1
    assert figures == json.loads((tmp_path / "gpu-check.json").read_text())

    heavy, crashing, raising, wrong, light = figures["outcomes"].values()
    assert [o["status"] for o in (heavy, light)] == ["passed"] * 2
    assert [o["status"] for o in (crashing, raising, wrong)] == ["failed"] * 3
    assert "signal 9" in crashing["reason"]
    assert raising["reason"] == "MemoryError: RESOURCE_EXHAUSTED: out of memory"
    assert heavy["peak_gb"] - light["peak_gb"] == pytest.approx(0.8, abs=0.15)
    assert not Path(figures["parts"]["crashing:x"][0]["scratch"]).exists()
    assert figures["parts"]["light:x"][0]["error"] is None


@pytest.mark.slow
def test_a_part_that_runs_out_of_time_is_unfinished(start, tmp_path):
    process = start("late", "--seconds", 1)
    assert process.communicate()[0].endswith(b"Unfinished: late:x\n") and process.returncode == 0
    figures = json.loads((tmp_path / "gpu-check.json").read_text())
    assert figures["parts"] == {"late:x": [{"width": 1}]}


@pytest.mark.slow
def test_a_hung_part_is_ended_and_the_next_goes_on(start):
    process = start("hanging", "light", "--patience", 30, "--json")
    figures = json.loads(process.communicate()[0])
    assert [o["status"] for o in figures["outcomes"].values()] == ["unfinished", "passed"]
    assert process.returncode == 1 and not is_alive(figures["parts"]["hanging:x"][0]["pid"])


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_part_does_not_outlive_the_command(start, tmp_path, number):
    process, file = start("hanging"), tmp_path / "gpu-check.json"
    wait_for(lambda: file.exists() and "pid" in file.read_text())
    process.send_signal(number)
    figures = json.loads(file.read_text())
    wait_for(lambda: not is_alive(figures["parts"]["hanging:x"][0]["pid"]))
    assert figures["outcomes"]["hanging:x"]["status"] == "unfinished"
