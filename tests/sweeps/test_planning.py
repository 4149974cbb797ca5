"""Study files, and the plans made from them. Nothing here compiles."""

import dataclasses
import json
import shutil
import types

import jax
import numpy as np
import pytest

from acdc_envs.machine.devices import CARDS
from acdc_experiments.sweeps.plan import Plan, Shard, WaveLimits
from acdc_experiments.sweeps.study import SHIPPED, Study
from acdc_jax import Config
from acdc_jax.replay import STRATEGIES
from acdc_jax.runs import memory
from acdc_jax.runs.folder import RunFolder
from run_files import POINT_POLICY_BYTES

STUDY = """task = "probes:Point"
preset = "smoke"

[grid]
replay = ["her", "ac"]
seed = [0, 1, 2]
actor_lr = [1e-3, 3e-4]
"""


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(text=STUDY, encoding="utf-8"):
        (tmp_path / "my étude.toml").write_bytes(text.encode(encoding))
        return "my étude.toml"

    return write


def values(file, *keys, **flags):
    return [tuple(config.get(key) for key in keys) for config in Study.read(file, flags).configs()]


def test_a_dry_run_gives_the_plan_and_writes_nothing(study, acdc, tmp_path):
    code, printed, _ = acdc("sweep", study(), "--dry-run", "--json")
    plan = json.loads(printed)
    assert (code, plan["runs"], plan["compilations"], plan["waves"]) == (0, 12, 2, 2)
    assert len(list(tmp_path.iterdir())) == 1


def test_a_static_setting_needs_another_compilation(study, acdc):
    printed = acdc("sweep", study(STUDY + "hidden_size = [8, 16]"), "--dry-run", "--json")[1]
    assert json.loads(printed)["compilations"] == 4


def test_waves_fit_the_memory_and_share_a_compilation(study):
    configs = Study.read(study(), {"replay": "her", "seed": [*range(7)], "actor_lr": 1}).configs()
    whole, three = (Plan.of(configs[:count], WaveLimits(99)).summary()["bytes"] for count in (7, 3))
    (program,) = Plan.of(configs, WaveLimits(99, memory_bytes=three)).programs
    assert [(len(wave.runs), wave.size) for wave in program.waves] == [(3, 3), (3, 3), (1, 3)]
    assert program.peak_bytes == three < whole


def test_a_run_that_cannot_fit_is_refused(study, acdc, tmp_path):
    code, _, error = acdc("sweep", study(), "--buffer-size", "2e9", "--memory", 16)
    assert code == 2 and "lower buffer_size" in error and not (tmp_path / "runs").exists()


def test_the_estimate_grows_by_what_a_larger_buffer_takes(study):
    estimates, states = [], []
    for size in (10**5, 10**6):
        flags = {"task": "fetch_push", "replay": "acdc", "buffer_size": size}
        configs = Study.read(study(), flags).configs()
        six, five = (
            Plan.of(configs[:count], WaveLimits(99)).summary()["bytes"] for count in (6, 5)
        )
        state = jax.eval_shape(configs[0].trainer().init)
        estimates.append(six - five)
        states.append(sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state)))
    assert np.diff(estimates) == pytest.approx(np.diff(states), rel=0.05)


def test_explicit_combinations_are_crossed_with_the_grid(study):
    file = study(
        'task = "probes:Point"\n[grid]\nseed = [0, 1]\n'
        '[[runs]]\nagent = "sac"\nreplay = "her"\n[[runs]]\nreplay = ["ac", "ebp"]\nseed = 7'
    )
    assert values(file, "agent", "replay", "seed") == [
        ("sac", "her", 0), ("sac", "her", 1), ("ddpg", "ac", 7), ("ddpg", "ebp", 7),
    ]  # fmt: skip


def test_a_run_is_not_repeated_for_a_setting_that_cannot_affect_it(study):
    file = study(STUDY + "quality_sigma = [0.1, 0.2]")
    found = values(file, "replay", "quality_sigma", seed=0, actor_lr=0.1)
    assert found == [("her", None), ("ac", 0.1), ("ac", 0.2)]
    file = study(STUDY + "dataset = 'a-v0'\noffline_epochs = [0, 1]\ncloning_weight = [2, 3]")
    found = values(file, "offline_epochs", "cloning_weight", seed=0, actor_lr=0.1, replay="her")
    assert found == [(0, 1), (1, 2), (1, 3)]


