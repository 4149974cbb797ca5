"""The parts of `acdc gpu-check`, but for the smoke test and the race."""

import contextlib
import math
import tempfile
from collections.abc import Generator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax

from acdc_envs.registry import make
from acdc_experiments.benchmarks import learner, physics, profile, walker
from acdc_experiments.benchmarks.measuring import (
    Budget,
    Rows,
    compile_ahead,
    installed_backends,
    summary,
    temporary_epochs,
)
from acdc_experiments.fidelity import agreement
from acdc_experiments.rows import Row
from acdc_experiments.sweeps.plan import Program, WaveLimits
from acdc_experiments.sweeps.study import ReportSettings, Study
from acdc_jax.config.config import Config
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.policy.scoring import evaluate_in_stock
from acdc_jax.runs import memory
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.training import as_begun, train_epochs
from acdc_jax.runs.wandb_logger import WandbLogger

SUCCESS_TARGETS = {"fetch_push": 0.95, "hand_block_full": None, "hand_egg_full": 0.69}
_WIDTHS = (256, 2048, 8192)
_TEACHERS = ("cp_drl", "currot")
_SWEPT_RUNS = 32
_TIMED_EPOCHS = 3
_STOCK_EPISODES = 200
# A run fails if it needs more than this many times its preset's epochs to reach its target.
_SLACK = 3
_SHOWN = ("epoch", "env_steps", "updates", "steps_per_second", "success_rate", "dropped_contacts")


def agreement_and_speed(task: str, budget: Budget) -> Rows:
    """Yield how closely MJX agrees with C MuJoCo on `task`, then the speed of both."""
    widths, steps = ((2,), 2) if budget.toy else (_WIDTHS, 20)
    with ThreadPoolExecutor() as compilers:  # Each compiles while the next is traced.
        timers = [
            compilers.submit(physics.SpeedTimer(make(task, backend), width, steps).compile)
            for width in widths
            for backend in ("mjx", "native")
        ]
        yield agreement.summarize(agreement.one_step_errors(task, "mjx"))
    yield from budget.turn()
    for timer in timers:
        budget.check()
        yield timer.result().speed(3)


def learning(task: str, budget: Budget) -> Rows:
    """Train `task` as the default command does, and yield a row for each epoch.

    Training stops once the policy reaches the task's success target in stock Gymnasium-Robotics,
    or after a few epochs if it has none. If `budget` runs out first, the next command resumes it.
    """
    target = None if budget.toy else SUCCESS_TARGETS[task]
    epochs = _SLACK * Config(task)["epochs"] if target else _TIMED_EPOCHS
    yield from budget.turn(config := _kept_config(task, epochs, budget))
    spent, is_reached = 0.0, False
    with contextlib.closing(_kept_run(config, budget)) as history:
        for metrics in history:
            spent += metrics["epoch_seconds"]
            row: Row = {"backend": config["backend"]} | {key: metrics.get(key) for key in _SHOWN}
            row["seconds_after_compiling"] = spent
            if target and metrics["success_rate"] >= target:
                row["success_in_stock"] = _success_in_stock(config, metrics["epoch"])
                is_reached = row["success_in_stock"] >= target
            yield row
            if is_reached:
                break
    if target:
        yield {"target": target, "passed": is_reached}


def _success_in_stock(config: Config, epoch: int) -> float:
    policy = SavedPolicy.of(config.folder, epoch).for_scoring(import_code=False)
    return float(evaluate_in_stock(config.make_task(), policy, _STOCK_EPISODES).success.mean())


def walking(task: str, budget: Budget) -> Rows:
    """Yield the walker `task`'s agreement with the CPU, its speed, and its epochs under `fast`."""
    yield agreement.walker_on_two_devices(make(task), 4 if budget.toy else 256)
    yield from budget.turn(config := _kept_config(task, Config(task)["epochs"], budget))
    for width in (2,) if budget.toy else _WIDTHS:
        yield walker.speed(width, 3)
    for metrics in _kept_run(config, budget):
        yield {key: metrics[key] for key in (*_SHOWN, "eval_return", "live_share")}


def teaching(task: str, budget: Budget) -> Rows:
    """Yield the time of a cycle on `task` under `fast` with no curriculum, CP-DRL and CURROT."""
    sizes: Row = {"preset": "smoke" if budget.toy else "fast", "epochs": 1 + _TIMED_EPOCHS}
    # Behind a closed gate the particles stay still, and the costliest work is skipped.
    taught = [Config(task, teacher=name, wait_for_gate=False, **sizes) for name in _TEACHERS]
    configs, untaught = [Config(task, teacher="default", **sizes), *taught], None
    yield from budget.turn(*configs)
    for config in configs:
        budget.check()
        timed, cycles = temporary_epochs(config)[1:], _cycles_per_epoch(config)
        cycle = summary("cycle_seconds", [epoch["epoch_seconds"] / cycles for epoch in timed])
        untaught = untaught or cycle["cycle_seconds"]
        row = {key: config[key] for key in ("teacher", "backend")} | {"width": config["num_envs"]}
        yield row | cycle | {"over_default": cycle["cycle_seconds"] / untaught}


