import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acdc_envs import make, rotations
from acdc_envs.adapters.stock import make_stock
from acdc_envs.registry import PORTS


def goal_pairs(task, count=256):
    """Pairs at distances on both sides of the thresholds. Every fourth differs only in Euler z."""
    rng, size = np.random.default_rng(0), task.spec.goal_size
    scale = 10 ** rng.uniform(-1.5, 0.5, (count, 1))
    desired = rng.uniform(0, 1, (count, size))
    achieved = desired + scale * task.tolerance * rng.normal(size=(count, size)) / np.sqrt(size)
    if size == 7:
        angles = rng.uniform(-1.4, 1.4, (count, 3)) * [2, 1, 2]
        error = 0.1 * scale * rng.normal(size=(count, 3))
        error[::4] = [0, 0, 1]
        for pose, turns in ((desired, angles), (achieved, angles + error)):
            pose[:, 3:] = Rotation.from_euler("XYZ", turns).as_quat(scalar_first=True)
        achieved[5::8, 3:] *= -1
    return np.float32(achieved), np.float32(desired)


def stock_rewards(task, *batches):
    with make_stock(task) as env:
        reward = env.unwrapped.compute_reward
        return [reward(np.float64(achieved), np.float64(goal), {}) for achieved, goal in batches]


@pytest.mark.parametrize("reward_type", ["sparse", "dense"])
@pytest.mark.parametrize("name", PORTS)
def test_a_batch_s_rewards_are_stock_s_row_by_row(name, reward_type):
    task = make(name, "native", reward_type=reward_type)
    achieved, desired = goal_pairs(task)
    expected = np.array(stock_rewards(task, *zip(achieved, desired, strict=True)))
    assert reward_type == "dense" or -0.95 < expected.mean() < -0.05
    for size in (1, 2, 3, 256):
        ours = task.replay_reward(achieved[:size], desired[:size])
        np.testing.assert_allclose(
            ours, expected[:size], atol=1e-3 * (task.spec.goal_size == 7), rtol=1e-4
        )


@pytest.mark.parametrize("name", ["hand_pen_rotate", "hand_pen_full"])
def test_the_legacy_pen_reward_is_stock_s_faulty_batched_one(name):
    legacy, correct = make(name, "native", pen_reward="legacy"), make(name, "native")
    pairs = goal_pairs(legacy)
    np.testing.assert_array_equal(legacy.replay_reward(*pairs), stock_rewards(legacy, pairs)[0])
    assert (legacy.replay_reward(*pairs) != correct.replay_reward(*pairs)).sum() > 30
    np.testing.assert_array_equal(legacy.success(*pairs), correct.success(*pairs))


def test_no_pose_meets_the_pen_s_goals_whose_sign_stock_s_euler_angles_flip():
    """The poses tried are the goal's own, and a grid of every way in which the pen can point."""
    task = make("hand_pen_rotate")
    goals = np.array(jax.vmap(task.sample_context)(jax.random.split(jax.random.key(0), 20_000)))
    angles = Rotation.from_quat(goals[:, 3:], scalar_first=True).as_euler("XYZ")
    again = Rotation.from_euler("XYZ", angles).as_quat(scalar_first=True)
    is_flipped = (again * goals[:, 3:]).sum(axis=1) < 0
    is_hopeless = is_flipped & (np.abs(angles[:, 0]) < np.pi - 0.1)
    assert 0.06 < is_hopeless.mean() < 0.08
    own = stock_rewards(task, *zip(goals[:300], goals[:300], strict=True))
    np.testing.assert_array_equal(own, -1.0 * is_flipped[:300])

    x, y = np.meshgrid(np.arange(-3.14, 3.15, 0.02), np.arange(-1.57, 1.58, 0.02))
    grid = Rotation.from_euler("XY", np.c_[x.ravel(), y.ravel()]).as_quat(scalar_first=True)
    poses = np.float32(np.pad(grid, ((0, 0), (3, 0))))
    can_meet = jax.jit(lambda goal: task.success(poses, goal).any())
    assert not any(map(can_meet, goals[is_hopeless][:50]))
    assert all(map(can_meet, goals[~is_flipped][:50]))


def test_rotations_match_scipy():
    a, b = Rotation.random(100, rng=0), Rotation.random(100, rng=1)
    qa, qb = (np.float32(turn.as_quat(scalar_first=True)) for turn in (a, b))
    for ours, expected in [
        (rotations.multiply(qa, rotations.conjugate(qb)), a * b.inv()),
        (rotations.from_euler(a.as_euler("XYZ")), a),
        (rotations.from_rotation_vector(a.as_rotvec()), a),
    ]:
        assert (
            Rotation.from_quat(np.array(ours), scalar_first=True).approx_equal(expected, 1e-5).all()
        )
    np.testing.assert_allclose(jax.jit(rotations.to_euler)(qa), a.as_euler("XYZ"), atol=1e-4)