def test_a_new_axis_keeps_the_folders_of_the_old_runs(study):
    before = values(study(), "out")
    for config in Study.read(study(), {}).configs():
        config.folder.mkdir(parents=True)
        RunFolder(config.folder).write_config({**config, "given": config.asked})
    after = values(study(STUDY + "discount = [0.5, 0.98]"), "out")
    assert len(set(after)) == 24 and set(before) < set(after)


def test_a_file_as_people_save_it_gives_the_same_runs(study):
    clean = values(study(), "out", "seed", "actor_lr")
    text = STUDY.replace("[grid]", "[Grid]").replace("actor_lr", "Actor-LR").replace("her", "HER")
    text = text.replace("[0, 1, 2]", '[0, 1.0, "2", 2]').replace("\n", "\r\n")
    assert values(study(text, "utf-8-sig"), "out", "seed", "actor_lr") == clean


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (STUDY + "critc_lr = [1]", "Did you mean 'critic_lr'"),
        (STUDY + "discount = [0.5, 2]", "discount must be below 1, not 2"),
        (STUDY + "discount = []", "discount is an empty list"),
        (STUDY + "temperature = 1", "temperature has no effect"),
        (STUDY + "[[runs]]\nreplay = 'her'\nwindow = 2\n[[runs]]", "window has no effect"),
        (STUDY + "preset = ['fast']", "preset both above and in [grid]"),
        (STUDY + "epochs = [1, 2]", "differ in epochs"),
        (STUDY + "out = ['a', 'b']", "one folder"),
        (STUDY + "[report]\nlast_epoch = 3", "Did you mean 'last_epochs'"),
        (STUDY + "device = 'cuda'", "device is no setting"),
        ("runs = 3\n" + STUDY, "must be a table"),
        ("[grid]\nseed = [0]", "name a task"),
        ("task = ", "cannot read"),
        pytest.param(STUDY + "#" * 2**20, "limit of 1 MB", id="too long"),
        pytest.param("seed = " + "[" * 5000, "cannot read", id="too deep"),
        pytest.param(
            f"{STUDY}batch_size = {[*range(1, 10001)]}\nhidden_size = {[*range(1, 10001)]}",
            "1,200,000,000 runs are too many",
            id="too many",
        ),
    ],
)
def test_a_wrong_study_names_the_file_and_the_cause(text, cause, study, acdc):
    code, _, error = acdc("sweep", study(text), "--dry-run")
    assert code == 2 and cause in error and "my étude.toml" in error


@pytest.mark.parametrize("parts", [1, 2, 3, 4, 5, 20])
@pytest.mark.parametrize("first", [0, 1])
def test_shards_take_every_run_once_and_evenly(first, parts, study):
    configs = Study.read(study(), {}).configs()
    shards = [Shard(number, parts).take(configs) for number in range(first, first + parts)]
    assert sorted(c["out"] for shard in shards for c in shard) == sorted(c["out"] for c in configs)
    assert np.ptp([len(shard) for shard in shards]) <= 1


@pytest.mark.parametrize("shard", [Shard(), Shard(1, 3), Shard(5, 5)])
def test_a_shard_splits_among_gpus_into_exactly_its_own_runs(shard, study):
    configs = Study.read(study(), {}).configs()
    on_two = dataclasses.replace(Study.read(study(), {}), shard=shard, gpus=("0", "1"))
    parts = [config["out"] for part in on_two.shards for config in part.take(configs)]
    assert sorted(parts) == sorted(config["out"] for config in shard.take(configs))


def test_no_two_methods_can_be_taken_for_one_program():
    configs = [Config("fetch_push", replay=name, preset="smoke") for name in STRATEGIES]
    structures = [jax.tree.structure(config.trainer()) for config in configs]
    assert [structures.count(structure) for structure in structures] == [1] * len(STRATEGIES)


def test_shards_of_unequal_groups_are_even_too():
    configs = Study.read("figure13", {}).configs()
    assert np.ptp([len(Shard(number, 4).take(configs)) for number in range(4)]) <= 1


