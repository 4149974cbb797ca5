"""What training makes of a user's own classes: their flags, their shapes and their rewards."""

import json

import numpy as np
import pytest

from acdc_envs import SimulationError
from acdc_experiments.cli.arguments import Parser
from acdc_experiments.commands import train as train_command
from acdc_jax import Config, train
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.run import Run

DOTS = """
import jax, jax.numpy as jnp
from acdc_envs import Observation, State, Task, TaskSpec, setting
from acdc_jax import Hindsight

class Dot(Task):
    spec = TaskSpec(observation_size=2, goal_size=2, action_size=2, horizon=10)
    tolerance = 0.1
    stride: float = setting(0.1, "the longest step")
    sticky: bool = setting(False, "a switch")
    note: str = setting("", "any text")
    def sample_context(self, key): return jax.random.uniform(key, (2,), minval=-.5, maxval=.5)
    def reset(self, key, context):
        p = jnp.zeros(2); return State(p, Observation(p, p, context))
    def step(self, s, a):
        p = s.sim + self.stride * a; return State(p, Observation(p, p, s.obs.desired_goal))

class Bonus(Dot):
    def reward(self, a, d): return self.success(a, d) * 1.0

class Declared(Bonus):
    reward_range = (0.0, 1.0)

class Tenths(Dot):
    reward_range = (-0.1, 0.1)

class WrongSize(Dot):
    spec = TaskSpec(observation_size=3, goal_size=2, action_size=2, horizon=10)

class Fumbled(Dot):
    spec = TaskSpec(observation_size=2, goal_size=0, action_size=2, horizon=10)
    def reset(self, key, context): return context + jnp.zeros(3)

class Mine(Hindsight):
    zest: float = setting(1.0, "a strategy's own")
"""
SMOKE = {"preset": "smoke", "replay": "her"}


@pytest.fixture(autouse=True)
def dots(tmp_path, monkeypatch):
    (tmp_path / "host_dots.py").write_text(DOTS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.mark.parametrize(
    "line",
    [
        "host_dots:Dot --stride 0.2 --sticky --note a:b --replay host_dots:Mine --zest -1",
        "--seed 1 host_dots:Dot --sticky --stride 0.2 --note a:b --zest -1 --replay=host_dots:Mine",
        "--note a:b --stride=0.2 --replay host_dots:Mine --sticky --zest -1 host_dots:Dot",
        "--note=a:b --replay host_dots:Mine --zest -1 --stride 0.2 --sticky host_dots:Dot",
        "--note a:b --replay host_dots:Mine --zest -1 --sticky --stride 0.2 --json host_dots:Dot",
        "--note a:b --zest -1 --sticky --stride 0.2 --config settings.toml",
    ],
)
def test_a_plugin_s_flags_work_wherever_the_task_stands(line, tmp_path, monkeypatch):
    class Asked(Exception):
        pass

    def intercept(config):
        raise Asked(*(config[key] for key in ("task", "stride", "sticky", "note", "zest")))

    (tmp_path / "settings.toml").write_text('task = "host_dots:Dot"\nreplay = "host_dots:Mine"')
    monkeypatch.setattr(train_command, "train", intercept)
    (parser := Parser(allow_abbrev=False)).add_argument("--json", action="store_true")
    train_command.configure(parser, line.split())
    with pytest.raises(Asked) as asked:
        train_command.run(parser.parse_strictly(line.split()))
    assert asked.value.args == ("host_dots:Dot", 0.2, True, "a:b", -1)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ('task = "host_dots:Dot"\nreplay = ["her", "host_dots:Mine"]', "study.toml"),
        ('runs = [{task = "host_dots:Dot"}]\n[grid]\nreplay = ["host_dots:Mine"]', "study.toml"),
        ('task = "no_such:Task"', "--task host_dots:Dot study.toml --replay=host_dots:Mine"),
    ],
)
def test_a_plugin_s_flags_work_on_a_sweep(text, line, tmp_path, acdc):
    """Each flag replaces an axis of the study, so fewer runs show that it took effect."""
    (tmp_path / "study.toml").write_text(f"stride = [1, 2, 3]\nzest = [1, 2]\n{text}")
    words = "--dry-run", *line.split(), "--json"
    code, printed, error = acdc("sweep", "--stride", 0.2, *words, "--zest", 5)
    assert code == 0, error
    assert json.loads(printed)["runs"] == 1 + ('"her"' in text)


