import jax
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from acdc_envs import FetchPush, Observation, Symmetry, UsageError, make
from acdc_envs.tasks.fetch.model import OBJECT_JOINT
from acdc_experiments.fidelity.scripted import push
from acdc_jax import Batch, Config
from acdc_jax.core.data import NStep
from acdc_jax.episodes.playing import episode_keys, play
from acdc_jax.features.mirroring import mirrored


def reflect(values, reflection):
    return values * reflection.signs + reflection.offsets


def pushed_aslant(obs):
    """The scripted push, with a drift that makes the block turn."""
    return push(obs) + np.float32([0.1, 0.1, 0, 0])


def random_obs(seed, size=8):
    rng = np.random.default_rng(seed)
    return Observation(*(rng.normal(size=(size, width)).astype("f") for width in (25, 3, 3)))


@pytest.mark.parametrize("axis", [0, 1])
def test_mirrored_actions_from_a_mirrored_start_give_the_mirrored_episode(axis):
    task = make("fetch_push", "native")
    mirror, address = task.symmetry.mirrors[axis], task.model.joint(OBJECT_JOINT).qposadr[0]
    states = list(play(task, pushed_aslant, episode_keys(32, seed=0)))[:25]
    block = reflect(states[0].obs.achieved_goal, mirror.goal)
    qpos = states[0].sim.qpos.at[:, address : address + 2].set(block[:, :2])
    image = states[0]._replace(sim=states[0].sim._replace(qpos=qpos))
    step, seen = jax.jit(jax.vmap(task.step)), []
    for state in states[:-1]:
        image = step(image, reflect(pushed_aslant(state.obs), mirror.action))
        seen.append(image.obs.observation)

    expected = reflect(np.array([s.obs.observation for s in states[1:]]), mirror.observation)
    assert np.median(np.abs(seen - expected)[-1, :, :6].max(axis=1)) < 0.01
    # Positions and linear velocities. Open-loop, the block's turning is too chaotic to compare.
    for column in (0, 1, 2, 3, 4, 6, 7, 8, 14, 15, 16, 20, 21, 22):
        pair = np.array(seen)[..., column].ravel(), expected[..., column].ravel()
        assert np.corrcoef(*pair)[0, 1] > 0.9


@pytest.mark.parametrize("axis", [0, 1])
def test_the_block_s_turn_and_spin_are_mirrored_as_rotations_are(axis):
    task, rng = make("fetch_push", "native"), np.random.default_rng(axis)
    start, flip = jax.jit(task.start)(jax.random.key(0)), np.diag(1 - 2 * np.eye(3)[axis])

    def turning_of(turn, spin):
        qpos = start.sim.qpos.at[-5:].set(np.r_[2, turn.as_quat(scalar_first=True)])
        sim = start.sim._replace(qpos=qpos, qvel=start.sim.qvel.at[-3:].set(spin.as_rotvec()))
        return jax.jit(task.step)(start._replace(sim=sim), np.zeros(4)).obs.observation

    turns = [Rotation.from_rotvec(rng.uniform(0.2, 0.8, 3)) for _ in range(2)]
    image = turning_of(*(Rotation.from_matrix(flip @ turn.as_matrix() @ flip) for turn in turns))
    expected = reflect(turning_of(*turns), task.symmetry.mirrors[axis].observation)
    columns = np.r_[11:14, 17:20]
    np.testing.assert_allclose(image[columns], expected[columns], atol=1e-4)


def test_a_batch_holds_each_image_equally_often_and_keeps_its_rewards():
    task, obs = make("fetch_push"), jax.tree.map(lambda x: x[[0] * 8], random_obs(0))
    batch = Batch(obs, np.ones((8, 4)), -np.ones(8), obs, NStep(np.zeros((8, 1)), np.ones(8), obs))
    images = mirrored(batch, task.symmetry.mirrors)
    assert images.action[:, :2].tolist() == [[1, 1], [-1, 1], [1, -1], [-1, -1]] * 2
    for other in (images.next_obs, images.bootstrap_obs):
        jax.tree.map(np.testing.assert_array_equal, images.obs, other)
    assert len(np.unique(images.obs.desired_goal, axis=0)) == 4
    np.testing.assert_allclose(task.distance(*images.obs[1:]), task.distance(*obs[1:]), 1e-5)


def test_mirrors_are_refused_on_a_task_that_has_none():
    with pytest.raises(UsageError, match="has none"):
        Config("hand_reach", mirror=True)


class Lopsided(FetchPush):
    symmetry = Symmetry()


def test_a_subclass_of_push_keeps_the_mirrors_unless_it_gives_them_up():
    assert Config("probes:PushSeenFromItsGoal")["mirror"] and not Config(Lopsided)["mirror"]
