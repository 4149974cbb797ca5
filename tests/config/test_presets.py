"""A subclass keeps its parent's settings, and choosing a part changes only that part's."""

import itertools
import json

import pytest

import probes
from acdc_envs import FetchPush, UsageError, setting
from acdc_envs.registry import TASKS
from acdc_envs.settings import settings_of
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax import Config, Ddpg, Hindsight, Sac, presets
from acdc_jax.config.declared import built_in_settings
from acdc_jax.config.layers import CLASSES
from acdc_jax.config.methods import PLUGGABLE
from acdc_jax.core.component import Component

FILES = ("common", *presets.PRESETS)
FACTS = {"goals", "no_goals", "unknown_units", "off_policy", "on_policy", "gpu"}
FACTS |= {"pose_goals", "rotation_goals", "clones"}
PARTS = [(role, name) for role, (_, known) in PLUGGABLE.items() for name in known]
OF_TASKS = {key for cls in (*TASKS.values(), GymTask) for key in settings_of(cls)}


def empty_subclass(cls):
    return type(f"Same{cls.__name__}", (cls,), {"__module__": __name__})


def differing(first, second):
    return {key for key in first.keys() | second.keys() if first.get(key) != second.get(key)}


def outside_the_agent(config):
    classes = config.parts.classes
    others = classes.keys() & {"task", "schedule", "replay", "teacher"}
    return {key: config[key] for role in others for key in [*settings_of(classes[role]), "epochs"]}


@pytest.mark.parametrize("name", TASKS)
def test_an_empty_subclass_of_a_task_has_its_settings(name):
    same = empty_subclass(TASKS[name])
    for preset, sizes in itertools.product(presets.PRESETS, ("cpu", "gpu")):
        parent, child = (Config(task, preset=preset, sizes=sizes) for task in (name, same))
        assert differing(parent, child) == {"task"}


@pytest.mark.parametrize(("role", "name"), PARTS)
def test_an_empty_subclass_of_a_part_has_its_settings(role, name):
    same = empty_subclass(PLUGGABLE[role][1][name])
    tasks = ["point_mass", "walker_trivial"] if role == "teacher" else ["hand_egg_rotate"]
    for task, preset in itertools.product(["fetch_push", *tasks], presets.PRESETS):
        parent, child = (Config(task, preset=preset, **{role: part}) for part in (name, same))
        assert differing(parent, child) == {role}


def test_a_subclass_repeats_its_parent_s_shipped_run(acdc, monkeypatch):
    monkeypatch.setattr(probes, "SamePush", empty_subclass(FetchPush), raising=False)

    def dry_run(task):
        code, out, _ = acdc("train", task, "--config", "trained:fetch_push", "--dry-run", "--json")
        assert code == 0
        return {key: one["value"] for key, one in json.loads(out).items()}

    assert differing(dry_run("fetch_push"), dry_run("probes:SamePush")) == {"task", "out"}


def test_a_subclass_of_a_strategy_is_refused_where_its_parent_is():
    for replay in ("her", empty_subclass(Hindsight)):
        with pytest.raises(UsageError, match="needs the goals of discounted"):
            Config("fetch_push", agent="crl", replay=replay)


@pytest.mark.parametrize("task", ["fetch_push", "hand_reach", "hand_pen_full", "probes:Point"])
def test_a_critic_changes_nothing_but_itself(task):
    usual, plain = Config(task), Config(task, critic="mlp")
    assert differing(usual, plain) == {"critic", *settings_of(usual.parts.classes["critic"])}


@pytest.mark.parametrize("task", ["fetch_push", "hand_reach", "hand_egg_full", "walker_trivial"])
@pytest.mark.parametrize("preset", presets.PRESETS)
def test_an_agent_changes_neither_the_task_nor_the_work(task, preset):
    usual = outside_the_agent(Config(task, preset=preset))
    for agent in ("ddpg", "td3", "sac", "tqc"):
        assert outside_the_agent(Config(task, preset=preset, agent=agent)) == usual
    for agent in ("ppo", "crl")[: 1 + (task != "walker_trivial")]:
        other = outside_the_agent(Config(task, preset=preset, agent=agent))
        shared = other.keys() & (OF_TASKS if agent == "ppo" else usual)
        assert shared and all(other[key] == usual[key] for key in shared)


@pytest.mark.parametrize("file", FILES)
def test_a_table_holds_only_what_its_heading_may_set(file):
    for heading, values in presets.tables(file):
        assert set(heading) <= FACTS | CLASSES.keys()
        assert values.keys() <= built_in_settings().keys() | OF_TASKS
        if {"off_policy", "on_policy", "gpu"} & set(heading):
            assert not values.keys() & OF_TASKS
        for part in (CLASSES[word] for word in heading if word in CLASSES):
            if issubclass(part, Component):
                assert values.keys() <= settings_of(part).keys(), heading


def test_no_built_in_class_keeps_values_of_its_own():
    hooks = {"defaults", "preset_values"}
    assert [cls for cls in CLASSES.values() if hooks & vars(cls).keys()] == [Component]


class Careful(Sac):
    critic_lr: float = setting(0.5, "declared again")
    alpha_lr: float = setting(0.5, "declared again")

    @classmethod
    def defaults(cls, task):
        return {"actor_lr": 3e-4, "alpha_lr": 0.25, "hidden_size": 8}

    @classmethod
    def preset_values(cls, task):
        return {"fast": {"hidden_size": 16}, "fast_on_gpu": {"batch_size": 32}}


def test_the_user_comes_first_and_then_their_class_and_the_preset():
    config = Config("fetch_push", agent=Careful, sizes="gpu", discount=0.5)
    expected = {
        "discount": (0.5, "given"),
        "batch_size": (32, "Careful.preset_values"),
        "hidden_size": (16, "Careful.preset_values"),
        "actor_lr": (3e-4, "Careful.defaults"),
        "alpha_lr": (0.25, "Careful.defaults"),
        "critic_lr": (0.5, "default"),
        "alpha_initial": (0.05, "fast.toml [Sac]"),
        "relabel_rate": (0.8, "default"),
    }
    assert {key: (config[key], config.sources[key]) for key in expected} == expected
    assert Config("fetch_push", agent=Careful, preset="paper")["target_period"] == 1


class OwnKeep(Ddpg):
    keep: float = setting(0.5, "a name that the run has")


class PlainShare(FetchPush):
    tolerance_share = 0.5


class OwnDrop(FetchPush):
    drop_height: float = setting(0.5, "a name that only the Hand has")


def test_a_clash_of_names_is_an_error():
    with pytest.raises(UsageError, match="both use keep"):
        Config("fetch_push", agent=OwnKeep)
    with pytest.raises(UsageError, match="tolerance_share as a plain attribute"):
        Config(PlainShare)


def test_ppo_refuses_only_the_built_in_settings_of_replay():
    assert Config(OwnDrop, agent="ppo", drop_height=1).make_task().drop_height == 1
    with pytest.raises(UsageError, match="drop_height has no effect"):
        Config("hand_egg_full", agent="ppo", drop_height=1)
