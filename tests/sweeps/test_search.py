"""A study's [search], with made-up scores whose best values are known, and once with training."""

import itertools
import json
import math

import pytest

import probes
from acdc_envs import UsageError
from acdc_experiments.sweeps.search import rounds
from acdc_experiments.sweeps.study import Study
from acdc_jax import presets
from acdc_jax.config import layers
from acdc_jax.runs.folder import RunFolder
from made_up_runs import rows
from run_files import contents

SEARCH = """
task = "fetch_reach"
preset = "smoke"
replay = "her"
epochs = 1

[search]
trials = 48
at_once = 6
actor_lr = { low = 1e-6, high = 1, log = true }
action_noise = { low = 0, high = 1 }
"""


def study_of(folder, text=SEARCH, **flags):
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(text)
    return Study.read(str(folder / "study.toml"), {"out": str(folder / "out"), **flags})


def pretend_to_train(study):
    """The score peaks at a step size of 1e-3, whatever the noise. The largest ones diverge."""
    for config in study.configs():
        if (run := RunFolder(config.folder)).has_run:
            continue
        run.path.mkdir(parents=True)
        score = 1 - abs(math.log10(config["actor_lr"]) + 3) / 3
        run.write_config({**config, "given": config.asked, "code": config.code})
        run.write_metrics([{"epoch": 1, "env_steps": 10, "success_rate": score}])
        run.write_failure("diverged" if config["actor_lr"] > 0.05 else None)


def drawn(study):
    return [
        t["values"] for t in json.loads((study.out / "study.search.json").read_text())["trials"]
    ]


def test_a_search_closes_in_resumes_and_is_reported(tmp_path, acdc):
    whole, broken = study_of(tmp_path / "whole"), study_of(tmp_path / "broken")
    for part in rounds(whole):
        pretend_to_train(part)
    misses = [abs(math.log10(values["actor_lr"]) + 3) for values in drawn(whole)]
    # Random draws would miss by 1.5 on average, with a standard error of 0.2.
    assert len(misses) == 48 and sum(misses[-18:]) / 18 < 0.9

    first = rounds(broken)
    pretend_to_train(next(first))
    next(first)  # Drawn, and stopped before it trains.
    for part in rounds(broken):
        pretend_to_train(part)
    assert drawn(broken) == drawn(whole)

    assert acdc("report", whole.out)[0] == 0
    ranked = rows(whole.out / "report/search.csv")
    assert int(ranked[0]["trial"]) == misses.index(min(misses)) + 1
    scores = [float(row["score"]) for row in ranked if row["rank"]]
    assert all(a >= b for a, b in itertools.pairwise(scores))
    assert len(scores) == sum(values["actor_lr"] <= 0.05 for values in drawn(whole))
    mattered = rows(whole.out / "report/importance.csv")[0]
    assert mattered["setting"] == "actor_lr" and float(mattered["importance"]) > 0.8


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("critic_lr = [1, 2]", "must be a range"),
        ("critic_lr = { low = 2, high = 1 }", "low below"),
        ("critic_lr = { low = 0, high = 1, log = true }", "above 0"),
        ("discount = { low = 0.9, high = 1 }", "discount must be below 1"),
        ("critic_rl = { low = 1, high = 2 }", "Did you mean 'critic_lr'"),
        ("hidden_size = { low = 8, high = 9.5 }", "whole number"),
        ("seed = { low = 1, high = 9 }", "share their seed"),
        ("epochs = { low = 1, high = 9 }", "also given a value"),
    ],
)
def test_a_wrong_range_is_refused(line, cause, tmp_path, acdc):
    (tmp_path / "study.toml").write_text(SEARCH + line)
    code, _, error = acdc("sweep", tmp_path / "study.toml", "--out", tmp_path / "out")
    assert code == 2 and cause in error and not (tmp_path / "out").exists()


def test_a_round_is_one_wave_and_other_ranges_need_another_folder(tmp_path, acdc):
    study = study_of(tmp_path)
    plan = json.loads(acdc("sweep", study.file, "--out", study.out, "--dry-run", "--json")[1])
    assert (plan["runs"], plan["waves"]) == (6, 1) and not study.out.exists()
    next(rounds(study))
    study_of(tmp_path, SEARCH.replace("1e-6", "1e-5"))
    assert "other ranges" in acdc("sweep", study.file, "--out", study.out)[2]


SHORT = SEARCH.replace("48", "4").replace("at_once = 6", "at_once = 2")


