"""Make a finished run's policy the one that ships as `trained:TASK`.

Run it as `python -m acdc_experiments.ship RUN`. It scores the policy in stock first.
"""

import argparse
import shlex
from pathlib import Path
from typing import Any

import numpy as np

from acdc_experiments.cli.settings_input import flag_of
from acdc_jax.config.config import Config
from acdc_jax.config.parts import NAMES, build_task
from acdc_jax.policy.saved import SavedPolicy
from acdc_jax.policy.scoring import evaluate_in_stock
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.trained import POLICY_FILE, TRAINED


def command_of(config: dict[str, Any]) -> str:
    """Return the command that trained the run of this config.json."""
    usual = Config(config["task"])
    own = {k: v for k, v in config["given"].items() if k not in NAMES or v != usual[k]}
    if config["epochs"] != Config(**config["given"])["epochs"]:
        own["epochs"] = config["epochs"]
    flags = [word for key, value in own.items() for word in (flag_of(key), str(value))]
    return shlex.join(["acdc", "train", config["task"], *flags])


def ship(run: Path, episodes: int = 1000, into: Path = TRAINED) -> dict[str, Any]:
    """Write the policy of `run` under `into`, and return the record that is stored with it."""
    saved = SavedPolicy.of(run)
    task, last = build_task(saved.config, "native"), saved.folder.read_metrics()[-1]
    outcomes = evaluate_in_stock(task, saved.for_scoring(import_code=False), episodes)
    record = {
        "command": command_of(saved.config),
        "env_steps": last["env_steps"],
        "stock_episodes": episodes,
        "stock_success_rate": float(outcomes.success.mean()),
    }
    folder = RunFolder(into / saved.config["task"])
    folder.path.mkdir(parents=True, exist_ok=True)
    folder.write_config(saved.config | {"trained": record})
    arrays: dict[str, Any] = saved.arrays
    np.savez(folder.path / POLICY_FILE, **arrays)
    return record


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, metavar="RUN", help="a finished run's folder")
    print(ship(parser.parse_args().run))
