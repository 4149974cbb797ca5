"""A study's [search], with made-up scores whose best values are known, and once with training."""

import itertools
import json
import math

import pytest

from acdc_experiments.sweeps.search import rounds
from acdc_experiments.sweeps.study import Study
from acdc_jax.runs.folder import RunFolder
from made_up_runs import rows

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


def study_of(folder, text=SEARCH):
    folder.mkdir(exist_ok=True)
    (folder / "study.toml").write_text(text)
    return Study.read(str(folder / "study.toml"), {"out": str(folder / "out")})


def pretend_to_train(study):
    """The score peaks at a step size of 1e-3, whatever the noise. The largest ones diverge."""
    for config in study.configs():
        (run := RunFolder(config.folder)).path.mkdir(parents=True, exist_ok=True)
        score = 1 - abs(math.log10(config["actor_lr"]) + 3) / 3
        run.write_config({**config, "given": config.given})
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
