"""A process that is killed at random moments, most of them during a save, loses nothing."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from acdc_jax.runs.folder import find_runs
from run_files import results

SUPPORT = Path(__file__).parents[1] / "support"
ALWAYS_SAVING = (
    "import sys; from acdc_experiments.cli import main; from acdc_jax.runs import wave;"
    "wave._WORK_PER_SAVE = 0; main(sys.argv[1:])"
)
STUDIES = {
    "train": 'task = "probes:Point"\nbuffer_size = 48',
    "sweep": 'task = "probes:Point"\nbuffer_size = 48\nreplay = "her"\nseed = [0, 1]',
    "teacher": 'task = "probes:BoxedPoint"\nreplay = "her"\nteacher = "currot"',
}


@pytest.mark.parametrize(
    ("kind", "kills"),
    [
        ("train", 2),
        pytest.param("train", 16, marks=pytest.mark.slow),
        pytest.param("sweep", 16, marks=pytest.mark.slow),
        pytest.param("teacher", 16, marks=pytest.mark.slow),
    ],
)
def test_killed_runs_end_as_unbroken_ones(kind, kills, acdc, tmp_path):
    (study := tmp_path / "study.toml").write_text(f'preset = "smoke"\n{STUDIES[kind]}')
    words = ["sweep", study] if kind == "sweep" else ["train", "--config", study]
    killed, unbroken = tmp_path / "killed", tmp_path / "unbroken"
    rng = np.random.default_rng([kills, len(kind)])
    for _ in range(kills):
        # It would train for ever, so it is killed in the middle whatever the timing.
        command = [sys.executable, "-c", ALWAYS_SAVING, *words, "--out", killed, "--epochs", "1e6"]
        with subprocess.Popen(command, cwd=SUPPORT, stderr=subprocess.PIPE, text=True) as process:
            sign = rng.choice(["compiling", "epoch "], p=[0.1, 0.9])
            assert any(line.startswith(sign) for line in process.stderr)
            time.sleep(rng.uniform(0, 1))
            process.kill()
    epochs = 2 + max(len(run.read_metrics()) for run in find_runs(killed))
    for out in (killed, unbroken):
        assert acdc(*words, "--out", out, "--epochs", epochs)[0] == 0
    ends = [[results(run.path) for run in find_runs(out)] for out in (killed, unbroken)]
    assert ends[0] == ends[1] and len(ends[0][0][0]) == epochs
