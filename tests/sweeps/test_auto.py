"""What `auto` gives the runs of a study. Nothing here compiles."""

import dataclasses
import json

import pytest

from acdc_envs import UsageError
from acdc_envs.machine.devices import CARDS, Device
from acdc_experiments.sweeps import search
from acdc_experiments.sweeps.plan import Plan, Shard, WaveLimits
from acdc_experiments.sweeps.study import Study
from acdc_experiments.sweeps.trials import Trials
from acdc_jax.runs.folder import RunFolder

H100, CPU = CARDS["h100"], Device("cpu", "cpu", 10**10)
# Each run simulates 20 episodes at once, so 26 runs are the fewest that reach 512.
NARROW = 'task = "fetch_reach"\nsizes = "cpu"\nreplay = "her"\n'
MANY = [*range(32)]


@pytest.fixture
def study(tmp_path):
    def read(text=NARROW, device=H100, split=(), **flags):
        (file := tmp_path / "study.toml").write_text(text)
        found = Study.read(str(file), {"out": str(tmp_path / "out"), **flags})
        return dataclasses.replace(found, device=device, **dict(split))

    return read


def chosen(study):
    return {(config["backend"], config["sizes"]) for config in study.configs()}


def record(study):
    study.resolve()[1].add_to(study.manifest_file)


def begin(config):
    config.folder.mkdir(parents=True)
    RunFolder(config.folder).write_config({**config, "given": config.asked})


@pytest.mark.parametrize(
    ("seeds", "split", "backend"),
    [
        (25, {}, "native"),
        (26, {}, "mjx"),
        (32, {"limits": WaveLimits(31)}, "native"),  # Two waves of 16.
        (32, {"limits": WaveLimits(memory_bytes=4e9)}, "native"),
        (32, {"shard": Shard(0, 2)}, "native"),
        (52, {"shard": Shard(0, 2)}, "mjx"),
    ],
)
def test_the_backend_goes_by_the_wave_that_is_then_planned(study, seeds, split, backend):
    planned = study(seed=[*range(seeds)], split=split)
    configs = planned.configs()
    assert {config["backend"] for config in configs} == {backend}
    plan = Plan.of(planned.shard.take(configs), planned.limits)
    episodes = 20 * max(plan.wave_sizes.values())
    assert (episodes >= 512) == (backend == "mjx")
    assert f"{episodes} episodes at once" in configs[0].backend_reason


def test_without_a_gpu_any_wave_is_native(study):
    assert chosen(study(seed=MANY, device=CPU)) == {("native", "cpu")}


def test_so_is_a_wide_wave_of_a_model_that_mjx_refuses(study):
    refused = study('task = "probes:PushWithoutSlip"\nreplay = "her"', seed=MANY)
    assert chosen(refused) == {("native", "cpu")}
    assert "noslip_iterations" in refused.configs()[0].backend_reason


def test_the_methods_of_a_task_share_a_backend_and_sizes(study):
    methods = """runs = [
        { task = "fetch_reach", replay = "her" },
        { task = "fetch_reach", replay = "uniform", num_envs = 20 },
        { task = "fetch_push", replay = "her", num_envs = 20 },
    ]"""
    found = [(config["backend"], config["sizes"]) for config in study(methods).configs()]
    assert found == [("mjx", "gpu"), ("mjx", "gpu"), ("native", "cpu")]


def test_what_a_run_names_is_never_changed(study):
    record(study(seed=MANY))
    assert chosen(study(seed=MANY, backend="native")) == {("native", "cpu")}
    both = study('task = "fetch_push"\nruns = [{}, { sizes = "gpu" }]', device=CPU)
    assert [config["sizes"] for config in both.configs()] == ["cpu", "gpu"]


def test_a_recorded_choice_outlasts_more_seeds_and_shards(study, tmp_path):
    record(study(seed=0))
    assert chosen(study(seed=MANY)) == {("native", "cpu")}
    elsewhere = {"seed": MANY, "out": str(tmp_path / "wide")}
    record(study(**elsewhere))
    assert chosen(study(**elsewhere, split={"shard": Shard(0, 32)})) == {("mjx", "cpu")}


@pytest.mark.parametrize("is_recorded", [True, False])
@pytest.mark.parametrize(("first", "then"), [(H100, CPU), (CPU, H100)])
def test_added_methods_follow_the_study_on_another_machine(study, first, then, is_recorded):
    began = study('task = "fetch_reach"', first, replay="her")
    record(began) if is_recorded else begin(began.configs()[0])
    extended = study('task = "fetch_reach"', then, replay=["uniform", "her"], seed=[0, 1])
    assert chosen(extended) == {("mjx", "gpu") if first is H100 else ("native", "cpu")}
    assert began.configs()[0].folder in {config.folder for config in extended.configs()}


def test_an_older_sweep_on_two_backends_keeps_each_run_where_it_is(study):
    began = [
        study(replay=replay, backend=backend).configs()[0]
        for replay, backend in (("her", "mjx"), ("uniform", "native"))
    ]
    for config in began:
        begin(config)
    today = study(replay=["her", "uniform"], seed=[0, 1]).configs()
    assert [config["backend"] for config in today] == ["mjx", "mjx", "native", "native"]
    assert [config.folder for config in today[::2]] == [config.folder for config in began]


def test_a_job_that_chose_otherwise_at_the_same_moment_is_stopped(study):
    late = study(seed=MANY, device=CPU)
    _, manifest = late.resolve()
    record(study(seed=MANY))
    with pytest.raises(UsageError, match="just chosen mjx"):
        manifest.add_to(late.manifest_file)


def test_a_damaged_record_is_refused_by_name(study):
    record(one := study())
    file = one.out / "study.sweep.json"
    file.write_text(file.read_text().replace('"backend": "native"', '"backend": "../x"'))
    with pytest.raises(UsageError, match=r"study\.sweep\.json.*\.\./x"):
        one.configs()


def test_a_search_goes_by_its_whole_round(study):
    ranges = "[search]\ntrials = 8\nat_once = 4\nactor_lr = { low = 1e-4, high = 1e-2 }"
    searched = study(NARROW + ranges, seed=[*range(8)])
    folders = {config.folder for config in next(search.rounds(searched)).configs()}
    assert len(folders) == 32 and {folder.parent.name for folder in folders} == {"mjx"}
    trials = Trials.read(searched.out / "study.search.json").drawn
    assert {folder for trial in trials for folder in trial.runs} == folders


def test_the_command_plans_with_its_own_limits(study, acdc):
    file = study(NARROW + f"seed = {MANY}").file
    plan = "sweep", file, "--dry-run", "--card", "h100", "--out", file.parent / "out"
    assert "is mjx: a wave of 32 runs simulates 640" in acdc(*plan)[1]
    assert "is native: a wave of 16 runs" in acdc(*plan, "--shard", "1/2")[1]


def test_a_sweep_records_its_choice(study, acdc, monkeypatch):
    monkeypatch.setattr("acdc_experiments.sweeps.sweep._train", lambda *_: None)
    one = study('task = "probes:Point"\npreset = "smoke"')
    acdc("sweep", one.file, "--out", one.out)
    (stored,) = json.loads((one.out / "study.sweep.json").read_text())["auto"].items()
    assert stored == ("probes:Point", {"backend": "native", "sizes": "cpu", "reason": ""})
