"""Which run a command means: by what the user gave, their code included."""

import json
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import probes
from acdc_envs import UsageError
from acdc_experiments.cli.settings_input import read_toml
from acdc_experiments.sweeps.study import Study
from acdc_jax import Config, load_policy, load_run, train
from acdc_jax.config.naming import group_name
from acdc_jax.config.stored import settings_to_repeat
from acdc_jax.runs import migrations
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.training import as_begun, open_run
from made_up_runs import conditions, write_run
from own_envs import Ledge, Unbatched
from run_files import contents

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = {"preset": "smoke", "replay": "her"}
WIND = 0.0


class Windy(probes.Point):
    def step(self, state, action):
        return super().step(state, action + WIND)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def edit(monkeypatch):
    return lambda wind=5.0: monkeypatch.setitem(globals(), "WIND", wind)


def pretend_to_train(config):
    with (run := open_run(config)).claimed():
        run.begin()
    run.folder.write_metrics([{"epoch": 1, "env_steps": 10, "success_rate": 0.5}])
    (run.folder.checkpoints / "1").mkdir(parents=True)
    return run.folder.path


def released(name, fixture, **changes):
    """A copy, under `name`, of a run of the last format that was named by its preset."""
    folder = shutil.copytree(FIXTURES / "format_2" / fixture, Path(name))
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))
    return folder, read_toml(FIXTURES / "format_2" / f"{fixture.replace('run', 'settings')}.toml")


def test_one_request_has_one_folder_however_it_is_spelt():
    plain = Config("fetch_push")
    assert plain.folder == Path("runs/fetch_push-ddpg-acdc-fast-seed0")
    hosts = {"epochs": 7, "keep": "policy", "wandb": "offline", "resume_changed_code": True}
    hosts |= {"tensorboard": True, "video_every": 3}
    assert Config("FetchPush-v4", agent="DDPG", backend="auto", **hosts).folder == plain.folder
    one = Config("fetch_push", actor_lr="3e-4", reward_type="dense")
    assert one.folder == Config("FetchPushDense-v4", actor_lr=0.0003).folder != plain.folder


def test_an_environment_that_is_registered_again_gets_another_run(monkeypatch):
    def folder(cls):
        spec = gymnasium.envs.registration.EnvSpec("Mine-v0", cls, max_episode_steps=5)
        monkeypatch.setitem(gymnasium.registry, spec.id, spec)
        return open_run(Config("gym:Mine-v0", **SMALL)).folder.path

    assert folder(Ledge) != folder(Unbatched)


def test_a_task_that_was_built_before_an_edit_is_built_again_for_its_first_run():
    config = Config(type("Fresh", (Windy,), {"__module__": __name__}), **SMALL)
    assert open_run(config).config.make_task() is not config.make_task()


def test_edited_code_trains_a_new_run_and_the_first_stays_to_be_extended(edit, capsys):
    calm = train(Config(Windy, **SMALL, epochs=1))
    edit()
    assert f"code of the task {Config(Windy)['task']} has changed" in _said(capsys, load_run, calm)
    windy = train(Config(Windy, **SMALL, epochs=1))
    assert f"is not that of {calm}" in capsys.readouterr().err
    farthest = [load_run(run).buffer.achieved_goal.max() for run in (calm, windy)]
    assert farthest[0] < 1.1 < 2 < farthest[1]  # So the first one's program was not used again.
    configs = [RunFolder(run).read_config() for run in (calm, windy)]
    assert len(conditions(Path("runs"))) == 2 and len({*map(group_name, configs)}) == 2
    edit(0.0)
    assert as_begun(Config(Windy, **SMALL, epochs=9)).folder == calm
    assert not _said(capsys, load_run, calm)


def _said(capsys, function, *arguments):
    capsys.readouterr()
    function(*arguments)
    return capsys.readouterr().err


def test_a_named_folder_refuses_edited_code_unless_asked_and_then_records_both(edit):
    folder = pretend_to_train(first := Config(Windy, **SMALL, out="mine"))
    began, before = first.code["task"], contents(folder)
    edit()
    with pytest.raises(UsageError, match=r"task \S*Windy has changed.*--resume-changed-code"):
        open_run(Config(Windy, **SMALL, out="mine"))
    assert contents(folder) == before
    open_run(then := Config(Windy, **SMALL, out="mine", resume_changed_code=True)).begin()
    recorded = RunFolder(folder).read_config()["code"]["task"]
    assert recorded == f"{then.code['task']} after epoch 1 of {began}"
    assert not open_run(Config(Windy, **SMALL, out="mine")).notes


def test_a_run_that_has_saved_nothing_simply_takes_the_edited_code(edit):
    shutil.rmtree(pretend_to_train(Config(Windy, **SMALL, out="mine")) / "checkpoints")
    edit()
    open_run(config := Config(Windy, **SMALL, out="mine")).begin()
    assert RunFolder(Path("mine")).read_config()["code"] == config.code


def test_a_default_folder_goes_on_with_edited_code_if_only_one_run_can_be_meant(edit):
    first = pretend_to_train(Config(Windy, **SMALL))
    edit(1.0)
    assert as_begun(Config(Windy, **SMALL, resume_changed_code=True)).folder == first
    pretend_to_train(Config(Windy, **SMALL))
    edit(2.0)
    with pytest.raises(UsageError, match="Choose one with --out"):
        as_begun(Config(Windy, **SMALL, resume_changed_code=True))


