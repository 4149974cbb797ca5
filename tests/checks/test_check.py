import json
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import pytest

from acdc_envs import TaskSpec
from acdc_jax import Hindsight, Teacher
from acdc_jax.replay import STRATEGIES
from acdc_jax.runs.folder import RunFolder
from examples.puck import MJCF, Puck
from probes import Point

ROOT = Path(__file__).parents[2]


class WrongSize(Point):
    spec = TaskSpec(observation_size=4, goal_size=3, action_size=3, horizon=8)


class OneGoal(Point):
    def sample_context(self, key):
        return jnp.ones(3)


class Exploding(Point):
    def step(self, state, action):
        return super().step(state, action / 0)


class Unbatched(Point):
    def distance(self, achieved, desired):
        return jnp.linalg.norm(achieved - desired, axis=0)


class OneBatchAxis(Point):
    def distance(self, achieved, desired):
        return jnp.linalg.norm(achieved - desired, axis=min(1, achieved.ndim - 1))


class BatchMean(Point):
    def reward(self, achieved, desired):
        return -self.distance(achieved, desired) / self.distance(achieved, desired).size


class Bonus(Point):
    def reward(self, achieved, desired):
        return 1.0 * self.success(achieved, desired)


class Misspelt(Point):
    def step(self, state, action):
        return state.observation


class MisspeltStrategy(Hindsight):
    def sample(self, state, buffer, size, progress, key):
        return state, buffer.episode


class MisspeltTeacher(Teacher):
    def propose(self, state, number, key):
        return self.spaces.uniform(key)


class NativeOnly(Puck):
    def build_model(self):
        return super().build_model() if self.backend == "native" else self.mjx_model


class CylinderOnBox(Puck):
    def build_model(self):
        text = MJCF.replace('type="plane"', 'type="box"')
        text = text.replace('type="sphere" size="0.04"', 'type="cylinder" size="0.03 0.04"')
        return mujoco.MjModel.from_xml_string(text)


class AnySlot(Hindsight):
    def sample(self, state, buffer, size, progress, key):
        slots = jax.random.randint(key, (size,), 0, buffer.capacity)
        return state, self.transitions(buffer, slots, key)


class StaleReward(Hindsight):
    def batch(self, buffer, slots, steps, goals):
        return super().batch(buffer, slots, steps, goals)._replace(reward=-jnp.ones(len(slots)))


class DividesByZero(Hindsight):
    def metrics(self, state, buffer):
        spread = jnp.ptp(buffer.episodes.achieved_goal[0])
        return {"ratio": spread / spread}


@pytest.fixture(autouse=True)
def in_the_checkout(monkeypatch):
    monkeypatch.chdir(ROOT)


@pytest.mark.parametrize(
    "target",
    [
        "examples.travel:Travel",
        "examples.puck:Puck",
        "examples.boat:Boat",
        *(pytest.param(name, marks=pytest.mark.slow) for name in [*STRATEGIES, "fetch_slide"]),
    ],
)
def test_correct_tasks_and_strategies_pass(target, acdc):
    """For a strategy: no empty or overwritten slot, and finite on degenerate buffers."""
    code, printed, _ = acdc("check", target, "--json")
    assert (code, json.loads(printed)["problems"]) == (0, {})


@pytest.mark.parametrize(
    ("faulty", "finding"),
    [
        (WrongSize, "observation the shape (3,), and spec.observation_size is 4"),
        (OneBatchAxis, "distance gives shape (4, 3) for goals of shape (4, 5, 3)"),
        (BatchMean, "reward of a batch of 2 differs"),
        (Bonus, "rewards from 0 to 1 leave reward_range, (-1, 0)"),
        (OneGoal, "only 1 distinct goals"),
        (Exploding, "non-finite"),
        (Unbatched, "distance gives shape (3,) for goals of shape (4, 3)"),
        (CylinderOnBox, "no collider for cylinder 'puck' and box 'floor'"),
        (AnySlot, "empty or overwritten slot"),
        (StaleReward, "rewards are not those of the next state"),
        (DividesByZero, "is not finite (still episodes)"),
    ],
)
def test_faults_are_found(faulty, finding, acdc):
    code, printed, _ = acdc("check", f"{__name__}:{faulty.__name__}")
    assert code == 1 and finding in printed


def test_a_task_that_mjx_refuses_passes_for_native(acdc):
    code, printed, _ = acdc("check", f"{__name__}:CylinderOnBox", "--backend", "native")
    assert code == 0 and "finite episodes" in printed and "mjx" not in printed


@pytest.mark.parametrize(
    ("faulty", "method"),
    [
        (Misspelt, Misspelt.step),
        (MisspeltStrategy, MisspeltStrategy.sample),
        (MisspeltTeacher, MisspeltTeacher.propose),
        (NativeOnly, NativeOnly.build_model),
    ],
)
def test_an_exception_is_given_once_with_the_user_s_line(faulty, method, acdc):
    code, printed, errors = acdc("check", f"{__name__}:{faulty.__name__}")
    place = f"tests/checks/test_check.py:{method.__code__.co_firstlineno + 1}: AttributeError"
    assert (code, printed.count("FAILED"), (printed + errors).count(place)) == (1, 1, 1)
    assert "skipped" in printed


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import acdc_envs\nsize = sise\n", "mine.py:2: NameError"),
        ("\nclass Mine(:\n", "mine.py, line 2"),
        ("from probes import Point\nclass Mine(Point):\n    spec = None\n", "must define spec"),
    ],
)
def test_a_file_that_does_not_load_is_refused_with_the_cause(
    source, cause, acdc, tmp_path, monkeypatch
):
    (tmp_path / "mine.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    code, _, error = acdc("check", "mine:Mine")
    sys.modules.pop("mine", None)
    assert code == 2 and cause in error


@pytest.mark.slow
def test_the_examples_train_and_resume_with_their_own_flags(acdc, tmp_path):
    flags = [
        "--replay",
        "examples.travel:Travel",
        "--travel-power",
        "2",
        "--push-force",
        "5",
        "--preset",
        "smoke",
    ]
    for epochs in (1, 2):
        assert (
            acdc("train", "examples.puck:Puck", *flags, "--epochs", epochs, "--out", tmp_path)[0]
            == 0
        )
    config, (first, second) = RunFolder(tmp_path).read_config(), RunFolder(tmp_path).read_metrics()
    assert (config["travel_power"], config["push_force"]) == (2, 5)
    assert second["most_replays"] > first["most_replays"] > 0
