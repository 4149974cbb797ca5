"""The ports against stock, and deliberately wrong ports against the same tests."""

import functools

import jax
import numpy as np
import pytest

from acdc_envs import make
from acdc_envs.registry import PORTS, TASKS
from acdc_envs.tasks.fetch.tasks import FetchPush
from acdc_envs.tasks.hand.manipulate import BlockFull
from acdc_experiments.fidelity import robots
from probes import FarGoals

SIGNIFICANCE = 1e-3
slow = functools.partial(pytest.param, marks=pytest.mark.slow)


class NearStarts(FetchPush):
    object_range = 0.1


class SlipperyBlock(BlockFull):
    def build_model(self):
        model = super().build_model()
        model.pair_friction[:, :2] = 0.1
        return model


@functools.cache
def stock_episodes(name, kind, episodes):
    task = make(name, "native")
    steps = task.spec.horizon if kind == "random" else 50
    actions = robots.open_loop_actions(kind, (episodes, steps, task.spec.action_size), seed=0)
    return robots.record_stock(task, actions)


def assert_behaves_as_stock(name, backend, kind):
    task, stock = make(name, backend), stock_episodes(name, kind, 64)
    ours, _ = robots.replay(task, stock)
    assert robots.tracking_error(task, ours, stock.obs) <= (5 if "hand" in name else 3)
    if kind == "random" and "reach" not in name:
        found = robots.compare_objects(task, ours, stock.obs)
        assert min(found["motion_p"], found["drop_p"]) > SIGNIFICANCE


@pytest.mark.parametrize("kind", ["random", "smooth"])
@pytest.mark.parametrize(
    "name",
    [
        "fetch_push",
        "hand_reach",
        *map(slow, ["fetch_reach", "fetch_slide", "fetch_pick_and_place"]),
        *map(slow, ["hand_block_full", "hand_egg_full", "hand_pen_rotate"]),
    ],
)
def test_open_loop_tracking(name, kind):
    assert_behaves_as_stock(name, "native", kind)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["random", "smooth"])
@pytest.mark.parametrize("name", ["fetch_push", "fetch_slide", "hand_reach", "hand_egg_full"])
def test_open_loop_tracking_on_mjx(name, kind):
    assert_behaves_as_stock(name, "mjx", kind)


@pytest.mark.parametrize(
    "name", [name if name in ("fetch_push", "hand_reach") else slow(name) for name in PORTS]
)
def test_starts_and_goals_are_distributed_as_stock_s(name):
    task = make(name, "native", **({"start_pool": 1024} if TASKS[name].spec.horizon > 50 else {}))
    assert min(robots.compare_resets(task, 256).values()) > SIGNIFICANCE


@pytest.mark.parametrize(("wrong", "test"), [(FarGoals, "goal_p"), (NearStarts, "start_p")])
def test_wrong_distributions_fail(wrong, test):
    assert robots.compare_resets(wrong(), 256)[test] < SIGNIFICANCE


@pytest.mark.slow
def test_a_wrong_model_fails_on_motion_and_on_drops():
    task, stock = SlipperyBlock(), stock_episodes("hand_block_full", "random", 64)
    found = robots.compare_objects(task, robots.replay(task, stock)[0], stock.obs)
    assert max(found["motion_p"], found["drop_p"]) < SIGNIFICANCE


def test_tracking_error_is_in_millimetres():
    stock = stock_episodes("fetch_push", "smooth", 64).obs
    shifted = jax.tree.map(lambda field: field + 0.004 / np.sqrt(3), stock)
    assert robots.tracking_error(make("fetch_push"), shifted, stock) == pytest.approx(4)
