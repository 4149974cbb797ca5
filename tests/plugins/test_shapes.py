from pathlib import Path

import jax.numpy as jnp
import pytest

from acdc_envs import TaskSpec, UsageError, make
from acdc_envs.physics.native import NativePhysics
from acdc_envs.plugins.shapes import require_shapes, shape_problem
from probes import Countdown, Point


class WrongSize(Point):
    spec = TaskSpec(observation_size=4, goal_size=3, action_size=3, horizon=8)


class Unbatched(Point):
    def distance(self, achieved, desired):
        return jnp.linalg.norm(achieved - desired)


class WrongAxis(Point):
    def reward(self, achieved, desired):
        return -jnp.linalg.norm(achieved - desired, axis=0)


class Growing(Point):
    def step(self, state, action):
        return super().step(state, action)._replace(sim=action)


class Branching(Point):
    def step(self, state, action):
        return state if action[0] > 0 else super().step(state, action)


class Forgetful(Point):
    def step(self, state, action):
        super().step(state, action)


class RowOfRewards(Countdown):
    def outcome(self, state):
        return super().outcome(state)._replace(reward=jnp.ones(1))


class StartsFromAPythonNumber(Point):
    def reset(self, key, context):
        return super().reset(key, context)._replace(sim=0)

    def step(self, state, action):
        return state._replace(sim=state.sim + action[0])


def line_of(method, below=0):
    code = method.__code__
    return f"{Path(code.co_filename).name}:{code.co_firstlineno + below}"


@pytest.mark.parametrize(
    ("faulty", "place", "cause"),
    [
        (WrongSize, line_of(Point.reset), "the shape (3,), and spec.observation_size is 4"),
        (Unbatched, line_of(Unbatched.distance), "distance gives shape () for goals of shape"),
        (WrongAxis, line_of(WrongAxis.reward), "reward gives shape (3,) for goals of shape (4, 3)"),
        (Growing, line_of(Growing.step), "state.sim as float32[3]"),
        (Branching, line_of(Branching.step, 1), "TracerBoolConversionError"),
        (Forgetful, line_of(Forgetful.step), "step must return a State"),
        (RowOfRewards, line_of(RowOfRewards.outcome), "reward has shape (1,)"),
    ],
)
def test_a_slip_is_named_with_its_line(faulty, place, cause):
    name = f"{__name__}:{faulty.__name__}"
    with pytest.raises(UsageError) as refusal:
        require_shapes(make(name))
    for part in (f"{place}: ", cause, f"acdc check {name}"):
        assert part in str(refusal.value)


@pytest.mark.parametrize(
    "name", ["probes:Point", "probes:Countdown", f"{__name__}:StartsFromAPythonNumber"]
)
def test_a_task_that_trains_passes(name):
    assert shape_problem(make(name)) is None


def test_an_agent_without_replay_needs_no_batched_reward():
    assert shape_problem(make(f"{__name__}:Unbatched"), replayed=False) is None


def test_physics_is_not_traced_and_is_left_whole(monkeypatch):
    monkeypatch.setattr(
        NativePhysics, "advance", lambda *_, **__: pytest.fail("physics was traced")
    )
    task = make("probes:FarGoals", "native")
    assert shape_problem.__wrapped__(task) is None
    assert task.physics.advance.__func__ is NativePhysics.advance


def test_a_built_in_task_is_not_traced(monkeypatch):
    monkeypatch.setattr("jax.eval_shape", lambda *_: pytest.fail("a built-in task was traced"))
    shape_problem.cache_clear()
    require_shapes(make("point_mass"))