def run_twice(task: str, budget: Budget) -> Rows:
    """Yield, for each backend, whether two short runs of `task` end with the same weights.

    They are compared with `deterministic`, where they must agree, and without it.
    """
    sizes: Row = {"num_envs": 256, "episodes_per_epoch": 256, "buffer_size": 50_000}
    configs = [
        Config(task, preset="smoke", backend=name, deterministic=on, **{} if budget.toy else sizes)
        for name in (["native"] if budget.toy else installed_backends())
        for on in (True, False)
    ]
    yield from budget.turn(*configs)
    for config in configs:
        budget.check()
        first, second = (_short_run(config) for _ in range(2))
        same = first["weights"] == second["weights"]
        row = {key: config[key] for key in ("task", "backend", "deterministic")}
        verdict = {"passed": same} if config["deterministic"] else {}
        yield row | {"same": same, "epoch_seconds": first["epoch_seconds"]} | verdict


def _cycles_per_epoch(config: Config) -> int:
    if "cycles_per_epoch" in config:
        return config["cycles_per_epoch"]
    return math.ceil(config["episodes_per_epoch"] / config["num_envs"])


def _kept_config(task: str, epochs: int, budget: Budget) -> Config:
    sizes: Row = {"preset": "smoke"} if budget.toy else {"epochs": epochs}
    return as_begun(Config(task, out=budget.runs / task, **sizes))


def _kept_run(config: Config, budget: Budget) -> Generator[Row, None, None]:
    """Yield the epochs that earlier commands trained, and then new ones while there is time."""
    folder = RunFolder(config.folder)
    yield from (earlier := folder.read_metrics() if folder.has_run else [])
    with contextlib.closing(train_epochs(config)) as trained:
        for metrics in trained:
            if metrics["epoch"] > len(earlier):
                yield metrics
            if metrics["epoch"] < config["epochs"]:
                budget.check()


def _short_run(config: Config) -> Row:
    with tempfile.TemporaryDirectory() as folder:
        *_, last = train_epochs(config.moved_to(Path(folder)))
        weights = [array.tobytes() for array in SavedPolicy.of(Path(folder)).arrays.values()]
    return {"weights": weights, "epoch_seconds": last["epoch_seconds"]}


def sweep_gain(task: str, budget: Budget) -> Rows:
    """Yield the speed of a `paper` epoch on `task`, alone and in one program with other seeds."""
    one, many = (_compiled_wave(task, n, budget.toy) for n in (1, 2 if budget.toy else _SWEPT_RUNS))
    yield from budget.turn()
    yield (alone := _first_epoch(one))
    budget.check()
    swept = _first_epoch(many)
    yield swept | {"gain": swept["steps_per_second"] / alone["steps_per_second"]}


def table1_share(task: str, budget: Budget) -> Rows:
    """Yield the hours that the runs of `task` in the study `table1` are projected to take.

    The projection assumes that every epoch of every method takes as long as ACDC's first.
    """
    configs = [config for config in Study.read("table1", {}).configs() if config["task"] == task]
    program = _compiled_wave(task, len({config["seed"] for config in configs}), budget.toy)
    yield from budget.turn()
    measured = _first_epoch(program)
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
    programs = {"control step": profile.Profiler(jax.jit(jax.vmap(robot.step)), states, actions)}
    timer = learner.UpdateTimer(config)
    # An outer jit does not donate, so the state survives both calls.
    learn = jax.jit(lambda *arguments: learner.learn(*arguments))
    programs["learning"] = profile.Profiler(learn, timer.runs, timer.state, 1)
    yield from budget.turn()
    for name, profiler in programs.items():
        yield from ({"program": name} | row for row in profiler.by_scope())


def study_of_seeds(runs: int, **settings: object) -> Study:
    """Return a study of `runs` seeds in one wave, in a folder that goes when the worker does."""
    out, shared = Path(tempfile.mkdtemp()), settings | {"seed": list(range(runs))}
    return Study(out / "seeds", shared, [{}], ReportSettings(), out, limits=WaveLimits(runs))


def _compiled_wave(task: str, runs: int, toy: bool) -> Program:
    """The program that `acdc sweep` would plan for `runs` seeds."""
    study = study_of_seeds(runs, task=task, epochs=2, preset="smoke" if toy else "paper")
    (plan,) = study.plans(study.shards)
    plan.require_fit()
    wave = plan.programs[0].waves[0]
    compile_ahead(wave.runs[0].config, wave.size)
    return plan.programs[0]


def _first_epoch(program: Program) -> Row:
    wave = program.waves[0]
    with WandbLogger() as wandb, contextlib.closing(wave.train(wandb)) as epochs:
        next(epochs, None)
    first = [run.history[0] for run in wave.runs]
    distinct = len({epoch["critic_loss"] for epoch in first}) == len(first)
    return {
        "backend": wave.runs[0].config["backend"],
        "runs": len(first),
        "epoch_seconds": first[0]["epoch_seconds"],
        "steps_per_second": sum(epoch["steps_per_second"] for epoch in first),
        "estimated_gb": program.peak_bytes / 1e9,
        "peak_gb": memory.peak_bytes() / 1e9,
        "passed": distinct and not any(run.failure for run in wave.runs),
    }