def test_the_first_code_does_not_get_a_run_that_has_taken_on_other_code(edit):
    first = pretend_to_train(Config(Windy, **SMALL))
    edit()
    open_run(Config(Windy, **SMALL, resume_changed_code=True)).begin()
    assert as_begun(Config(Windy, **SMALL)).folder == first
    edit(0.0)
    assert (again := pretend_to_train(Config(Windy, **SMALL))) != first
    assert as_begun(Config(Windy, **SMALL)).folder == again


def test_a_sweep_trains_anew_only_the_runs_whose_code_has_changed(edit, acdc):
    tasks = f'task = ["{__name__}:Windy", "probes:Point"]'
    Path("study.toml").write_text(f'{tasks}\npreset = "smoke"\nreplay = "her"\nseed = [0, 1]')
    first = [pretend_to_train(config) for config in Study.read("study.toml", {}).configs()]
    edit()
    then = [config.folder for config in Study.read("study.toml", {}).configs()]
    assert then[2:] == first[2:] and not {*then[:2]} & {*first}
    assert "and 1 more: This is a new run" in acdc("sweep", "study.toml", "--dry-run")[1]
    going_on = Study.read("study.toml", {"resume_changed_code": True}).configs()
    assert [config.folder for config in going_on] == first


def test_a_study_that_gives_a_setting_its_default_asks_for_no_other_run():
    usual = Config("probes:Point")["actor_lr"]
    Path("study.toml").write_text(f'task = "probes:Point"\nruns = [{{}}, {{actor_lr = {usual}}}]')
    assert len(Study.read("study.toml", {}).configs()) == 1


def test_factories_are_told_apart_by_their_arrays_and_by_the_class_behind_an_id(monkeypatch):
    def folder(wind):
        return Config(lambda: (wind, Ledge())[1], max_episode_steps=5).folder

    assert folder(np.zeros(2)) == folder(np.zeros(2)) != folder(np.ones(2))
    before = Config("gym:Ledge-v0").folder, Config(lambda: gymnasium.make("Ledge-v0")).code
    monkeypatch.setattr(Ledge, "extra", 1, raising=False)
    assert Config("gym:Ledge-v0").folder != before[0]
    assert Config(lambda: gymnasium.make("Ledge-v0")).code != before[1]


def test_a_released_run_is_found_by_its_command_and_keeps_its_settings(capsys):
    name = "runs/fetch_reach-td3-acdc-smoke-0123abcd-seed0"
    folder, settings = released(name, "run", actor_lr=0.25)
    shutil.copytree(folder, f"{folder}.bak")
    run = open_run(Config(**settings | {"epochs": 5}))
    assert (run.folder.path, run.config["actor_lr"], run.config["epochs"]) == (folder, 0.25, 5)
    assert "actor_lr 0.25 (today 0.001)" in capsys.readouterr().err


def test_a_command_that_comes_to_the_same_values_starts_no_twin():
    folder, _ = released("runs/fetch_reach-td3-acdc-smoke-0123abcd-seed0", "run", actor_lr=0.25)
    repeat = settings_to_repeat(RunFolder(folder).read_config(), {"epochs": 5})
    assert as_begun(Config(**repeat)).folder == folder


def test_another_command_passes_a_released_run_that_has_its_name():
    plain = Config("fetch_reach", agent="td3", preset="smoke")
    folder, _ = released(plain.folder, "run")
    assert (beside := pretend_to_train(plain)) != folder and as_begun(plain).folder == beside


def test_a_released_run_of_a_user_s_class_resumes_and_says_that_it_cannot_be_compared():
    name = "runs/gym_own_envs_InMillimetres-ddpg-her-smoke-0123abcd-seed0"
    folder, settings = released(name, "gym")
    run = open_run(Config(**settings))
    assert run.folder.path == folder and "cannot be compared" in run.notes[0]


def test_a_setting_that_a_user_s_class_had_under_a_name_of_ours_is_kept_apart():
    folder, _ = released("run", "run", critic="harsh", keep=0.5, action_delay=2)
    config = load_run(folder).config
    assert (config["own_critic"], config["own_keep"]) == ("harsh", 0.5)
    assert (config["own_action_delay"], config.get("action_delay", 0)) == (2, 0)
    expected = json.loads((FIXTURES / "format_2/expected.json").read_text())
    np.testing.assert_allclose(load_policy(folder)(expected["obs"]), expected["action"], atol=1e-6)


def test_a_removed_setting_is_dropped_if_it_was_off_and_else_only_stops_training(monkeypatch, acdc):
    monkeypatch.setitem(migrations.REMOVED, "turbo", 0)
    for seed, turbo in enumerate([{}, {"turbo": 0}, {"turbo": 2}]):
        write_run(Path(f"runs/{seed}"), [0.5], turbo, seed=seed)
    found = {one.label: len(one.records) for one in conditions(Path("runs"))}
    assert found == {"DDPG+ACDC": 2, "DDPG+ACDC, turbo=2": 1}
    off, settings = released("off", "run", turbo=0)
    on, _ = released("on", "run", turbo=2)
    assert open_run(Config(**settings, out=off)).saved_epochs == 1
    with pytest.raises(UsageError, match="turbo = 2"):
        open_run(Config(**settings, out=on))
    assert "turbo = 2" in acdc("train", "--config", on, "--dry-run")[2]
    assert len(load_run(on).buffer.action) and load_policy(on)
