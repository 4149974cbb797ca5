"""Programs as XLA compiles them for a GPU. Each test starts the command, and needs no card."""

import dataclasses
import importlib.metadata
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from acdc_envs.machine.devices import CARDS
from acdc_experiments.commands.gpu_check import PAPER_TASKS
from acdc_experiments.sweeps.plan import Plan, WaveLimits
from acdc_experiments.sweeps.study import Study

COMPILER = Path(sys.prefix) / "gpu-compile"  # Where `make setup-gpu-compile` puts it.
PATHS = [str(COMPILER), str(Path(__file__).parents[1] / "support"), *sys.path]


def compiled(*words):
    plugins = importlib.metadata.distributions(path=PATHS)
    if not any(found.name.startswith(("jax_cuda", "jax-cuda")) for found in plugins):
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("XLA's CUDA compiler is absent: `make setup-gpu-compile` installs it")
    words += "--json", "--quick-compile"  # That changes the kernels' code, and not their number.
    command = [sys.executable, "-m", "acdc_experiments", "gpu-compile", *map(str, words)]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(PATHS)}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return json.loads(done.stdout)


def assert_planned_well(figures):
    assert figures["peak_bytes"] <= figures["estimated_bytes"] <= 1.25 * figures["peak_bytes"]
    assert figures["estimated_bytes"] <= figures["available_bytes"]


def test_the_learner_copies_no_buffer_and_never_waits_in_a_gradient_step():
    """A copy of the least of the buffer's three large arrays would move 0.18 of the state."""
    figures = compiled("fetch_push", "--preset", "paper", "--runs", 2)
    assert figures["temp_bytes"] < 0.1 * figures["state_bytes"]
    assert figures["largest_launch_bytes"] < 0.1 * figures["state_bytes"]
    assert figures["host_waits_per_update"] == 0
    assert figures["host_waits_per_step"] == 1  # So narrow a run has native physics.
    assert_planned_well(figures)


@pytest.mark.slow
def test_a_conditional_in_the_gradient_step_is_counted_and_the_program_dumped(tmp_path):
    flags = "--preset", "smoke", "--norm-refresh", "encoder_step", "--dump", tmp_path
    assert compiled("probes:Point", "--card", "rtx3070", *flags)["host_waits_per_update"] >= 1
    assert list(tmp_path.glob("*train_epoch*after_optimizations.txt"))


@pytest.mark.slow
def test_a_deterministic_run_compiles_and_reads_no_earlier_tuning(tmp_path, monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", f"--xla_gpu_per_fusion_autotune_cache_dir={tmp_path}/tuned")
    flags = "--preset", "smoke", "--replay", "her", "--deterministic", "--dump", tmp_path
    compiled("probes:Point", *flags)
    (options,) = (file.read_text() for file in tmp_path.glob("*train_epoch*debug_options"))
    assert "xla_gpu_deterministic_ops: true" in options and "tuned" not in options


@pytest.mark.slow
@pytest.mark.parametrize("task", PAPER_TASKS)
def test_the_paper_s_tasks_compile_for_an_h100(task):
    figures = compiled(task)
    assert figures["backend"] == "mjx"
    assert figures["host_waits_per_update"] == figures["host_waits_per_step"] == 0
    tuned, others = {"fetch_push": 240, "hand_egg_full": 220}, 450 if "fetch" in task else 550
    assert figures["launches_per_substep"] <= tuned.get(task, others)
    if task in tuned:
        assert figures["launches_per_update"] <= {"fetch_push": 220, "hand_egg_full": 250}[task]
    assert_planned_well(figures)


@pytest.mark.slow
def test_a_gradient_step_with_the_plain_critic_takes_few_launches():
    flags = "--backend", "native", "--sizes", "gpu", "--critic", "mlp"
    assert compiled("fetch_push", *flags)["launches_per_update"] <= 110


@pytest.mark.slow
@pytest.mark.parametrize("task", ["walker_trivial", "point_mass"])
def test_cp_drl_compiles_for_an_h100(task):
    figures = compiled(task, "--teacher", "cp_drl")
    assert figures["host_waits_per_update"] == figures["host_waits_per_step"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(("task", "runs"), [("fetch_push", 32), ("walker_trivial", 5)])
def test_a_wave_of_paper_runs_copies_no_buffer(task, runs):
    figures = compiled(task, "--preset", "paper", "--runs", runs)
    assert figures["temp_bytes"] < 0.1 * figures["state_bytes"]
    assert_planned_well(figures)


@pytest.mark.slow
@pytest.mark.parametrize("task", PAPER_TASKS)
@pytest.mark.parametrize("card", ["h100", "rtx4090"])
def test_table1_s_first_wave_of_each_task_fits_the_card(card, task):
    study = dataclasses.replace(Study.read("table1", {"task": task}), device=CARDS[card])
    wave = Plan.of(study.configs(), WaveLimits(128)).programs[0].waves[0]
    method = [f"--{role}={wave.runs[0].config[role]}" for role in ("preset", "agent", "replay")]
    assert_planned_well(compiled(task, *method, "--card", card, "--runs", wave.size))


def test_an_unknown_card_is_refused(acdc):
    code, _, error = acdc("gpu-compile", "fetch_push", "--card", "h10")
    assert code == 2 and "'h100'" in error
