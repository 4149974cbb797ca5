"""Settings survive each way of writing them down."""

import json

import numpy as np
import pytest

import probes
from acdc_envs import UsageError, setting
from acdc_envs.machine import cuda
from acdc_envs.machine.devices import Device
from acdc_experiments.commands import train as train_command
from acdc_jax import Config, Hindsight
from acdc_jax.config.declared import RunSettings, built_in_settings
from acdc_jax.config.parts import Parts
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
    names = Parts.named_in(given).usable.keys() & known.keys() - RunSettings.__annotations__.keys()
    names = {name for name in names if known[name].type is not str}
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
    stored = json.loads(json.dumps({**config, "given": config.asked}))
    assert parsed == [config, config] and config.keeping(stored) == config
    assert {one.folder for one in parsed} == {config.folder}


class OwnWarmUp(Hindsight):
    warmup_episodes: int = setting(1000, "a name that the presets know from ACDC")

    @classmethod
    def defaults(cls, task):
        return {"relabel_tries": 2}


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setattr(probes, "OwnWarmUp", OwnWarmUp, raising=False)
    return "probes:OwnWarmUp"


def test_a_preset_leaves_a_plugin_s_own_defaults_and_tunes_those_it_inherits(plugin):
    config = Config("fetch_push", replay=plugin)
    assert (config["warmup_episodes"], config["relabel_tries"]) == (1000, 2)
    assert Config("hand_egg_full", replay=plugin)["relabel_rate"] == 0.6


def test_a_plugin_s_preset_values_come_after_the_task_s():
    config = Config("fetch_push", agent="own_agents:Tuned", sizes="gpu")
    assert (config["actor_lr"], config["batch_size"]) == (0.25, 64)


def test_a_misspelt_key_in_a_preset_is_an_error():
    with pytest.raises(UsageError, match=r"hiden_size.*hidden_size"):
        Config("fetch_push", agent="own_agents:Misspelt", preset="smoke")


def test_a_card_that_jax_cannot_use_is_announced_or_refused(monkeypatch, capsys):
    monkeypatch.setattr(cuda, "unused_card", lambda: "The driver is too old.")
    cpu = Device("cpu", "cpu", 10**10)
    Config("fetch_push", device=cpu).require_device()
    assert "USES THE CPU. The driver is too old." in capsys.readouterr().err
    with pytest.raises(UsageError, match="too old"):
        Config("fetch_push", require_gpu=True, device=cpu).require_device()


@pytest.mark.parametrize(
    ("task", "setting", "value"),
    [
        ("probes:Point", "relabel_tries", 2e9),
        ("probes:Point", "return_steps", 2e9),
        ("probes:Point", "episodes_per_epoch", 2e9),
        ("probes:Point", "eval_episodes", 2e9),
        ("probes:Point", "updates_per_episode", 1e12),
        ("probes:Countdown", "return_steps", 2e9),
        ("probes:Countdown", "eval_episodes", 2e9),
        ("probes:Countdown", "cycles_per_epoch", 2e9),
        ("probes:Countdown", "updates_per_step", 1e12),
    ],
)
def test_an_absurd_size_is_refused_by_name(task, setting, value, acdc, tmp_path):
    flag = "--" + setting.replace("_", "-")
    code, _, error = acdc("train", task, "--preset", "smoke", flag, value, "--out", tmp_path)
    assert code == 2 and setting in error and not list(tmp_path.iterdir())
