"""Teachers in whole runs."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.spatial.distance import pdist

from acdc_envs import make
from acdc_envs.registry import PORTS
from acdc_experiments.dashboard import SECTIONS
from acdc_jax import Config, Teacher, loop
from acdc_jax.episodes.playing import episode_keys
from acdc_jax.runs.folder import RunFolder, find_runs
from acdc_jax.teachers import TEACHERS


class Outside(Teacher):
    def propose(self, state, number, key):
        return jnp.array([9.0, 1.0])


class OneNumber(Teacher):
    def propose(self, state, number, key):
        return jnp.zeros(1)


class DividesByZero(Teacher):
    def propose(self, state, number, key):
        return self.space.uniform(key)

    def observe(self, state, attempt, student, key):
        return state, {"ratio": 1 / (self.score(attempt) - 5)}


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[2])


def record(run):
    timeless = [
        {key: value for key, value in line.items() if "second" not in key}
        for line in run.read_metrics()
    ]
    return timeless, run.read_points("contexts")


@pytest.mark.slow
@pytest.mark.parametrize("name", [*TEACHERS, "examples.zoom:Zoom"])
def test_a_swept_teacher_resumes_to_the_same_runs(name, acdc, tmp_path):
    study = tmp_path / "study.toml"
    study.write_text(f'task = "point_mass"\npreset = "smoke"\nteacher = "{name}"\nseed = [0, 1]')
    for folder, epochs in [("whole", 3), ("parts", 1), ("parts", 3)]:
        assert acdc("sweep", study, "--epochs", epochs, "--out", tmp_path / folder)[0] == 0
    whole, parts = (list(map(record, find_runs(tmp_path / one))) for one in ("whole", "parts"))
    assert whole == parts and whole[0] != whole[1]
    metrics, chosen = whole[0]
    assert np.isfinite(list(metrics[-1].values())).all()
    assert [line["epoch"] for line in chosen] == ([] if name == "default" else [1, 2, 3])
    if name == "cp_drl":
        assert {key for plot in SECTIONS["Teacher"] for key in plot} <= metrics[-1].keys()
    assert acdc("report", tmp_path / "whole")[0] == 0
    assert (tmp_path / "whole/report/contexts.png").exists() == (name != "default")


@pytest.mark.slow
@pytest.mark.parametrize("form", ["return", "transport"])
def test_cp_drl_without_weights_is_exactly_currot(form):
    def run(**settings):
        config = Config("point_mass", preset="smoke", return_threshold=0.5, **settings)
        state = loop.init_runs(runs := loop.stack([config.trainer()]))
        for epoch in range(8):
            state, metrics = loop.train_epoch(runs, state, epoch)
        return state.agent, state.teacher.curriculum, metrics["eval_return"]

    zeros = {"transition_weight": 0, "improvement_weight": 0}
    currot, cp_drl = run(teacher="currot"), run(teacher="cp_drl", causal_form=form, **zeros)
    assert not currot[1].searching[0]
    jax.tree.map(np.testing.assert_array_equal, currot, cp_drl)
    weighted = run(teacher="cp_drl", causal_form=form)
    assert (weighted[1].particles != currot[1].particles).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "agent", "name"),
    [
        ("fetch_pick_and_place", "ddpg", "cp_drl"),
        ("fetch_push", "sac", "plr"),
        ("fetch_push", "ppo", "vds"),
    ],
)
def test_a_teacher_chooses_a_robot_s_goals(task, agent, name, acdc, tmp_path):
    flags = "--agent", agent, "--teacher", name, "--preset", "smoke", "--out", tmp_path
    assert acdc("train", task, *flags)[0] == 0
    run, space = RunFolder(tmp_path), make(task).context_space
    assert -50 <= run.read_metrics()[-1]["train_return"] <= 0
    goals = np.array(run.read_points("contexts")[-1]["contexts"])
    np.testing.assert_allclose(goals, space.clip(goals), atol=1e-4)
    if name == "cp_drl":  # A cycle's goals come from six particles; the task's own never repeat.
        assert pdist(np.unique(goals, axis=0)).min() < 2e-3


@pytest.mark.slow
def test_evaluation_never_asks_the_teacher():
    def goals(name, round_number):
        trainer = Config("probes:BoxedPoint", preset="smoke", replay="her", teacher=name).trainer()
        collect = jax.jit(lambda: trainer.collect(trainer.init(), 0, round_number)[0])
        return collect().obs.desired_goal[:, 0]

    np.testing.assert_array_equal(goals("random", 2), goals("default", 2))
    assert goals("random", 0).min() < 0.4


def test_the_threshold_follows_the_task_s_reward():
    thresholds = [
        Config(task, teacher="currot")["return_threshold"]
        for task in ("FetchPush-v4", "FetchPushDense-v4")
    ]
    assert thresholds == pytest.approx([-35, -5.25])


@pytest.mark.slow
def test_a_run_whose_ensembles_diverge_fails(acdc, tmp_path):
    flags = "--teacher cp_drl --preset smoke --ensemble-lr 1e30 --out"
    code, _, error = acdc("train", "point_mass", *flags.split(), tmp_path)
    assert code == 1 and "causal_metric diverged" in error


@pytest.mark.parametrize("name", [name for name in PORTS if name.startswith("fetch")])
def test_a_robot_s_contexts_are_the_bounds_of_its_own_goals(name):
    task = make(name, "native")
    goals = jax.jit(jax.vmap(task.sample_context))(episode_keys(4000, 0))
    np.testing.assert_allclose([goals.min(0), goals.max(0)], task.context_space[:2], atol=2e-3)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("hand_reach --teacher currot", "no such box"),
        ("point_mass --agent sac", "or use ppo"),
        ("walker_trivial --replay her", "by their goals, and this task has none"),
        ("walker_trivial --mirror", "has no effect"),
        ("point_mass --replay her", "leave out replay her"),
        ("point_mass --reward-type dense", "has no effect"),
        ("fetch_push --particles 5", "has no effect"),
        ("point_mass --teacher currot --particles 40", "must be below particles"),
        ("point_mass --teacher cp_drl --improvement-weight 2", "unless causal_form"),
        ("hand_pen_rotate --agent ppo --pen-reward legacy", "has no effect"),
        ("point_mass --num-envs 3", "multiple of num_envs"),
        ("point_mass --teacher curot", "currot"),
    ],
)
def test_a_pairing_that_makes_no_sense_is_refused(words, reason, acdc, tmp_path):
    code, _, error = acdc("train", *words.split(), "--out", tmp_path / "run")
    assert code == 2 and reason in error and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "target",
    [
        "point_mass",
        "examples.zoom:Zoom",
        *(pytest.param(f"{name} --task fetch_push", marks=pytest.mark.slow) for name in TEACHERS),
    ],
)
def test_correct_teachers_pass_the_check(target, acdc):
    """On Push, one coordinate of the context cannot vary."""
    code, printed, _ = acdc("check", *target.split(), "--json")
    assert (code, json.loads(printed)["problems"]) == (0, {})


@pytest.mark.parametrize(
    ("faulty", "finding"),
    [
        (Outside, "lies outside"),
        (OneNumber, "propose gives shape (1,)"),
        (DividesByZero, "ratio is not finite (always solved)"),
    ],
)
def test_faults_are_found(faulty, finding, acdc):
    code, printed, _ = acdc("check", f"{__name__}:{faulty.__name__}")
    assert code == 1 and finding in printed
