"""Run folders with curves whose statistics are known, and reading a report of them."""

import csv

from acdc_experiments.report.labels import label_all
from acdc_experiments.report.results import read_results
from acdc_experiments.sweeps.manifest import Manifest
from acdc_jax import Config
from acdc_jax.runs.folder import RunFolder


def write_run(folder, curve, stored=(), task="fetch_push", epoch_steps=10, **settings):
    config = Config(task, **{"preset": "paper", "epochs": len(curve)} | settings)
    folder.mkdir(parents=True)
    values = {key: value for key, value in config.items() if key != "out"}
    run = RunFolder(folder)
    run.write_config(values | {"given": config.asked, "model_hash": "a"} | dict(stored))
    lines = enumerate(curve, 1)
    run.write_metrics(
        [{"epoch": n, "env_steps": epoch_steps * n, "success_rate": s} for n, s in lines]
    )
    return run


def write_manifest(out, name, runs, last_epochs, labels=()):
    epochs = {run["out"]: run["epochs"] for run in runs}
    Manifest(last_epochs, epochs, {}, dict(labels), {}).add_to(out / f"{name}.sweep.json")


def conditions(folder, last_epochs=None):
    found = read_results(folder, last_epochs).conditions
    label_all(found, {})
    return found


def rows(file):
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))
