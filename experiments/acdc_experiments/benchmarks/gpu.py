"""The parts of `acdc gpu-check`. Each is meant to end within ten minutes on a large card."""

import contextlib
import importlib.util
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jax

from acdc_envs.registry import make
from acdc_experiments import agreement
from acdc_experiments.benchmarks import learner, physics, profile, walker
from acdc_experiments.benchmarks.measuring import Row, Rows
from acdc_experiments.sweeps.plan import Plan, Room
from acdc_experiments.sweeps.study import Study
from acdc_jax import memory
from acdc_jax.config import Config
from acdc_jax.evaluation import episode_keys
from acdc_jax.export import load_policy
from acdc_jax.run_folder import RunFolder
from acdc_jax.training import train_epochs
from acdc_jax.wandb_logger import WandbLogger

SUCCESS_TARGETS = {"fetch_push": 0.95, "hand_block_full": None, "hand_egg_full": 0.69}
_WIDTHS = (256, 2048, 8192)
_SWEPT_RUNS = 32
_SHOWN = ("epoch", "env_steps", "updates", "steps_per_second", "success_rate", "dropped_contacts")


class Budget(NamedTuple):
    seconds: float  # After which a part starts nothing new.
    toy: bool
    runs: Path  # Keeps the runs that take more than one command.


def agreement_and_speed(task: str, budget: Budget) -> Rows:
    deadline = time.monotonic() + budget.seconds
    errors = agreement.one_step_errors(task, "mjx")
    yield agreement.summarize(errors) | {"passed": agreement.agrees(errors)}
    for width in (2,) if budget.toy else _WIDTHS:
        if time.monotonic() > deadline:
            yield {"width": width, "steps_per_second": "not measured: out of time"}
        else:
            yield physics.speed(make(task, "mjx"), width, 2 if budget.toy else 20, 3)


def learning(task: str, budget: Budget) -> Rows:
    """Train under `fast` until the task's target or the deadline. The next command resumes."""
    deadline, target = time.monotonic() + budget.seconds, SUCCESS_TARGETS[task]
    sizes = {"preset": "smoke"} if budget.toy else {"epochs": 10**6}
    config = Config(task, backend="mjx", out=budget.runs / task, **sizes)

    def history() -> list[Row]:
        return RunFolder(config.folder).read_metrics() if RunFolder(config.folder).has_run else []

    def is_reached() -> bool:
        return any(epoch["success_rate"] >= target for epoch in history()) if target else False

    if not is_reached():
        with contextlib.closing(train_epochs(config)) as epochs:
            for metrics in epochs:
                if is_reached() or time.monotonic() > deadline:
                    break
                if target is None and metrics["epoch"] >= 3:
                    break
    spent = 0.0
    for epoch in history():
        spent += epoch["epoch_seconds"]
        yield {key: epoch[key] for key in _SHOWN} | {"seconds_after_compiling": spent}
    if target and not budget.toy:
        yield {"target": target, "passed": is_reached()}


def walking(task: str, budget: Budget) -> Rows:
    """Steps that agree with this machine's CPU, their speed, and then training under `fast`."""
    deadline = time.monotonic() + budget.seconds
    yield agreement.walker_on_two_devices(make(task), 4 if budget.toy else 256)
    for width in (2,) if budget.toy else _WIDTHS:
        yield walker.speed(width, 3)
    sizes = {"preset": "smoke"} if budget.toy else {"epochs": 10**6}
    with contextlib.closing(train_epochs(Config(task, out=budget.runs / task, **sizes))) as epochs:
        for metrics in epochs:
            yield {key: metrics[key] for key in (*_SHOWN, "eval_return", "live_share")}
            if time.monotonic() > deadline:
                break


