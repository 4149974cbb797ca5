"""The parts of `acdc gpu-check`, but for the race. Each runs in a process of its own."""

import contextlib
import math
import tempfile
from collections.abc import Generator
from pathlib import Path

import jax

from acdc_envs.registry import make
from acdc_experiments import agreement
from acdc_experiments.benchmarks import learner, physics, profile, walker
from acdc_experiments.benchmarks.measuring import (
    Budget,
    Row,
    Rows,
    installed_backends,
    summary,
    temporary_epochs,
)
from acdc_experiments.sweeps.plan import Plan, WaveLimits
from acdc_experiments.sweeps.study import Study
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.policy.scoring import episode_keys
from acdc_jax.runs import memory
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.training import train_epochs
from acdc_jax.runs.wandb_logger import WandbLogger
from acdc_jax.settings.config import Config

SUCCESS_TARGETS = {"fetch_push": 0.95, "hand_block_full": None, "hand_egg_full": 0.69}
_WIDTHS = (256, 2048, 8192)
_SWEPT_RUNS = 32
_TIMED_EPOCHS = 3
# A run fails if it needs more than this many times its preset's epochs to reach its target.
_SLACK = 3
_SHOWN = ("epoch", "env_steps", "updates", "steps_per_second", "success_rate", "dropped_contacts")


def agreement_and_speed(task: str, budget: Budget) -> Rows:
    """Yield how closely MJX agrees with C MuJoCo on `task`, then its speed at each batch size."""
    errors = agreement.one_step_errors(task, "mjx")
    yield agreement.summarize(errors) | {"passed": agreement.agrees(errors)}
    for width in (2,) if budget.toy else _WIDTHS:
        budget.check()
        yield physics.speed(make(task, "mjx"), width, 2 if budget.toy else 20, 3)


def learning(task: str, budget: Budget) -> Rows:
    """Train `task` as the default command does, and yield a row for each epoch.

    Training stops at the task's success target, or after a few epochs if it has none. If `budget`
    runs out first, the next command resumes the run.
    """
    target = None if budget.toy else SUCCESS_TARGETS[task]
    epochs = _SLACK * Config(task)["epochs"] if target else _TIMED_EPOCHS
    spent, is_reached = 0.0, False
    with contextlib.closing(_kept_run(task, epochs, budget)) as history:
        for metrics in history:
            spent += metrics["epoch_seconds"]
            shown = {key: metrics.get(key) for key in ("backend", *_SHOWN)}
            yield shown | {"seconds_after_compiling": spent}
            if is_reached := bool(target and metrics["success_rate"] >= target):
                break
    if target:
        yield {"target": target, "passed": is_reached}


def walking(task: str, budget: Budget) -> Rows:
    """Yield the walker `task`'s agreement with the CPU, its speed, and its epochs under `fast`."""
    yield agreement.walker_on_two_devices(make(task), 4 if budget.toy else 256)
    for width in (2,) if budget.toy else _WIDTHS:
        yield walker.speed(width, 3)
    for metrics in _kept_run(task, Config(task)["epochs"], budget):
        yield {key: metrics[key] for key in (*_SHOWN, "eval_return", "live_share")}


def teaching(task: str, budget: Budget) -> Rows:
    """Yield the time of a cycle on `task` under `fast` with no curriculum, CP-DRL and CURROT."""
    sizes: Row = {"preset": "smoke" if budget.toy else "fast", "epochs": 1 + _TIMED_EPOCHS}
    untaught = None
    for teacher in ("default", "cp_drl", "currot"):
        if untaught:
            budget.check()
        # Behind a closed gate the particles stay still, and the costliest work is skipped.
        gate = {} if teacher == "default" else {"wait_for_gate": False}
        settings: Row = {**sizes, **gate, "teacher": teacher}
        config = Config(task, **settings)
        cycles = _cycles_per_epoch(config)
        _, *timed = temporary_epochs(task, **settings)
        cycle = summary("cycle_seconds", [epoch["epoch_seconds"] / cycles for epoch in timed])
        untaught = untaught or cycle["cycle_seconds"]
        row = {"teacher": teacher, "backend": config["backend"], "width": config["num_envs"]}
        yield row | cycle | {"over_default": cycle["cycle_seconds"] / untaught}


