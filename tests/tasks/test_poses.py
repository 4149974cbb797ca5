"""The Hand's inputs for poses, and its changes in state, against SciPy's rotations."""

import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acdc_envs import Observation, make
from acdc_envs.tasks.hand import poses

COUNT = 48
RNG = np.random.default_rng(0)
SPINS = Rotation.from_rotvec(RNG.uniform(-np.pi, np.pi, (COUNT, 1)) * [0, 0, 1])
END_OVER_END = Rotation.from_rotvec(np.arange(COUNT)[:, None] % 2 * [np.pi, 0, 0])
OF_A_CUBE = Rotation.concatenate([Rotation.create_group("O")] * 2)
OF_A_SPINDLE = SPINS * END_OVER_END


def rotation(quats):
    return Rotation.from_quat(quats, scalar_first=True)


def quats(rotations):
    """SciPy keeps a product's sign, on which the benchmark's angle depends."""
    return rotations.as_quat(scalar_first=True)


def random_observations(seed=0):
    rng = np.random.default_rng(seed)
    pose, goal = (
        np.c_[rng.normal([1, 0.87, 0.17], 0.02, (COUNT, 3)), quats(Rotation.random(COUNT, rng=rng))]
        for _ in range(2)
    )
    return Observation(np.c_[rng.normal(size=(COUNT, 54)), pose], pose, goal)


def relabelled(obs, turns):
    """The same scene, after the axes of the object and its goal are renamed by `turns`."""
    pose, goal = (np.c_[one[:, :3], quats(rotation(one[:, 3:]) * turns)] for one in obs[1:])
    spin = turns.inv().apply(obs.observation[:, 51:54])
    return Observation(np.c_[obs.observation[:, :51], spin, pose], pose, goal)


def inputs(name, obs):
    task = make(name, "native", pose_inputs=True)
    return np.hstack(jax.jit(jax.vmap(task.network_inputs))(obs))


@pytest.mark.parametrize(
    ("name", "symmetries", "others"),
    [
        ("hand_block_full", OF_A_CUBE, SPINS),
        ("hand_egg_full", OF_A_SPINDLE, OF_A_CUBE),
        ("hand_pen_rotate", OF_A_SPINDLE, OF_A_CUBE),
    ],
)
def test_the_inputs_are_invariant_to_the_shape_s_symmetries_and_no_others(name, symmetries, others):
    obs = random_observations()
    with jax.enable_x64():
        seen, same, different = (
            inputs(name, one) for one in (obs, relabelled(obs, symmetries), relabelled(obs, others))
        )
    np.testing.assert_allclose(same, seen, atol=1e-11)
    assert np.mean(np.abs(different - seen).max(axis=1) > 0.01) > 0.6


def test_the_pen_s_inputs_ignore_the_goal_s_turn_about_the_pen():
    obs = random_observations()
    spun = obs._replace(desired_goal=relabelled(obs, SPINS).desired_goal)
    np.testing.assert_allclose(*(inputs("hand_pen_rotate", one) for one in (obs, spun)), atol=1e-4)


def test_the_turn_is_in_the_world_s_frame_and_keeps_the_quaternion_s_sign():
    _, pose, goal = random_observations()
    turn = jax.jit(jax.vmap(poses.turn_inputs))
    given, flipped = (np.array(turn(pose[:, 3:], sign * goal[:, 3:])) for sign in (1, -1))
    reached = Rotation.from_rotvec(given[:, :3]) * rotation(pose[:, 3:])
    assert reached.approx_equal(rotation(goal[:, 3:]), atol=1e-4).all()
    benchmark = make("hand_egg_rotate", "native").distance(pose, goal)
    np.testing.assert_allclose(given[:, 3], benchmark, atol=1e-4)
    np.testing.assert_allclose(given[:, 3] + flipped[:, 3], 2 * np.pi, atol=1e-4)


@pytest.mark.parametrize("name", ["hand_egg_full", "hand_pen_full"])
def test_the_inputs_have_a_gradient_at_the_goal(name):
    task = make(name, "native", pose_inputs=True)
    obs = jax.tree.map(lambda field: field[0], random_observations())
    at_goal = obs._replace(desired_goal=obs.achieved_goal)
    gradient = jax.jit(jax.grad(lambda obs: task.network_inputs(obs)[1].sum()))(at_goal)
    assert np.isfinite(gradient.achieved_goal).all() and gradient.achieved_goal.any()


