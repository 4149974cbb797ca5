"""A sweep on several GPUs, with the CPU standing in for each."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import psutil
import pytest

from acdc_envs.machine.devices import Device, local_device
from acdc_experiments.commands import sweep as command
from acdc_experiments.sweeps import gpus
from acdc_jax.runs.checkpoint import latest_epoch
from acdc_jax.runs.folder import find_runs

SUPPORT = Path(__file__).parents[1] / "support"
STUDY = 'task = "probes:Point"\npreset = "smoke"\nreplay = "her"\nseed = [0, 1]\n'
ON_TWO = (
    "import sys; from acdc_envs.machine.devices import local_device as cpu;"
    "from acdc_experiments.commands import sweep; from acdc_experiments.cli import main;"
    "sweep.several_gpus = lambda: {'3': cpu(), '5': cpu()}; sys.exit(main(sys.argv[1:]))"
)
MARKED = """
import os, pathlib
from probes import Point

class Marked(Point):
    def provenance(self):
        card = os.environ.get("CUDA_VISIBLE_DEVICES")  # The parent asks too, before a resume.
        if pathlib.Path(f"crash{card}").exists():
            os._exit(9)
        return {"card": card}
"""


@pytest.fixture
def two_gpus(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "several_gpus", lambda: dict.fromkeys("35", local_device()))
    (tmp_path / "marked.py").write_text(MARKED)
    (tmp_path / "study.toml").write_text(STUDY.replace("probes:Point", "marked:Marked"))


def test_a_dry_run_counts_a_wave_on_each_gpu(two_gpus, acdc):
    plan = json.loads(acdc("sweep", "study.toml", "--dry-run", "--json")[1])
    assert (plan["runs"], plan["waves"], plan["compilations"]) == (2, 2, 2)


@pytest.mark.slow
def test_each_gpu_trains_its_share_and_the_ends_are_merged(two_gpus, acdc, tmp_path):
    with (tmp_path / "study.toml").open("a") as study:
        study.write("critic_lr = [1e30, 1e-3]")
    (tmp_path / "crash5").touch()
    code, _, error = acdc("sweep", "study.toml")
    assert code == 1 and "GPU 5: its process stopped early, with exit code 9" in error
    assert "[GPU 3] epoch 2/2" in error

    (tmp_path / "crash5").unlink()
    code, printed, _ = acdc("sweep", "study.toml", "--json")
    outcome, runs = json.loads(printed), find_runs(Path("runs"))
    configs = {str(run.path): run.read_config() for run in runs}
    assert (code, outcome["runs"], outcome["finished"], outcome["failed"]) == (1, 4, 2, 2)
    assert set(outcome["failures"]) == {run for run, c in configs.items() if c["critic_lr"] > 1}
    assert sorted((c["seed"], c["card"]) for c in configs.values()) == [
        (0, "3"), (0, "3"), (1, "5"), (1, "5"),
    ]  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["the whole job", "the parent", "a kill"])
def test_workers_save_on_a_signal_and_never_outlive_their_parent(stop, tmp_path):
    (study := tmp_path / "study.toml").write_text(STUDY)
    words = "sweep", study, "--out", tmp_path / "out", "--epochs", "1e6"
    with subprocess.Popen(
        [sys.executable, "-c", ON_TWO, *words],
        cwd=SUPPORT,
        stderr=subprocess.PIPE,
        text=True,
        process_group=0,
    ) as parent:
        training = (line[:7] for line in parent.stderr if "] epoch " in line)
        seen = set()
        assert any(seen.add(gpu) or len(seen) == 2 for gpu in training)
        workers = psutil.Process(parent.pid).children()
        send = os.killpg if stop == "the whole job" else os.kill
        send(parent.pid, signal.SIGKILL if stop == "a kill" else signal.SIGTERM)
        said = parent.stderr.read()
    _, alive = psutil.wait_procs(workers, timeout=0 if stop != "a kill" else 30)
    assert len(workers) == 2 and all(one.status() == psutil.STATUS_ZOMBIE for one in alive)
    if stop != "a kill":
        assert parent.returncode == 128 + signal.SIGTERM and "Repeat the command" in said
        for run in find_runs(tmp_path / "out"):
            assert latest_epoch(run.checkpoints) == len(run.read_metrics())


@pytest.mark.parametrize(
    ("visible", "cards", "names"),
    [(None, 2, ["0", "1"]), ("2, GPU-ab", 2, ["2", "GPU-ab"]), ("1", 2, []), ("0,7", 1, [])],
)
def test_gpus_are_found_by_another_process(visible, cards, names, monkeypatch):
    asked = []
    monkeypatch.setattr(gpus, "_PROBE", f"print({json.dumps([['A card', 9]] * cards)!r})")
    monkeypatch.setattr(gpus.shutil, "which", lambda name: name)
    monkeypatch.setattr(jax.config, "update", lambda *setting: asked.append(setting))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus.several_gpus.__wrapped__() == dict.fromkeys(names, Device("gpu", "A card", 9))
    assert asked == ([("jax_platforms", "cpu")] if names else [])


@pytest.mark.slow
def test_the_parent_opens_no_device_before_it_looks_for_gpus():
    script = (
        "import os; from jax._src import xla_bridge; from acdc_experiments.cli import main;"
        "from acdc_experiments.commands import sweep;"
        "sweep.several_gpus = lambda: os._exit(7 + xla_bridge.backends_are_initialized());"
        "main(['sweep', 'table1'])"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 7
