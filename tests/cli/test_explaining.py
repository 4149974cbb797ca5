"""`acdc train` says which settings a call gets, and why."""

import contextlib
import importlib.metadata
import json
import re
from pathlib import Path

import pytest

from acdc_envs import UsageError
from acdc_envs.machine.devices import CARDS
from acdc_experiments.cli.settings_help import help_for
from acdc_experiments.cli.settings_input import flag_of
from acdc_experiments.sweeps.study import Study
from acdc_jax import Config
from acdc_jax.config.naming import recipe
from acdc_jax.runs.folder import RunFolder
from made_up_runs import write_run

ROOT = Path(__file__).parents[2]


@pytest.fixture
def dry_run(acdc, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*words):
        code, printed, error = acdc("train", "--dry-run", *words, "--json")
        assert code == 0, error
        return {key: (one["value"], one["source"]) for key, one in json.loads(printed).items()}

    return run


def test_a_dry_run_gives_each_value_with_its_source_and_writes_nothing(dry_run, tmp_path):
    Path("mine.toml").write_text("seed = 4\nmirror = false")
    found = dry_run("fetch_push", "--agent", "sac", "--config", "mine.toml", "--seed", 5)
    assert found["seed"] == (5, "the command line")
    assert found["mirror"] == (False, "the file mine.toml")
    assert found["hidden_size"] == (96, "fast.toml [goals.off_policy]")
    assert found["alpha_initial"] == (0.05, "fast.toml [Sac]")
    assert found["hidden_layers"] == (3, "default")
    assert found["backend"] == ("native", "auto, for this machine")
    config = Config("fetch_push", agent="sac", seed=5, mirror=False)
    values = {key: value for key, (value, _) in found.items()}
    assert values.items() <= {**config, "out": str(config.folder)}.items()
    assert config.keys() - values.keys() == {"offline_epochs", "keep_dataset", "critic_parameters"}
    assert [path.name for path in tmp_path.iterdir()] == ["mine.toml"]


def test_a_dry_run_of_a_begun_run_gives_the_values_that_it_would_resume_with(dry_run, tmp_path):
    write_run(tmp_path / "run", [0.5], stored={"hidden_size": 48}, preset="fast")
    found = dry_run("fetch_push", "--out", "run")
    assert found["hidden_size"] == (48, "the run that this resumes")


def test_help_shows_the_settings_that_apply_with_the_values_of_this_call(acdc, capsys):
    def help_of(*words):
        with pytest.raises(SystemExit, match="0"):
            acdc("train", *words)
        return capsys.readouterr().out

    text = help_of("fetch_push", "--help", "--replay", "her", "--critic", "mrn", "--seed", 7)
    for shown in ("Agent: ddpg", "Critic: mrn", "--hidden-size 96 ", "--seed 7 ", "--mrn-width"):
        assert shown in text
    assert not re.search("--window|--ppo-lr|--particles|--pen-reward", text)
    assert len(text.splitlines()) < 90
    assert all(flag in help_of("--help") for flag in ("--ppo-lr", "--hidden-size 256 "))


@pytest.mark.parametrize(
    ("name", "value", "settings", "is_shown", "is_taken"),
    [
        ("cloning_weight", 2, {"dataset": "a-v0"}, False, False),
        ("cloning_weight", 2, {"dataset": "a-v0", "offline_epochs": "1"}, True, True),
        ("cloning_weight", 2, {"agent": "gciql"}, True, True),
        ("keep_dataset", True, {}, False, False),
        ("critic_parameters", True, {"object_mass": "1:2"}, True, True),
        ("contact_slots", 9, {"backend": "mjx"}, True, True),
        ("contact_slots", 9, {"backend": "native"}, False, True),  # Another machine may use it.
    ],
)
def test_a_setting_is_shown_and_taken_where_it_can_act(name, value, settings, is_shown, is_taken):
    assert (f"  {flag_of(name)} " in help_for(Config("fetch_push", **settings))) == is_shown
    with contextlib.nullcontext() if is_taken else pytest.raises(UsageError, match="no effect"):
        assert Config("fetch_push", **settings, **{name: value})[name]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", ["run", "point_mass", "walker"])
def test_a_stored_config_gives_its_settings_again(version, name, dry_run):
    run = RunFolder(ROOT / "tests" / "fixtures" / f"format_{version}" / name)
    stored, found = run.read_config(), dry_run("--config", run.path / "config.json")
    shared = stored.keys() & found
    assert len(shared) > 30 and all(found[key][0] == stored[key] for key in shared)


def test_a_run_from_a_gpu_is_repeated_at_its_sizes_and_not_sent_to_wandb(dry_run, tmp_path):
    write_run(tmp_path / "run", [0.5], preset="fast", device=CARDS["h100"], wandb="online")
    found = dry_run("--config", "run/config.json", "--seed", 3)
    values = [found[key][0] for key in ("num_envs", "backend", "epochs", "seed", "wandb")]
    assert values == [2048, "mjx", 1, 3, "off"]


@pytest.mark.parametrize(
    ("agent", "replay"), [("sac", "ac"), ("crl", "discounted"), ("ppo", "none")]
)
def test_a_repeat_with_another_agent_drops_what_that_one_cannot_use(
    agent, replay, dry_run, tmp_path
):
    write_run(tmp_path / "run", [0.5], replay="ac", action_noise=0.3, window=3, hidden_size=8)
    found = dry_run("--config", "run", "--agent", agent)
    assert (found["replay"][0], found["hidden_size"][0]) == (replay, 8)


def test_a_json_file_that_no_run_wrote_is_refused_by_name(acdc, tmp_path):
    (file := tmp_path / "mine.json").write_text('{"task": "fetch_push"}')
    code, _, error = acdc("train", "--config", file)
    assert code == 2 and "mine.json" in error and "TOML" in error


@pytest.mark.parametrize(("sizes", "width"), [("cpu", 20), ("gpu", 2048)])
def test_a_study_that_pins_its_sizes_is_one_experiment_on_any_machine(sizes, width, tmp_path):
    (file := tmp_path / "study.toml").write_text(f'task = "fetch_push"\nsizes = "{sizes}"')
    (here,) = Study.read(str(file), {}).configs()
    there = Config("fetch_push", sizes=sizes, device=CARDS["h100"])
    assert here["num_envs"] == width and here.group == there.group
    assert {key for key in here if here[key] != there[key]} <= {"backend", "out"}
    assert (".gpu]" in here.sources["num_envs"]) == (sizes == "gpu")


def test_runs_of_the_same_sizes_are_pooled_however_they_came_by_them():
    assert recipe(Config("fetch_push", sizes="cpu")) == recipe(Config("fetch_push"))
    assert recipe(Config("fetch_push", sizes="gpu")) != recipe(Config("fetch_push"))


def test_version(acdc):
    assert acdc("--version")[:2] == (0, f"acdc-jax {importlib.metadata.version('acdc-jax')}\n")
