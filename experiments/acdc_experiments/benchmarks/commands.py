"""The wait for each command, beside the least that it could take, and a wave beside single runs."""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from acdc_envs.errors import SimulationError
from acdc_envs.registry import make
from acdc_experiments.benchmarks.measuring import ACDC, Effort, Rows, apart, in_turns, seconds
from acdc_experiments.benchmarks.physics import our_speed, stock_speed
from acdc_experiments.rows import Row
from acdc_jax.runs.folder import RunFolder, metrics_line
from acdc_jax.runs.trained import locate

_IMPORTS = (sys.executable, "-c", "import flax.linen, gymnasium, mujoco, optax")
# A small input and a large one: the task, its episodes, its export, and a report's runs and epochs.
_INPUTS = (
    ("fetch_pick_and_place", 20, "policy.npz", 10, 10),
    ("hand_block_full", 500, "policy.onnx", 200, 200),
)
_WAVES = ("fetch_pick_and_place", "hand_pen_rotate")
_METHODS = ("acdc", "her")


def beside_limits(effort: Effort) -> Rows:
    """Yield each command's seconds beside those of importing JAX and simulating its episodes."""
    for task, episodes, export, runs, epochs in _INPUTS[: 1 if effort.toy else None]:
        policy, steps = f"trained:{task}", episodes * make(task).spec.horizon
        ours, stock = (
            steps / apart(speed, task, effort)["steps_per_second"]
            for speed in (our_speed, stock_speed)
        )
        with tempfile.TemporaryDirectory() as sweep:
            _make_up_sweep(Path(sweep), policy, runs, epochs)
            for shown, simulating in {
                f"train {task} --dry-run": 0,
                f"check {task}": 0,
                f"eval {policy} --episodes {episodes}": ours,
                f"eval {policy} --episodes {episodes // 10} --reference": stock / 10,
                f"record {policy} timed/data-v0 --episodes {episodes}": ours,
                f"export {policy} {export}": 0,
                f"report {runs}x{epochs} --out report": 0,
            }.items():
                words = [sweep if word == f"{runs}x{epochs}" else word for word in shown.split()]
                yield {"command": shown} | _beside_imports(words, simulating, effort.repeats)


def wave_beside_single_runs(effort: Effort) -> Rows:
    """Yield the seconds of one epoch of ten seeds in a sweep, and of a command for each seed."""
    seeds = [*range(2 if effort.toy else 10)]
    sizes = ["--preset", "smoke"] if effort.toy else ["--episodes-per-epoch", "200"]
    flags = [*sizes, "--epochs", "1", "--eval-episodes", "20", "--buffer-size", "20000"]
    for task in _WAVES[: 1 if effort.toy else None]:
        with tempfile.TemporaryDirectory() as folder:
            (study := Path(folder, "seeds.toml")).write_text(f'task = "{task}"\nseed = {seeds}')
            wave = functools.partial(_seconds_of, *ACDC, "sweep", str(study), *flags)
            single = functools.partial(_seconds_of, *ACDC, "train", task, *flags, "--seed")
            wave(), single("0")  # They compile.
            singly, together = sum(map(single, map(str, seeds))), wave()
        times = {"single_seconds": singly, "wave_seconds": together}
        yield {"task": task, "runs": len(seeds)} | times | {"gain": singly / together}


def _beside_imports(words: list[str], simulating: float, repeats: int) -> Row:
    command = functools.partial(_seconds_of, *ACDC, *words)
    command()  # It compiles.

    def limit() -> float:
        return _seconds_of(*_IMPORTS) + simulating

    return in_turns({"seconds": command, "limit_seconds": limit}, "ratio", repeats)


def _seconds_of(*command: str) -> float:
    """Whatever the command writes goes to a folder of its own, which is then deleted."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"MINARI_DATASETS_PATH": folder, "PYTHONPATH": os.pathsep.join(sys.path)}
        run = functools.partial(subprocess.run, cwd=folder, env=os.environ | variables)
        try:
            return seconds(lambda: run(command, capture_output=True, text=True, check=True))
        except subprocess.CalledProcessError as error:
            raise SimulationError(f"{' '.join(command)} failed: {error.stderr}") from error


def _make_up_sweep(folder: Path, policy: str, runs: int, epochs: int) -> None:
    """Write the settings and the metrics of `runs` like `policy`'s, with noisy rising curves."""
    config, rng = RunFolder(locate(Path(policy))).read_config(), np.random.default_rng(0)
    del config["trained"]
    for number in range(runs):
        seed, method = divmod(number, len(_METHODS))
        own = {"seed": seed, "replay": _METHODS[method], "epochs": epochs}
        (run := folder / str(number)).mkdir()
        (run / "config.json").write_text(json.dumps(config | own))
        rates = (np.linspace(0, 1.2, epochs) + rng.normal(0, 0.1, epochs)).clip(0, 1)
        lines = (
            {"epoch": n, "episodes": 200 * n, "env_steps": 10_000 * n, "success_rate": rate}
            | {"updates": 1600 * n, "seconds": 3.0 * n}
            for n, rate in enumerate(rates.tolist(), 1)
        )
        (run / "metrics.jsonl").write_bytes(b"".join(map(metrics_line, lines)))
