"""A GPU's sizes, and what `auto` gives a single run. Only a slow test compiles."""

import json
import shutil
from pathlib import Path

import pytest

from acdc_envs import UsageError
from acdc_envs.machine.devices import CARDS, Device
from acdc_envs.registry import TASKS
from acdc_jax import Config, Ddpg, train
from acdc_jax.config.stored import settings_to_repeat
from acdc_jax.runs import memory
from acdc_jax.runs.display import describe
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.run import Run
from acdc_jax.runs.shapes import require_shapes
from acdc_jax.runs.training import as_begun

CARD, CPU = CARDS["rtx3070"], Device("cpu", "cpu", 10**10)
ROBOTS = [name for name, cls in TASKS.items() if cls.family in ("fetch", "hand")]
AT_ONCE, BATCHES = {"num_envs", "steps_per_cycle"}, {"batch_size", "set_sample"}
COUNTS = {
    "anneal_episodes", "buffer_size", "cycles_per_epoch", "episodes_per_epoch", "epochs",
    "eval_episodes", "rescored_per_cycle", "updates_per_episode", "updates_per_step",
}  # fmt: skip
USE_OF_THE_DEVICE = {"overlap", "network_precision"}
# Each config.json there was written for an H100 by the last release that had --fused-solver.
OLDER = Path(__file__).parents[1] / "fixtures" / "older_settings"


@pytest.mark.parametrize(
    ("task", "agent"),
    [*((task, None) for task in TASKS), ("fetch_push", "sac"), ("hand_egg_full", "td3")],
)
def test_the_sizes_never_change_the_learner(task, agent):
    method = {"agent": agent} if agent else {}
    small, large = (Config(task, sizes=sizes, **method) for sizes in ("cpu", "gpu"))
    assert small.parts == large.parts
    differing = {key for key in small if small[key] != large[key]}
    assert differing <= {"sizes"} | AT_ONCE | BATCHES | COUNTS | USE_OF_THE_DEVICE
    assert bool(small.get("anneal_episodes")) == bool(large.get("anneal_episodes"))


class WithAnotherCritic(Ddpg):
    @classmethod
    def preset_values(cls, task):
        return {"fast_on_gpu": {"critic": "normalized"}}


def test_nor_may_a_user_s_class_choose_its_networks_by_them():
    with pytest.raises(UsageError, match="networks under fast, not fast_on_gpu"):
        Config("fetch_push", agent=WithAnotherCritic)


@pytest.mark.parametrize("task", ROBOTS)
def test_a_robot_runs_thousands_of_episodes_on_a_card(task):
    config = Config(task, device=CARD)
    assert (config["backend"], config["sizes"]) == ("mjx", "gpu") and config["num_envs"] >= 2048


def test_auto_gives_mjx_only_a_model_that_it_can_run():
    assert Config("probes:FarGoals", device=CARD)["backend"] == "mjx"
    config = Config("probes:PushWithoutSlip", device=CARD)
    assert (config["backend"], config["sizes"]) == ("native", "cpu")
    assert config.backend_reason.endswith("cannot run this model: the option noslip_iterations.")


class WithoutAModel(TASKS["fetch_push"]):
    def build_model(self):
        raise ValueError("a slip")


def test_a_slip_in_a_model_is_still_explained_on_a_card():
    with pytest.raises(UsageError, match=r"test_sizes\.py.*a slip|a slip.*test_sizes\.py"):
        require_shapes(Config(WithoutAModel, device=CARD).trainer())


