"""Stacking can be done, and nothing else counts as a stack."""

import jax
import mujoco
import numpy as np
import pytest

from acdc_envs import FetchStack, make
from acdc_jax.policy.scoring import episode_keys, play

UP = np.array([0, 0, 1])


def scripted(obs, lets_go=True):
    """Descend on the block with open fingers, carry it over the base, lower it, open and rise."""
    seen = np.asarray(obs.observation)
    grip, block, base = seen[:, :3], seen[:, 3:6], seen[:, 25:28]

    def near(one, other, metres):
        return np.linalg.norm(one - other, axis=1, keepdims=True) < metres

    is_held = near(grip, block, 0.02) & (seen[:, 9:11].sum(axis=1, keepdims=True) < 0.055)
    is_set = near(block, base + 0.05 * UP, 0.008) & lets_go
    stages = [
        (is_set, grip + 0.02 * UP * ~is_held),
        (is_held & near(block[:, :2], base[:, :2], 0.006), grip + base + 0.05 * UP - block),
        (is_held & (block - base > 0.055)[:, 2:], grip + base + 0.07 * UP - block),
        (is_held, grip + 0.04 * UP),
        (near(grip[:, :2], block[:, :2], 0.01), block),
    ]
    move = (np.select(*zip(*stages, strict=True), block + 0.08 * UP) - grip) / 0.04
    move /= np.maximum(np.abs(move).max(axis=1, keepdims=True), 1)
    opening = np.where(near(grip, block, 0.02) & ~is_set, -1, 1)
    return np.c_[move, opening].astype("f")


def episodes(policy, backend="native", count=32):
    task = make("fetch_stack", backend)
    states = list(play(task, policy, episode_keys(count, 0)))
    return task, states, np.array([task.success(*state.obs[1:]) for state in states])


def touching(task, qpos):
    """The contacts that C MuJoCo finds for the blocks."""
    data = mujoco.MjData(task.model)
    data.qpos = qpos
    mujoco.mj_forward(task.model, data)
    pairs = {tuple(sorted(task.model.geom(g).name for g in pair)) for pair in data.contact.geom}
    return {pair for pair in pairs if pair[0].startswith("object")}


@pytest.mark.parametrize("backend", ["native", pytest.param("mjx", marks=pytest.mark.slow)])
def test_a_script_stacks_the_blocks_and_then_only_they_and_the_table_touch(backend):
    task, states, success = episodes(scripted, backend, 32 if backend == "native" else 4)
    assert not success[:10].any() and success[-1].all()
    for step, episode in np.argwhere(success)[::7]:
        contacts = touching(task, states[step].sim.qpos[episode])
        assert contacts == {("object0", "object1"), ("object1", "table0")}
    first = np.asarray(states[0].obs.achieved_goal)
    assert np.linalg.norm(first[:, :2], axis=1).min() >= 0.1 and np.abs(first[:, 2]).max() < 1e-4


def test_numpy_goals_with_more_freedom_than_is_desired_are_a_success():
    assert make("fetch_stack", "native").success(np.r_[0, 0, 0.05, 0.2], np.r_[0, 0, 0.05, 0.1])


def test_a_block_that_is_held_in_place_is_no_success():
    _, states, success = episodes(lambda obs: scripted(obs, lets_go=False))
    np.testing.assert_allclose(states[-1].obs.achieved_goal[:, :3], [0.05 * UP] * 32, atol=0.01)
    assert not success.any()


@pytest.mark.parametrize(
    ("offset", "fall", "stacked"),
    [
        ((0.01, -0.01, 0.05), 0, True),
        ((0.05, 0, 0), 0, False),  # Beside the base.
        ((0.026, 0, 0.05), 0, False),  # About to tip.
        ((0, 0, 0.06), 0.3, False),  # On its way down.
    ],
)
def test_only_a_block_at_rest_on_the_base_counts(offset, fall, stacked):
    task = make("fetch_stack", "native")
    first = jax.jit(task.reset)(jax.random.key(0), np.array([1.2, 0.6, 0.425]))
    qpos, qvel = np.array(first.sim.qpos), np.array(first.sim.qvel)
    qpos[-14:-11], qvel[-10] = qpos[-7:-4] + offset, -fall
    state = task._observe(task.physics.initial(qpos=qpos, qvel=qvel), first.obs.desired_goal)
    assert task.outcome(state)[:2] == (stacked - 1, stacked)


def test_its_mirrors_map_episodes_to_episodes():
    task = make("fetch_stack", "native")
    first = jax.jit(task.reset)(jax.random.key(0), np.array([1.2, 0.6, 0.425]))
    for axis, mirror in enumerate(task.symmetry.mirrors):
        qpos, qvel = np.array([first.sim.qpos] * 2), np.array([first.sim.qvel] * 2)
        for at in (axis - 14, axis - 7):
            qpos[1, at] = 2 * first.obs.observation[axis] - qpos[0, at]
        qvel[:, -12:] = np.random.default_rng(0).normal(0, 0.1, 12)
        flip = np.where(np.arange(3) == axis, -1, 1)
        qvel[1, -12:] *= np.r_[flip, -flip, flip, -flip]
        one, image = (
            task._observe(task.physics.initial(qpos=q, qvel=v), first.obs.desired_goal).obs
            for q, v in zip(qpos, qvel, strict=True)
        )
        parts = mirror.observation, mirror.goal, mirror.goal
        for ours, theirs, (signs, offsets) in zip(one, image, parts, strict=True):
            np.testing.assert_allclose(signs * ours + offsets, theirs, atol=5e-4)

    class Edited(FetchStack):
        def edit_model(self, spec):
            super().edit_model(spec)

    assert not Edited().symmetry.mirrors
