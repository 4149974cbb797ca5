"""A sweep on several GPUs: one worker process for each, with a shard of its own."""

import contextlib
import dataclasses
import functools
import subprocess
from concurrent import futures

from acdc_envs.errors import SimulationError, UsageError
from acdc_experiments.processes import Worker
from acdc_experiments.rows import Row
from acdc_experiments.sweeps.plan import Plan
from acdc_experiments.sweeps.study import Study
from acdc_experiments.sweeps.sweep import require_startable, sweep
from acdc_jax.host.console import say
from acdc_jax.host.signals import Interrupted, deferred_signals

_POLL_SECONDS = 0.1


def sweep_on_gpus(study: Study) -> Row:
    """Train `study` as `sweep` does, on all of its `gpus`, and return the outcome over them all.

    A worker that stops with an error leaves the others to finish, and the error is raised then.
    """
    plans = study.plans(study.shards)
    whole = Plan.side_by_side(plans)
    for run in whole.runs:  # This may free the room that the rest needs.
        with run.failing_if_damaged():
            run.drop_unwanted_states()
    require_startable(whole, study)
    shares = {
        gpu: dataclasses.replace(study, shard=shard, gpus=())
        for gpu, shard, plan in zip(study.gpus, study.shards, plans, strict=True)
        if plan.runs
    }
    say(f"{whole.describe()}\nOne process for each GPU: {', '.join(shares)}.")
    outcomes = _train(shares, study)
    counts = ("runs", "finished", "failed", "compilations", "waves")
    return (
        whole.summary()
        | {key: sum(outcome[key] for outcome in outcomes) for key in counts}
        | {"failures": {run: why for one in outcomes for run, why in one["failures"].items()}}
        | {"peak_bytes": max((outcome["peak_bytes"] for outcome in outcomes), default=0)}
    )


def _train(shares: dict[str, Study], study: Study) -> list[Row]:
    outcomes: list[Row] = []
    with contextlib.ExitStack() as cleanup:
        threads = cleanup.enter_context(futures.ThreadPoolExecutor(2 * len(study.gpus)))
        signals, workers = cleanup.enter_context(deferred_signals()), {}
        for gpu, share in shares.items():
            work = functools.partial(sweep, share)
            worker = Worker(work, subprocess.PIPE, CUDA_VISIBLE_DEVICES=gpu)
            workers[gpu] = cleanup.enter_context(worker)
        running: set = {threads.submit(_relay, gpu, worker) for gpu, worker in workers.items()}
        running |= {threads.submit(worker.listen, outcomes.append) for worker in workers.values()}
        while running and not signals:
            running = futures.wait(running, _POLL_SECONDS).not_done
        for worker in workers.values():
            worker.interrupt()
        futures.wait(running)
    errors = {gpu: worker.error for gpu, worker in workers.items() if worker.error}
    causes = "\n".join(f"GPU {gpu}: {error}" for gpu, error in errors.items())
    if signals:
        if errors:
            say(causes)
        raise Interrupted(signals[0], study.out)
    if errors:
        is_usage = all(isinstance(error, UsageError) for error in errors.values())
        raise (UsageError if is_usage else SimulationError)(causes)
    return outcomes


def _relay(gpu: str, worker: Worker) -> None:
    assert worker.process.stdout
    with worker.process.stdout as lines:
        for line in lines:
            say(f"[GPU {gpu}] {line.rstrip()}")