@pytest.mark.slow
@pytest.mark.parametrize("task", ROBOTS)
def test_it_fits_a_small_card(task):
    trainer = Config(task, device=CARD).trainer()
    assert memory.footprint(trainer, CARD).of(1) < memory.available_bytes(CARD)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"preset": "paper"}, ("native", "cpu", 20)),
        ({"preset": "paper", "num_envs": 512}, ("mjx", "cpu", 512)),
        ({"num_envs": 512}, ("mjx", "gpu", 512)),
        ({"num_envs": 511}, ("native", "cpu", 511)),
        ({"episodes_per_epoch": 40}, ("native", "cpu", 20)),
        ({"buffer_size": 24_000}, ("native", "cpu", 20)),
        ({"buffer_size": 60_000}, ("mjx", "gpu", 1024)),
        ({"sizes": "cpu"}, ("native", "cpu", 20)),
        ({"sizes": "gpu", "episodes_per_epoch": 40}, ("mjx", "gpu", 2048)),
        ({"backend": "native"}, ("native", "cpu", 20)),
        ({"backend": "mjx"}, ("mjx", "gpu", 2048)),
    ],
)
def test_on_a_gpu_the_width_chooses(settings, expected):
    config = Config("fetch_push", **settings, device=CARD)
    assert (config["backend"], config["sizes"], config["num_envs"]) == expected
    assert (f"is {expected[0]}" in config.backend_reason) == ("backend" not in settings)


def begin(config):
    config.folder.mkdir(parents=True)
    RunFolder(config.folder).write_config({**config, "given": config.asked})


def test_the_first_line_and_the_folder_tell_the_sizes_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small, large = Config("fetch_push", device=CPU), Config("fetch_push", device=CPU, sizes="gpu")
    assert small.folder.name == "fetch_push-ddpg-acdc-fast-seed0"
    assert large.folder.name == "fetch_push-ddpg-acdc-fast-gpu-seed0"
    assert large.folder == Config("fetch_push", device=CARD).folder
    for config, sizes in ((large, "gpu"), (small, "cpu")):
        assert f"{sizes} sizes" in describe(config).splitlines()[0] and config["sizes"] == sizes
        assert as_begun(config).folder == config.folder
        begin(config)


@pytest.mark.parametrize(("first", "then"), [(CPU, CARD), (CARD, CPU)])
def test_a_run_keeps_its_sizes_on_another_machine(first, then, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    begin(began := Config("fetch_push", device=first))
    resumed = Run(as_begun(Config("fetch_push", device=then))).config
    assert (resumed.folder, resumed["sizes"]) == (began.folder, began["sizes"])
    assert {**resumed, "out": ""} == dict(began)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("push", {"task": "fetch_push"}),
        ("egg", {"task": "hand_egg_full", "sizes": "gpu"}),
        ("walker", {"task": "walker_trivial"}),
    ],
)
@pytest.mark.parametrize("device", [CARD, CPU])
def test_an_older_run_with_a_gpu_s_sizes_resumes_and_repeats_as_it_began(
    name, settings, device, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (folder,) = shutil.copytree(OLDER / name, Path("runs")).iterdir()
    began = json.loads((folder / "config.json").read_text()) | {"relative_inputs": False}
    (folder / "config.json").write_text(json.dumps(began))  # With that on, no run resumes.
    began |= {"sizes": "gpu"}
    assert {"fused_solver", "triton_products"} & began["given"].keys()
    resumed = Run(as_begun(Config(**settings, device=device))).config
    repeat = settings_to_repeat(RunFolder(folder).read_config(), {}, device)
    assert resumed.folder == folder and resumed["num_envs"] >= 512
    for config in (resumed, Config(**repeat, device=device)):
        shared = config.keys() & began.keys()
        assert {key: config[key] for key in shared} == {key: began[key] for key in shared}


@pytest.mark.slow
def test_a_run_that_was_given_a_removed_setting_trains_on(tmp_path):
    settings = {"task": "probes:Point", "preset": "smoke", "replay": "her", "out": tmp_path}
    file, removed = train(settings | {"epochs": 1}) / "config.json", {"triton_products": True}
    stored = json.loads(file.read_text())
    older = {"sizes": "auto", "given": stored["given"] | removed}
    file.write_text(json.dumps(stored | removed | older))
    assert len(RunFolder(train(settings)).read_metrics()) == 2
    assert json.loads(file.read_text()) == stored | {"epochs": 2}
