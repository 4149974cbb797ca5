"""Settings survive each way of writing them down."""

import json

import numpy as np
import pytest

from acdc_envs import UsageError
from acdc_experiments.commands import train as train_command
from acdc_jax import Config
from acdc_jax.config import RunSettings, built_in_settings, usable_settings
from acdc_jax.replay import STRATEGIES
from acdc_jax.teachers import TEACHERS


def random_value(setting, value, rng):
    if setting.choices:
        return str(rng.choice(setting.choices))
    if setting.type is bool:
        return not value
    return value + 1 if setting.type is int else value * rng.uniform(0.9, 1)


def random_settings(rng):
    """A method, and a valid change to about ten of its settings."""
    methods = [
        {"task": "probes:BoxedPoint", "agent": "sac", "replay": str(rng.choice(list(STRATEGIES)))},
        {"task": "point_mass"},
        {"task": "walker_trivial"},
    ]
    given = methods[rng.integers(3)] | {"teacher": str(rng.choice(list(TEACHERS)))}
    start, known = Config(**given), built_in_settings()
    names = usable_settings(given) & known.keys() - RunSettings.__annotations__.keys()
    for name in rng.choice(sorted(names), 12, replace=False).tolist():
        changed = given | {name: random_value(known[name], start[name], rng)}
        try:
            Config(**changed)
        except UsageError:
            continue
        given = changed
    return given


@pytest.mark.parametrize("seed", range(12))
def test_flags_a_file_and_config_json_give_back_the_same_settings(
    seed, acdc, tmp_path, monkeypatch
):
    given = random_settings(np.random.default_rng(seed))
    config, parsed = Config(**given), []
    assert len(given) > 8 and given.items() <= dict(config).items()

    def stop(config):
        parsed.append(config)
        raise UsageError("parsed")

    monkeypatch.setattr(train_command, "train", stop)
    file = tmp_path / "settings.toml"
    file.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in given.items()))
    acdc("train", "--config", file)
    flags = [f"--{name.replace('_', '-')}={given[name]}" for name in given if name != "task"]
    acdc("train", given["task"], *flags)
    stored = json.loads(json.dumps({**config, "given": config.given}))
    assert parsed == [config, config] and config.continuing(stored) == config
    assert {one.folder for one in parsed} == {config.folder}