@pytest.mark.parametrize("command", ["train --config", "sweep", "sweep --dry-run"])
@pytest.mark.parametrize(
    ("task", "cause"), [("WrongSize", "spec.observation_size is 3"), ("Fumbled", "host_dots.py:")]
)
def test_a_task_of_wrong_shapes_is_refused_before_anything_is_written(
    task, cause, command, tmp_path, acdc
):
    """Planning the memory of a task without goals traces its `reset`."""
    (tmp_path / "study.toml").write_text(f'task = "host_dots:{task}"\npreset = "smoke"')
    code, _, error = acdc(*command.split(), "study.toml")
    assert code == 2 and cause in error and not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_a_reward_outside_the_declared_range_stops_the_first_epoch(tmp_path):
    remedy = (
        r"from 0 to 1 in epoch 1, outside its reward_range of -1 to 0.*= \(low, high\)` on Bonus"
    )
    with pytest.raises(SimulationError, match=remedy):
        train({"task": "host_dots:Bonus", "out": "bonus", **SMOKE})
    declared = train({"task": "host_dots:Declared", "out": "declared", **SMOKE})
    assert max(line["highest_reward"] for line in RunFolder(declared).read_metrics()) == 1


@pytest.mark.parametrize(
    ("lowest", "highest", "fails"),
    [(-0.1000001, 0.1000001, False), (-0.101, 0, True), (0, 0.101, True), ("inf", "-inf", False)],
)
def test_only_rounding_may_pass_the_declared_range(lowest, highest, fails):
    run = Run(Config("host_dots:Tenths", out="run", **SMOKE))
    results = dict.fromkeys(["critic_loss", "actor_loss", "dropped_episodes"], 0)
    results |= {"lowest_reward": lowest, "highest_reward": highest}
    with run.claimed():
        run.log({name: np.float32(value) for name, value in results.items()}, 1.0, 1.0)
    assert ("reward_range" in (run.failure or "")) == fails


@pytest.mark.parametrize(
    ("base", "body", "flags", "cause"),
    [
        ("Dot", "reward_range = 1.0", "", "reward_range is 1.0, and must be two numbers"),
        ("Dot", "reward_range = (None, 0)", "", "reward_range is (None, 0)"),
        ("Dot", "reward_range = (0, -1)", "", "reward_range is (0, -1)"),
        ("Dot", "spec = TaskSpec(2, 2, 2, horizon=1 / 0.1)", "", "spec.horizon must be an int"),
        ("Dot", "def sample_context(self, key): return {}", "", "must return one array"),
        ("Countdown", "def outcome(self, s): return 1.0, True, True", "", "return an Outcome"),
        ("Countdown", "def outcome(self, s): return Outcome(1.0, True, 1.0)", "", "be a bool"),
        ("Dot", "context_space = BoxedPoint().context_space", "--teacher random", "have (3,)"),
    ],
)
def test_a_slip_in_what_a_task_declares_is_named(base, body, flags, cause, tmp_path, acdc):
    header = "from acdc_envs import *\nfrom host_dots import Dot\nfrom probes import *"
    module = f"slip_{abs(hash(body))}"  # Python imports each name only once.
    (tmp_path / f"{module}.py").write_text(f"{header}\nclass Slip({base}):\n    {body}\n")
    code, _, error = acdc("train", f"{module}:Slip", "--preset", "smoke", *flags.split())
    assert code == 2 and cause in error
