"""Whole training on Push: its speed beside Stable-Baselines3's, and the waits that a user sees."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

from acdc_envs.adapters.stock import make_stock
from acdc_envs.errors import SimulationError
from acdc_envs.machine.devices import usable_cores
from acdc_experiments.benchmarks.measuring import (
    Effort,
    Rows,
    apart,
    plain_learner,
    seconds,
    summary,
    temporary_epochs,
    training_speed,
)
from acdc_experiments.benchmarks.physics import stock_speed
from acdc_experiments.rows import Row
from acdc_jax.config.config import Config
from acdc_jax.runs.folder import RunFolder

_ACDC = (sys.executable, "-m", "acdc_experiments")
_TARGET = 0.95
_STOCK_STEPS = 50_000
# Nothing is ever tuned on these.
_FIRST_SEED = 1000


def beside_peer(effort: Effort) -> Rows:
    """Yield the training steps a second of our ACDC, our HER and Stable-Baselines3's HER."""
    rows = [apart(_ours, replay, effort) for replay in ("acdc", "her")]
    rows.append(apart(_stable_baselines3, effort))
    for row in rows:
        yield row | {"over_peer": row["steps_per_second"] / rows[-1]["steps_per_second"]}


def time_to_solution(effort: Effort) -> Rows:
    """Yield, for each seed, the default command's time from its start to 95% evaluation success."""
    for seed in range(_FIRST_SEED, _FIRST_SEED + effort.repeats):
        stock = apart(stock_speed, "fetch_push", effort._replace(repeats=3), 20)
        stock_seconds = _STOCK_STEPS / stock["steps_per_second"]
        with tempfile.TemporaryDirectory() as folder:
            for waited, busy, line in _command_lines(folder, effort, "--seed", str(seed)):
                if line.startswith("compiled"):
                    ready = waited, busy
                if (found := re.match(r"epoch .* success (\S+)", line)) is None:
                    continue
                last = RunFolder(Path(folder)).read_metrics()[-1] | {"seconds": waited}
                if float(found[1]) >= _TARGET:
                    break
        yield {
            "seed": seed,
            "reached": last["success_rate"] >= _TARGET,
            **{key: last[key] for key in ("success_rate", "env_steps", "seconds")},
            "share_of_cores": (busy - ready[1]) / (waited - ready[0]) / usable_cores(),
            "stock_seconds": stock_seconds,
            "ratio": last["seconds"] / stock_seconds,
        }


def start_up(effort: Effort) -> Rows:
    """Yield the seconds until `acdc` prints its help, starts and ends compiling, and ends epoch 1.

    Each wait is timed after a first try that warms the caches.
    """

    def show_help() -> None:
        subprocess.run([*_ACDC, "--help"], capture_output=True, check=True)

    def first_lines() -> Row:
        waits: Row = {}
        with tempfile.TemporaryDirectory() as folder:
            for waited, _, line in _command_lines(folder, effort):
                waits |= {word: waited for word in ("compiling", "compiled") if word in line}
                if line.startswith("epoch"):
                    waits["first epoch"] = waited
                    break
        return waits

    tries = [{"--help": seconds(show_help)} | first_lines() for _ in range(effort.repeats + 1)]
    for line in tries[0]:
        yield {"until": line} | summary("seconds", [waits[line] for waits in tries[1:]])


def _command_lines(folder: str, effort: Effort, *flags: str) -> Iterator[tuple[float, float, str]]:
    """The seconds passed and the CPU's seconds used at each line of `acdc train fetch_push`.

    The command is killed once nobody listens.
    """
    command = [*_ACDC, "train", "fetch_push", "--preset", _preset(effort), "--out", folder, *flags]
    started, line = time.perf_counter(), ""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            for line in map(bytes.decode, process.stdout or ()):
                busy = sum(psutil.Process(process.pid).cpu_times()[:2])
                yield time.perf_counter() - started, busy, line
            if process.wait():
                raise SimulationError(f"training failed: {line.strip()}")
        finally:
            process.kill()


def _preset(effort: Effort) -> str:
    return "smoke" if effort.toy else "fast"


def _ours(replay: str, effort: Effort) -> Row:
    """Evaluation takes time and adds no steps."""
    settings = plain_learner(_preset(effort)) | {"replay": replay, "epochs": effort.repeats + 1}
    epochs = temporary_epochs(Config("fetch_push", **settings))
    rest = {"compile_seconds": epochs[0]["seconds"] - epochs[0]["epoch_seconds"]}
    return {"trainer": f"ours, {replay}"} | training_speed(epochs) | rest


def _stable_baselines3(effort: Effort) -> Row:
    """DDPG and HER in stock, with our network, batch and updates an episode, and no evaluation."""
    import stable_baselines3

    config = Config("fetch_push", replay="her", **plain_learner(_preset(effort)))
    task, schedule = config.make_task(), config.trainer().schedule
    episodes = min(schedule.num_envs, 40)
    steps = episodes * task.spec.horizon
    with make_stock(task) as env:
        noise = np.full(task.spec.action_size, config["action_noise"])
        model = stable_baselines3.DDPG(
            "MultiInputPolicy",
            env,
            replay_buffer_class=stable_baselines3.HerReplayBuffer,
            buffer_size=config["buffer_size"],
            batch_size=config["batch_size"],
            policy_kwargs={"net_arch": [config["hidden_size"]] * config["hidden_layers"]},
            action_noise=stable_baselines3.common.noise.NormalActionNoise(0 * noise, noise),
            train_freq=(episodes, "episode"),
            gradient_steps=round(episodes * config["updates_per_episode"]),
            learning_starts=0,
            seed=0,
        ).learn(steps)
        rates = [
            steps / seconds(lambda: model.learn(steps, reset_num_timesteps=False).num_timesteps)
            for _ in range(effort.repeats)
        ]
    return {"trainer": "Stable-Baselines3, her"} | summary("steps_per_second", rates)