def test_two_shards_of_two_methods_compile_once_each(study, acdc):
    plan = json.loads(acdc("sweep", study(), "--shard", "2/2", "--dry-run", "--json")[1])
    assert (plan["runs"], plan["compilations"]) == (6, 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--shard", "3/2"], "I/N"),
        (["--memory", "lots"], "gigabytes"),
        (["--card", "h100"], "needs --dry-run"),
        (["--dry-run", "--card", "h10"], "Did you mean 'h100'"),
        (["--sbatch", "gres=gpu:1"], "without --slurm"),
        (["--slurm", 2, "--sbatch", "comment=a\nrm x"], "on one line"),
        (["--slurm", 2, "--out", "100%j"], "cannot log to"),
    ],
)
def test_wrong_flags(words, cause, study, acdc):
    code, _, error = acdc("sweep", study(), *words)
    assert code == 2 and cause in error


def test_a_study_s_name_cannot_lead_out_of_the_runs_folder(tmp_path):
    (file := tmp_path / "...toml").write_text(STUDY)
    assert Study.read(str(file), {}).out.parts == ("runs", "study")


def test_the_shipped_studies():
    counts = {name: len(Study.read(name, {}).configs()) for name in SHIPPED}
    assert counts == {
        "table1": 300, "table3": 20, "table4": 20, "table5": 15, "table6": 80, "laptop": 9,
        "figure8": 80, "figure9": 100, "figure10": 20, "figure11": 80, "figure12": 25,
        "figure13": 45, "point_mass": 50, "point_mass_teachers": 80,
        "walker": 30, "reduced": 21, "ablations": 120, "paper_push": 7, "equal_push": 55,
        "equal_pick_and_place": 30, "equal_egg": 10, "ablations_pick_and_place": 90,
        "slippery_push": 25, "offline_agents": 18, "offline_egg": 3, "offline_replay": 60,
        "demonstrations": 15,
    }  # fmt: skip
    assert Study.read("Table6", {}).report.last_epochs == 5


def dry_run(acdc, *words):
    code, printed, error = acdc("sweep", *words, "--dry-run", "--json")
    assert code == 0, error
    return json.loads(printed)


def test_a_dry_run_plans_for_a_named_card(study, acdc, tmp_path):
    words = study(), "--replay", "her", "--buffer-size", 50_000_000  # 2 GB a run
    large, small = (dry_run(acdc, *words, "--card", card) for card in ("h100", "RTX3070"))
    assert (large["waves"], small["waves"]) == (1, 3) and len(list(tmp_path.iterdir())) == 1
    assert small["bytes"] < small["available_bytes"] < 8e9 < large["bytes"]


@pytest.mark.slow
@pytest.mark.parametrize("card", CARDS)
@pytest.mark.parametrize("name", SHIPPED)
def test_every_shipped_study_plans_and_fits_on_every_card(name, card, tmp_path):
    """Even the smallest card holds the largest state, the 3.6 GB of a Hand under `paper`."""
    study = dataclasses.replace(Study.read(name, {"out": str(tmp_path)}), device=CARDS[card])
    plan = Plan.of(study.configs(), WaveLimits(128))
    plan.require_fit()
    assert plan.summary()["bytes"] <= memory.available_bytes(CARDS[card])
    assert len(plan.wave_sizes) == len(plan.runs)


def test_the_disk_holds_one_checkpoint_of_each_run_and_more_of_the_last_wave(study, acdc):
    words = study(), "--replay", "her", "--buffer-size", 800_000, "--epochs", 10**6, "--wave", 2
    full, policies = (dry_run(acdc, *words, "--keep", keep) for keep in ("checkpoint", "policy"))
    trainer = Config("probes:Point", preset="smoke", replay="her", buffer_size=800_000).trainer()
    state = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(jax.eval_shape(trainer.init)))
    for plan in (full, policies):  # Beside the checkpoints, six runs keep every epoch's policy.
        plan["disk_bytes"] -= 6 * 10**6 * POINT_POLICY_BYTES
    # Four finished runs, two checkpoints of each of the last two runs, and a draft.
    assert 4 + 2 * 2 + 1 <= full["disk_bytes"] / state < 9.5
    assert 2 + 1 <= policies["disk_bytes"] / state < 3.5


def test_a_sweep_too_large_for_the_disk_is_refused(study, acdc, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: types.SimpleNamespace(free=10_000))
    code, printed, _ = acdc("sweep", study(), "--dry-run")
    assert code == 0 and "Warning: checkpoints need" in printed
    code, _, error = acdc("sweep", study())
    assert code == 2 and "--keep policy" in error and not (tmp_path / "runs").exists()
