"""A sweep on several GPUs: one worker process for each, with a shard of its own.

A terminal or a scheduler signals every process of a job, and a worker that also got the parent's
signal would take it for a second one. So workers block signals and listen to their standard input:
a byte asks them to save and stop, and its end, when the parent has died, stops them at once.
"""

import _thread
import contextlib
import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from concurrent import futures
from pathlib import Path
from typing import Any

from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.machine.devices import Device
from acdc_experiments.sweeps.plan import Plan, Shard, WaveLimits
from acdc_experiments.sweeps.study import Study
from acdc_experiments.sweeps.sweep import describe_plan, outcome_of, require_startable, sweep
from acdc_jax.host.console import say
from acdc_jax.host.signals import STOP_SIGNALS, Interrupted, deferred_signals

_POLL_SECONDS = 0.1


def plan_on(gpus: Mapping[str, Device], study: Study, shard: Shard, limits: WaveLimits) -> Plan:
    """Return one plan for this `shard` of `study`, split over `gpus`, without writing anything."""
    return Plan.side_by_side(_plans(gpus, sized_for(gpus, study), shard, limits))


def sweep_on(
    gpus: Mapping[str, Device], study: Study, shard: Shard, limits: WaveLimits
) -> dict[str, Any]:
    """Train this shard on all of `gpus`, which are keyed by their names in CUDA_VISIBLE_DEVICES.

    The result is that of `outcome_of`, over all workers. A worker that stops with an error leaves
    the others to finish, and the error is raised then.
    """
    study = sized_for(gpus, study)
    plans = _plans(gpus, study, shard, limits)
    whole = Plan.side_by_side(plans)
    for run in whole.runs:  # This may free the room that the rest needs.
        with run.failing_if_damaged():
            run.drop_unwanted_states()
    require_startable(whole, study)
    parts = zip(gpus, shard.split(len(gpus)), plans, strict=True)
    jobs = {name: (study, part, limits) for name, part, plan in parts if plan.runs}
    say(f"{describe_plan(whole)}\nOne process for each GPU: {', '.join(jobs)}.")
    ends = _run_workers(jobs, study.out)
    if stopped := {name: end for name, end in ends.items() if "error" in end}:
        kind = UsageError if all(end["is_usage"] for end in stopped.values()) else SimulationError
        raise kind("\n".join(f"GPU {name}: {end['error']}" for name, end in stopped.items()))
    return _merged(outcome_of(whole), list(ends.values()))


def sized_for(gpus: Mapping[str, Device], study: Study) -> Study:
    """Return `study` sized for the smallest of `gpus`, so that all agree on the shards."""
    return dataclasses.replace(study, device=min(gpus.values(), key=lambda gpu: gpu.memory_bytes))


def _plans(
    gpus: Mapping[str, Device], study: Study, shard: Shard, limits: WaveLimits
) -> list[Plan]:
    configs, wave_sizes = study.configs(), study.planned_wave_sizes
    return [Plan.of(part.take(configs), limits, wave_sizes) for part in shard.split(len(gpus))]


def _merged(planned: dict[str, Any], outcomes: list[dict[str, Any]]) -> dict[str, Any]:
    counts = ("runs", "finished", "failed", "compilations", "waves")
    return (
        planned
        | {key: sum(outcome[key] for outcome in outcomes) for key in counts}
        | {"peak_bytes": max((outcome["peak_bytes"] for outcome in outcomes), default=0)}
        | {"failures": {run: why for one in outcomes for run, why in one["failures"].items()}}
    )


def _run_workers(jobs: Mapping[str, tuple], out: Path) -> dict[str, dict[str, Any]]:
    """Return how each worker ended: its outcome, or its error."""
    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="acdc-")))
        threads = cleanup.enter_context(futures.ThreadPoolExecutor(max(len(jobs), 1)))
        signals = cleanup.enter_context(deferred_signals())
        files = {name: folder / str(number) for number, name in enumerate(jobs)}
        workers = {}
        for name, job in jobs.items():
            files[name].write_bytes(pickle.dumps(job))
            workers[name] = _start(name, files[name])
            cleanup.callback(workers[name].stdin.close)
        running = {threads.submit(_relay, name, worker) for name, worker in workers.items()}
        while running and not signals.received:
            running = futures.wait(running, _POLL_SECONDS).not_done
        for worker in workers.values():
            with contextlib.suppress(BrokenPipeError):  # It has ended already.
                os.write(worker.stdin.fileno(), b"!")
        futures.wait(running)
        ends = {name: _end_of(worker, files[name]) for name, worker in workers.items()}
    if not signals.received:
        return ends
    for name, end in ends.items():
        if end.get("error"):
            say(f"[GPU {name}] {end['error']}")
    raise Interrupted(signals.received[0], out)


def _start(name: str, job_file: Path) -> Any:
    environment = {"CUDA_VISIBLE_DEVICES": name, "PYTHONPATH": os.pathsep.join(sys.path)}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # The worker inherits it.
    try:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "acdc_experiments.sweeps.workers", job_file],
            env=os.environ | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _relay(name: str, worker: Any) -> None:
    with worker.stdout:
        for line in worker.stdout:
            say(f"[GPU {name}] {line.rstrip()}")
    worker.wait()


def _end_of(worker: Any, job_file: Path) -> dict[str, Any]:
    try:
        return json.loads(job_file.with_suffix(".json").read_bytes())
    except (OSError, ValueError):
        return {"error": f"its process died with status {worker.returncode}", "is_usage": False}


def _work(job_file: Path) -> None:
    """Train one job, in a worker, and write how it ended beside the job's file."""

    def listen() -> None:
        while os.read(sys.stdin.fileno(), 1):
            _thread.interrupt_main(signal.SIGINT)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    end: dict[str, Any] = {}
    try:
        threading.Thread(target=listen, daemon=True).start()
        end = outcome_of(sweep(*pickle.loads(job_file.read_bytes())))
    except (UsageError, SimulationError, OSError) as error:
        end = {"error": str(error), "is_usage": isinstance(error, UsageError)}
    except KeyboardInterrupt:
        pass  # The parent asked for it, and reports it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    job_file.with_suffix(".json").write_text(json.dumps(end))


if __name__ == "__main__":
    _work(Path(sys.argv[1]))