def run_twice(task: str, budget: Budget) -> Rows:
    """A short run twice, with `deterministic`, which must agree, and without."""
    has_warp = importlib.util.find_spec("warp") and not budget.toy
    for backend in ["native"] if budget.toy else ["mjx", "warp"] if has_warp else ["mjx"]:
        for deterministic in (True, False):
            settings = {"task": task, "backend": backend, "deterministic": deterministic}
            first, second = (_short_run(settings, budget.toy) for _ in range(2))
            same = first["weights"] == second["weights"]
            verdict = {"passed": same} if deterministic else {}
            yield settings | {"same": same, "epoch_seconds": first["epoch_seconds"]} | verdict


def _short_run(settings: Row, toy: bool) -> Row:
    sizes: Row = {} if toy else {"num_envs": 256, "episodes_per_epoch": 256, "buffer_size": 50_000}
    with tempfile.TemporaryDirectory() as folder:
        *_, last = train_epochs(Config(preset="smoke", out=folder, **settings, **sizes))
        weights = [array.tobytes() for array in load_policy(folder).arrays.values()]
    return {"weights": weights, "epoch_seconds": last["epoch_seconds"]}


def sweep_gain(task: str, budget: Budget) -> Rows:
    """An epoch of the paper's protocol alone, and in one program with other seeds."""
    alone = _first_epoch(task, 1, budget.toy)
    yield alone
    swept = _first_epoch(task, 2 if budget.toy else _SWEPT_RUNS, budget.toy)
    yield swept | {"gain": swept["steps_per_second"] / alone["steps_per_second"]}


def table1_share(task: str, budget: Budget) -> Rows:
    """A task's part of `table1`, if every epoch of every method took as long as ACDC's first."""
    configs = [config for config in Study.read("table1", {}).configs() if config["task"] == task]
    seeds = len({config["seed"] for config in configs})
    measured = _first_epoch(task, seeds, budget.toy)
    epochs = sum(config["epochs"] for config in configs) / measured["runs"]
    yield measured | {"projected_hours": epochs * measured["epoch_seconds"] / 3600}


def scopes(task: str, budget: Budget) -> Rows:
    """One control step and one cycle of learning, at the sizes of `fast`."""
    config = Config(task, backend="mjx", preset="smoke" if budget.toy else "fast")
    robot, width = config.make_task(), config["num_envs"]
    states = jax.jit(jax.vmap(robot.start))(episode_keys(width, seed=0))
    actions = jax.random.uniform(jax.random.key(0), (width, robot.spec.action_size), minval=-1)
    for row in profile.by_scope(jax.jit(jax.vmap(robot.step)), states, actions):
        yield {"program": "control step"} | row
    timer = learner.UpdateTimer(config)
    # An outer jit does not donate, so the state survives both calls.
    for row in profile.by_scope(jax.jit(lambda *a: learner.learn(*a)), timer.runs, timer.state, 1):
        yield {"program": "learning"} | row


def _first_epoch(task: str, runs: int, toy: bool) -> Row:
    """Of the first wave that fits, planned as `acdc sweep` would."""
    settings = {"backend": "mjx", "preset": "smoke" if toy else "paper", "epochs": 2}
    with tempfile.TemporaryDirectory() as folder, WandbLogger() as wandb:
        configs = [Config(task, seed=n, out=f"{folder}/{n}", **settings) for n in range(runs)]
        plan = Plan.of(configs, Room(runs))
        plan.require_fit()
        wave = plan.programs[0].waves[0]
        with contextlib.closing(wave.train(wandb)) as epochs:
            next(epochs, None)
    first = [run.history[0] for run in wave.runs]
    distinct = len({epoch["critic_loss"] for epoch in first}) == len(first)
    return {
        "runs": len(first),
        "epoch_seconds": first[0]["epoch_seconds"],
        "steps_per_second": sum(epoch["steps_per_second"] for epoch in first),
        "estimated_gb": plan.programs[0].peak_bytes / 1e9,
        "peak_gb": memory.peak_bytes() / 1e9,
        "passed": distinct and not any(run.failure for run in wave.runs),
    }
