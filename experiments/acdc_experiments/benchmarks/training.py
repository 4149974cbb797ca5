"""Whole training on Push: its speed beside the peers', and the waits that a user sees."""

import functools
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

import psutil

from acdc_envs.errors import SimulationError
from acdc_envs.machine.devices import usable_cores
from acdc_experiments.benchmarks import peers
from acdc_experiments.benchmarks.measuring import (
    ACDC,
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
from acdc_experiments.processes import Worker
from acdc_experiments.rows import Row
from acdc_jax.agents import AGENTS
from acdc_jax.config.config import Config
from acdc_jax.replay import STRATEGIES
from acdc_jax.runs.folder import RunFolder
from acdc_jax.teachers import TEACHERS

_TARGET = 0.95
_STOCK_STEPS = 50_000
# Nothing is ever tuned on these.
_FIRST_SEED = 1000


def beside_peers(effort: Effort) -> Rows:
    """Yield the training steps a second of our ACDC and our HER, and of each installed peer's."""
    rows = [apart(_ours, replay, effort) for replay in ("acdc", "her")]
    installed = [name for name, module in peers.LIBRARIES.items() if find_spec(module)]
    rows += [apart(_peer, name, effort) for name in installed]
    for row in rows:
        yield row | {"ours_over_this": rows[0]["steps_per_second"] / row["steps_per_second"]}


def methods(effort: Effort) -> Rows:
    """Yield the training steps a second on Push with each agent, strategy and teacher in turn.

    The default command comes first, and each step's time is given over its.
    """
    default = apart(_method, {}, effort)
    yield {"method": "default"} | default
    for role, names in (("agent", AGENTS), ("replay", STRATEGIES), ("teacher", TEACHERS)):
        others = [name for name in names if name not in ("ddpg", "acdc", "default")]
        for name in others[: 1 if effort.toy else None]:
            row = apart(_method, {role: name}, effort)
            ratio = default["steps_per_second"] / row["steps_per_second"]
            yield {"method": f"--{role} {name}", **row, "time_over_default": ratio}


def sbx_time_to_solution(effort: Effort) -> Rows:
    """Yield the learning curve of one seed of SBX on Push, up to 95% evaluation success."""
    rows: list[Row] = []
    with Worker(functools.partial(peers.sbx_learning, effort, _FIRST_SEED, _TARGET)) as worker:
        while not worker.listen(rows.append):  # It waits after each row, which is saved at once.
            yield rows[-1]
            worker.resume()
    if worker.error:
        raise worker.error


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
        subprocess.run([*ACDC, "--help"], capture_output=True, check=True)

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
    command = [*ACDC, "train", "fetch_push", "--preset", _preset(effort), "--out", folder, *flags]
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
    settings = plain_learner(_preset(effort)) | {"replay": replay}
    return {"trainer": f"ours, {replay}"} | _method(settings, effort)


def _peer(name: str, effort: Effort) -> Row:
    config = Config("fetch_push", replay="her", **plain_learner(_preset(effort)))
    return peers.peer_speed(name, config, effort.repeats)


def _method(settings: Row, effort: Effort) -> Row:
    """Evaluation takes time and adds no steps."""
    # Behind a closed gate the particles stay still, and the costliest work is skipped.
    gate = {"wait_for_gate": False} if settings.get("teacher") in ("currot", "cp_drl") else {}
    sizes = {"preset": _preset(effort), "epochs": effort.repeats + 1}
    epochs = temporary_epochs(Config("fetch_push", **settings | gate | sizes))
    compiling = epochs[0]["seconds"] - epochs[0]["epoch_seconds"]
    return training_speed(epochs) | {"compile_seconds": compiling}