def run_twice(task: str, budget: Budget) -> Rows:
    """Yield, for each backend, whether two short runs of `task` end with the same weights.

    They are compared with `deterministic`, where they must agree, and without it.
    """
    backends = ["native"] if budget.toy else installed_backends()
    for backend in backends:
        if backend != backends[0]:
            budget.check()
        for deterministic in (True, False):
            settings = {"task": task, "backend": backend, "deterministic": deterministic}
            first, second = (_short_run(settings, budget.toy) for _ in range(2))
            same = first["weights"] == second["weights"]
            verdict = {"passed": same} if deterministic else {}
            yield settings | {"same": same, "epoch_seconds": first["epoch_seconds"]} | verdict


def _cycles_per_epoch(config: Config) -> int:
    if "cycles_per_epoch" in config:
        return config["cycles_per_epoch"]
    return math.ceil(config["episodes_per_epoch"] / config["num_envs"])


def _kept_run(task: str, epochs: int, budget: Budget) -> Generator[Row, None, None]:
    """Yield the epochs that earlier commands trained, and then new ones while there is time."""
    sizes: Row = {"preset": "smoke"} if budget.toy else {"epochs": epochs}
    config = Config(task, out=budget.runs / task, **sizes)
    folder, shown = RunFolder(config.folder), 0

    def unseen() -> list[Row]:
        # A resumed run keeps its backend, whatever `auto` would choose today.
        backend = {"backend": folder.read_config()["backend"]}
        return [metrics | backend for metrics in folder.read_metrics()[shown:]]

    if folder.has_run:
        yield from (earlier := unseen())
        shown = len(earlier)
    with contextlib.closing(train_epochs(config)) as trained:
        for metrics in trained:
            if metrics["epoch"] > shown:
                yield from unseen()
                shown = int(metrics["epoch"])
            if metrics["epoch"] < config["epochs"]:
                budget.check()


def _short_run(settings: Row, toy: bool) -> Row:
    sizes: Row = {} if toy else {"num_envs": 256, "episodes_per_epoch": 256, "buffer_size": 50_000}
    with tempfile.TemporaryDirectory() as folder:
        *_, last = train_epochs(Config(preset="smoke", out=folder, **settings, **sizes))
        weights = [array.tobytes() for array in SavedPolicy.of(Path(folder)).arrays.values()]
    return {"weights": weights, "epoch_seconds": last["epoch_seconds"]}


def sweep_gain(task: str, budget: Budget) -> Rows:
    """Yield the speed of a `paper` epoch on `task`, alone and in one program with other seeds."""
    alone = _first_epoch(task, 1, budget.toy)
    yield alone
    budget.check()
    swept = _first_epoch(task, 2 if budget.toy else _SWEPT_RUNS, budget.toy)
    yield swept | {"gain": swept["steps_per_second"] / alone["steps_per_second"]}


def table1_share(task: str, budget: Budget) -> Rows:
    """Yield the hours that the runs of `task` in the study `table1` are projected to take.

    The projection assumes that every epoch of every method takes as long as ACDC's first.
    """
    configs = [config for config in Study.read("table1", {}).configs() if config["task"] == task]
    seeds = len({config["seed"] for config in configs})
    measured = _first_epoch(task, seeds, budget.toy)
    epochs = sum(config["epochs"] for config in configs) / measured["runs"]
    yield measured | {"projected_hours": epochs * measured["epoch_seconds"] / 3600}


def scopes(task: str, budget: Budget) -> Rows:
    """Yield the time in each named scope of a control step and a learning cycle on `task`.

    The sizes are those of the `fast` preset.
    """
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


def _first_epoch(task: str, runs: int, toy: bool, backend: str = "auto") -> Row:
    """Of the first wave that fits, planned as `acdc sweep` would."""
    settings: Row = {"backend": backend, "preset": "smoke" if toy else "paper", "epochs": 2}
    with tempfile.TemporaryDirectory() as folder, WandbLogger() as wandb:
        configs = [Config(task, seed=n, out=f"{folder}/{n}", **settings) for n in range(runs)]
        plan = Plan.of(configs, WaveLimits(runs))
        plan.require_fit()
        wave = plan.programs[0].waves[0]
        with contextlib.closing(wave.train(wandb)) as epochs:
            next(epochs, None)
    first = [run.history[0] for run in wave.runs]
    distinct = len({epoch["critic_loss"] for epoch in first}) == len(first)
    return {
        "backend": wave.runs[0].config["backend"],
        "runs": len(first),
        "epoch_seconds": first[0]["epoch_seconds"],
        "steps_per_second": sum(epoch["steps_per_second"] for epoch in first),
        "estimated_gb": plan.programs[0].peak_bytes / 1e9,
        "peak_gb": memory.peak_bytes() / 1e9,
        "passed": distinct and not any(run.failure for run in wave.runs),
    }