def searched(folder, text=SHORT, **flags):
    for part in rounds(study := study_of(folder, text, **flags)):
        pretend_to_train(part)
    return study


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        (SHORT, {"agent": "td3"}, "agent is 'ddpg' there, not 'td3'"),
        (SHORT, {"task": "fetch_push"}, "task is 'fetch_reach' there"),
        (SHORT, {"discount": 0.5}, "discount is 0.98 there, not 0.5"),
        (SHORT, {"backend": "mjx"}, "backend is 'native' there"),
        (SHORT, {"epochs": 2}, "epochs is 1 there, not 2"),
        (SHORT, {"seed": 1}, "seed is 0 there, not 1"),
        ("seed = [0, 1]" + SHORT, {}, "runs in a trial is 1 there, not 2"),
        (SHORT + "sampler_seed = 1", {}, "sampler_seed is 0 there, not 1"),
        (SHORT.replace("at_once = 2", "at_once = 3"), {}, "at_once is 2 there, not 3"),
        (SHORT + "[report]\nlast_epochs = 1", {}, "last_epochs is 0 there, not 1"),
    ],
)
def test_another_search_in_the_same_folder_is_refused_by_what_differs(text, flags, cause, tmp_path):
    before = contents(out := searched(tmp_path).out)
    with pytest.raises(UsageError, match=cause):
        searched(tmp_path, text, **flags)
    assert contents(out) == before


def test_the_same_search_goes_on_however_it_is_put_and_from_an_older_record(tmp_path):
    first = drawn(study := searched(tmp_path, 'agent = ["ddpg", "td3"]' + SHORT))
    record = json.loads((file := study.out / "study.search.json").read_text())
    file.write_text(json.dumps({key: record[key] for key in record.keys() - {"drawing"}}))
    longer = 'agent = ["td3", "ddpg"]' + SHORT.replace("trials = 4", "trials = 6")
    searched(tmp_path, longer, keep="policy", wandb="offline", discount=0.98, backend="native")
    assert drawn(study)[:4] == first and len(drawn(study)) == 6


def test_a_search_of_edited_code_is_refused_by_the_class(tmp_path, monkeypatch):
    searched(tmp_path, task="probes:Point")
    monkeypatch.setattr(probes.Point, "edited", True, raising=False)
    with pytest.raises(UsageError, match="code of the task probes:Point has changed"):
        searched(tmp_path, task="probes:Point")


def test_a_search_that_never_began_gives_way_and_its_process_stops(tmp_path):
    next(stalled := rounds(study_of(tmp_path, SHORT)))
    study = searched(tmp_path, agent="td3")
    with pytest.raises(UsageError, match="another process"):
        next(stalled)
    assert "ddpg" not in (study.out / "study.search.json").read_text()


def test_no_trial_is_added_under_a_retuned_preset(tmp_path, monkeypatch, request):
    before = drawn(searched(tmp_path))
    tables = presets.tables
    monkeypatch.setattr(presets, "tables", lambda name: [*tables(name), ((), {"discount": 0.5})])
    layers.starting_values.cache_clear()
    request.addfinalizer(layers.starting_values.cache_clear)
    assert drawn(searched(tmp_path)) == before
    with pytest.raises(UsageError, match=r"discount is 0\.98 there"):
        searched(tmp_path, SHORT.replace("trials = 4", "trials = 6"))


def test_a_search_reads_and_plans_each_trial_a_fixed_number_of_times(tmp_path, monkeypatch):
    reads, planned = [], 0
    for name in ("read_config", "read_metrics"):
        read = getattr(RunFolder, name)
        monkeypatch.setattr(RunFolder, name, lambda run, read=read: reads.append(run) or read(run))
    for part in rounds(study_of(tmp_path, SHORT.replace("trials = 4", "trials = 20"))):
        pretend_to_train(part)
        planned += len(part.runs)
    assert 0 < len(reads) <= 20 and len(part.runs) == 20 and planned <= 2 * 20


@pytest.mark.slow
def test_trials_train_and_more_can_be_added(tmp_path, acdc):
    small = SEARCH.replace("at_once = 6", "at_once = 2").replace(
        "high = 1, log", "high = 0.01, log"
    )
    for trials in (2, 4):
        study = study_of(tmp_path, small.replace("48", str(trials)))
        outcome = json.loads(acdc("sweep", study.file, "--out", study.out, "--json")[1])
        assert (outcome["finished"], outcome["waves"]) == (trials, 1)
    report = json.loads(acdc("report", study.out, "--json")[1])
    assert [row["method"] for row in report["final"]] == [f"Trial {n}" for n in (1, 2, 3, 4)]