@pytest.mark.parametrize("name", ["hand_egg_full", "probes:Point"])
def test_applying_a_change_gives_the_state_that_it_was_measured_to(name):
    task, obs, later = make(name, "native"), random_observations(1), random_observations(2)
    if name == "probes:Point":
        obs, later = jax.tree.map(lambda field: field[:, -3:], (obs, later))
    there = jax.jit(jax.vmap(lambda a, b: task.apply_change(a, task.state_change(a, b))))
    reached = there(obs, later)
    np.testing.assert_allclose(np.hstack(reached[:2]), np.hstack(later[:2]), atol=1e-4)
    np.testing.assert_allclose(reached.desired_goal, obs.desired_goal, atol=1e-6)


def test_a_change_is_invariant_too_and_a_small_turn_is_its_rotation_vector():
    task, obs = make("hand_block_full", "native"), random_observations()
    turn = RNG.normal(0, 0.03, (COUNT, 3))
    quat = quats(Rotation.from_rotvec(turn) * rotation(obs.achieved_goal[:, 3:]))
    pose = np.c_[obs.achieved_goal[:, :3], quat]
    later = Observation(np.c_[obs.observation[:, :54], pose], pose, obs.desired_goal)
    change = jax.jit(jax.vmap(task.state_change))
    np.testing.assert_allclose(change(obs, later)[:, -3:], turn, atol=1e-4)
    renamed = change(relabelled(obs, OF_A_CUBE), relabelled(later, OF_A_CUBE))
    np.testing.assert_allclose(renamed, change(obs, later), atol=1e-5)


@pytest.mark.parametrize("name", ["hand_egg_full", "hand_pen_full"])
def test_a_waypoint_lies_on_the_way_to_the_goal_and_is_the_goal_once_that_is_near(name):
    task = make(name, "native", waypoint_angle=1.5)
    _, pose, goal = random_observations()
    waypoint = np.array(jax.jit(task.waypoint_towards)(pose, goal))

    def angle(a, b):
        if "egg" in name:
            return 2 * np.arccos((a[:, 3:] * b[:, 3:]).sum(axis=1).clip(-1, 1))
        a, b = (rotation(one[:, 3:]).apply([0, 0, 1]) for one in (a, b))
        return np.arccos((a * b).sum(axis=1).clip(-1, 1))

    whole = angle(pose, goal)
    assert 0 < np.mean(whole < 1.5) < 1
    np.testing.assert_allclose(angle(pose, waypoint), np.minimum(whole, 1.5), atol=2e-3)
    np.testing.assert_allclose(angle(waypoint, goal), np.maximum(whole - 1.5, 0), atol=2e-3)
    np.testing.assert_allclose(waypoint[:, :3], goal[:, :3], atol=1e-6)
    assert task.success(waypoint, waypoint).all()


def test_a_tighter_tolerance_changes_the_training_reward_and_not_success():
    task = make("hand_egg_full", "native", tolerance_share=0.5)
    goal = np.tile([1, 0.87, 0.17, 1, 0, 0, 0], (4, 1))
    turns = Rotation.from_rotvec(np.outer([0.04, 0.06, 0, 0], [1, 0, 0]))
    pose = np.c_[goal[:, :3] + np.outer([0, 0, 0.004, 0.006], [0, 1, 0]), quats(turns)]
    assert task.replay_reward(pose, goal).tolist() == [0, -1, 0, -1]
    assert task.success(pose, goal).all() and not task.reward(pose, goal).any()


def test_evaluation_logs_the_drops_and_the_median_distance():
    goal = np.tile([1, 0.87, 0.17, 1, 0, 0, 0], (4, 1))
    pose = goal - np.outer([0, 0.01, 0.03, 0.15], np.arange(7) == 2)
    logged = make("hand_egg_full", "native").evaluation_metrics(Observation(pose, pose, goal))
    assert logged == pytest.approx({"drop_share": 0.25, "median_final_distance": 0.2})


def test_hand_reach_logs_success_by_the_finger_that_meets_the_thumb():
    task = make("hand_reach", "native")
    goals = np.array(jax.vmap(task.sample_context)(jax.random.split(jax.random.key(0), 64)))
    tips = goals.reshape(-1, 5, 3)
    gaps = np.linalg.norm(tips[:, :4] - tips[:, 4:], axis=-1)
    is_ring = (gaps.argmin(axis=1) == 2) & (gaps.min(axis=1) < 0.011)
    logged = task.evaluation_metrics(Observation(goals, goals + is_ring[:, None], goals))
    rates = [logged[f"{name}_finger_success"] for name in ("first", "middle", "ring", "little")]
    assert rates == [1, 1, 0, 1]
