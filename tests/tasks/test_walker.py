"""The walker against Box2D."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acdc_envs import make, make_gymnasium
from acdc_envs.tasks.walker import body, physics, tasks
from acdc_envs.tasks.walker.track import Track
from acdc_experiments.fidelity.box2d_walker import Box2dWalker
from acdc_jax import load_policy
from acdc_jax.episodes.playing import episode_keys

TASK = make("walker_trivial")
POLICY = Path(__file__).parents[1] / "fixtures" / "walker_policy.npz"
ENVS, STEPS = 24, 150
# For nine steps in ten, the largest error of any part: in metres or radians, and those a second.
TOLERANCES = {
    "flight": (0.005, 0.001),
    "standing": (0.005, 0.05),
    "walking": (0.01, 0.1),
    "blocked": (0.005, 0.05),  # Every step before a stump that is too high.
    "stump": (0.02, 0.25),  # Only steps that touch a stump's side. Many are kicks.
}


def heights(rng, mean):
    return 14 / 30 * rng.normal(mean, 0.1, 177).clip(0.05)


def stand(walker, rng):
    """Astride, with the hull level."""
    seen = walker.observation()
    lag = np.array([0.6, 0.8, -0.4, 0.8]) - seen[[4, 6, 9, 11]] + seen[0] * np.array([1, 0, 1, 0])
    return (lag / 2 + rng.normal(0, 0.02, 4)).clip(-1, 1)


def lift(walker, height):
    for part in walker.parts:
        part.position += (0, height)


def touches_a_side(walker):
    contacts = [edge.contact for part in walker.parts for edge in part.contacts]
    # A normal points into its manifold's memory, so the manifolds must outlive the reading.
    manifolds = [contact.worldManifold for contact in contacts if contact.touching]
    return any(abs(manifold.normal.x) > 0.5 for manifold in manifolds)


@functools.cache
def recording(scene):
    """Box2D's steps, [environments, steps]. Each scene is checked to be what its name says."""
    policy, rows = load_policy(POLICY), []
    for env in range(ENVS):
        rng = np.random.default_rng(env)
        mean = {"blocked": 2.5, "stump": 1 + env % 3 * 0.75}.get(scene, 0)
        track = heights(rng, mean), env / 6 + 0.01
        walker = Box2dWalker(*track)
        walks = scene in ("walking", "blocked", "stump")
        for _ in range(2000 if walks else 20):
            walker.step(policy(walker.observation()) if walks else stand(walker, rng))
            if walker.pose[2::2, 0].max() > 8.3:
                break
        lift(walker, 60 * (scene == "flight"))
        for _ in range(STEPS):
            action = policy(walker.observation()) if walks else stand(walker, rng)
            action = rng.uniform(-1, 1, 4) if scene == "flight" else action
            before = walker.pose, walker.velocity
            is_live = not any(edge.contact.touching for edge in walker.parts[0].contacts)
            reward, ended = walker.step(action)
            seen = walker.observation()
            after = walker.pose, walker.velocity, seen, reward, is_live and not ended
            counts = {
                "flight": not seen[[8, 13]].any(),
                "standing": seen[[8, 13]].all() and np.abs(walker.velocity[0]).max() < 0.5,
                "walking": walker.velocity[0, 0] > 1,
                "blocked": True,
                "stump": touches_a_side(walker),
            }[scene]
            rows.append((*before, action, *track, *after[:-1], after[-1] and counts))
    return [
        np.reshape(field, (ENVS, STEPS, *np.shape(field[0]))) for field in zip(*rows, strict=True)
    ]


def replay(pose, velocity, action, stumps, gap):
    """Our step from each of Box2D's states. Only the solver's first guess is carried along."""

    def step(walk, given):
        motion = walk.motion._replace(pose=given[0], velocity=given[1], touching=jnp.zeros(5, bool))
        state = TASK.step(tasks.State(walk._replace(motion=motion), start.obs), given[2])
        return state.sim, state

    start = TASK.start(jax.random.key(0))
    walk = start.sim._replace(track=Track(stumps[0], gap[0]))
    return jax.lax.scan(step, walk, (pose, velocity, action))[1]


REPLAY = jax.jit(jax.vmap(replay))


def errors(scene, stepper=REPLAY):
    *given, pose, velocity, seen, reward, counts = recording(scene)
    assert counts.sum() > 200
    ours = jax.device_get(stepper(*given))
    pairs = {
        "pose": (ours.sim.motion.pose, pose),
        "velocity": (ours.sim.motion.velocity, velocity),
        "observation": (ours.obs.observation, seen),
        "reward": (ours.sim.reward, reward),
    }
    return {
        name: np.percentile(np.abs(a - b).reshape(ENVS, STEPS, -1).max(-1)[counts], [50, 90])
        for name, (a, b) in pairs.items()
    }


def agrees(found, scene):
    pose, velocity = TOLERANCES[scene]
    return found["pose"][1] < pose and found["velocity"][1] < velocity


@pytest.mark.parametrize("scene", TOLERANCES)
def test_single_steps_agree_with_box2d(scene):
    found = errors(scene)
    assert agrees(found, scene), found
    assert found["velocity"][0] < 0.01 and found["observation"][0] < 0.01 > found["reward"][0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "name", "wrong", "scene"),
    [
        (body, "MOTOR_TORQUE", 72.0, "walking"),
        (body, "MOTOR_SPEEDS", np.array([4.0, 4, 4, 4]), "flight"),
        (physics, "_FRICTION", np.hypot(0.2, 2.5), "walking"),
        (physics, "_FRICTION", 0.2 * 2.5, "walking"),
        (body, "MOTOR_TORQUE", 72.0, "stump"),
        (physics, "_FRICTION", 0.2 * 2.5, "stump"),
    ],
)
def test_a_wrong_motor_or_friction_rule_does_not(module, name, wrong, scene, monkeypatch):
    monkeypatch.setattr(module, name, wrong)
    found = errors(scene, jax.jit(jax.vmap(lambda *given: replay(*given))))
    assert not agrees(found, scene), found


@pytest.mark.parametrize("scene", ["walking", "stump"])
def test_the_shins_touch_when_box2d_s_do(scene):
    *given, _, _, seen, _, counts = recording(scene)
    same = np.array(REPLAY(*given).obs.observation)[..., [8, 13]] == seen[..., [8, 13]]
    assert same[counts].mean() > 0.99


def test_episodes_end_where_box2d_s_do():
    """A hull in any attitude, about the start, the stumps and the finish."""
    rng, poses, expected = np.random.default_rng(0), [], []
    walker = Box2dWalker(stumps := heights(rng, 4), 2)
    hull = walker.parts[0]
    for x in rng.choice([0, 11, 190 * 14 / 30], 1000) + rng.uniform(-2, 2, 1000):
        hull.transform = (x, rng.uniform(0.5, 3)), rng.uniform(-3, 3)
        poses.append(walker.pose)
        for _ in range(2):  # With no time to pass, Box2D only looks for contacts.
            walker.world.contactManager.FindNewContacts()
            walker.world.Step(0, 0, 0)
        touches = any(edge.contact.touching for edge in hull.contacts)
        expected.append((touches, touches or x < 0, x > 190 * 14 / 30))
    touches, fell, finished = np.transpose(expected)
    track = Track(jnp.array(stumps), jnp.array(2.0))

    def judge(pose):
        touch = physics._hull_touches(pose[0], pose[0], track)
        walk = tasks.Walk(physics.Motion.of(pose, pose, jnp.full(5, touch)), track, 0.0, 0.0)
        return touch, TASK.outcome(tasks.State(walk, ())).terminated

    found, ended = jax.jit(jax.vmap(judge))(np.array(poses))
    assert min(touches.mean(), (fell & ~touches).mean(), (finished & ~fell).mean()) > 0.05
    assert np.mean(found == touches) > 0.995 and np.mean(ended == (fell | finished)) > 0.995


def test_the_masses_and_the_start_are_box2d_s():
    walker = Box2dWalker([], 1)
    inertias = [(p.mass, p.inertia - p.mass * p.localCenter.lengthSquared) for p in walker.parts]
    np.testing.assert_allclose(body.INERTIA[:, 1:], inertias, 1e-5)
    states = jax.jit(jax.vmap(TASK.start))(episode_keys(500, 0))
    seen = np.array(states.obs.observation)[:, :22]  # The last two rays may meet a stump.
    ends = np.sort([Box2dWalker([], 1, push).observation()[:22] for push in (-5, 5)], axis=0)
    np.testing.assert_allclose([seen.min(0), seen.max(0)], ends, atol=3e-3)
    np.testing.assert_allclose([seen[:, 2].min(), seen[:, 2].max()], ends[:, 2], atol=1e-4)
    np.testing.assert_allclose(states.sim.motion.pose[0], walker.pose, atol=1e-5)


def test_the_lidar_agrees_on_any_track():
    rng, lidar = np.random.default_rng(0), jax.jit(Track.lidar)
    for gap in (0.01, 0.3, 1.5, 6):
        stumps = heights(rng, rng.uniform(0, 4))
        walker = Box2dWalker(stumps, gap)
        for x, y in rng.uniform((0, stumps.max()), (95, 5), (200, 2)):
            walker.parts[0].position = x, y
            ours = lidar(Track(stumps, gap), complex(x, y))
            np.testing.assert_allclose(ours, walker.observation()[14:], atol=1e-3)


def test_stumps_and_contexts_are_as_stated():
    track = Track.draw(jax.random.key(0), jnp.array([2.0, -1.0]))
    assert track.gap == pytest.approx(0.01)
    np.testing.assert_allclose(
        [track.heights.mean(), track.heights.std()], [0.933, 0.047], atol=0.01
    )
    np.testing.assert_allclose(Track.draw(jax.random.key(0), -jnp.ones(2)).heights, 0.7 / 30, 1e-6)
    assert np.array(TASK.context_space[:2]).tolist() == [[-3, 0], [3, 6]]
    assert np.array(make("walker_infeasible").context_space[:2]).tolist() == [[0, 0], [9, 6]]
    assert TASK.test_contexts[[0, 9, 33, 99]].tolist() == [[0, 0], [0, 6], [1, 2], [3, 6]]


def fall(step):
    """The steps, the return and the last reward of a limp walker."""
    rewards, ended = [], False
    while not ended and len(rewards) < 300:
        reward, ended = step(np.zeros(4, np.float32))
        rewards.append(reward)
    return len(rewards), sum(rewards), rewards[-1]


def put_into_box2d(motion, walker):
    poses, velocities = np.array(motion.pose).tolist(), np.array(motion.velocity).tolist()
    for part, (x, y, angle), (vx, vy, spin) in zip(walker.parts, poses, velocities, strict=True):
        part.angle = angle
        part.position += (x - part.worldCenter.x, y - part.worldCenter.y)
        part.linearVelocity, part.angularVelocity = (vx, vy), spin


@pytest.mark.slow
def test_a_limp_walker_s_time_to_fall_follows_from_whose_first_step_it_took():
    """That step closes the start's open knees. In both, a few walkers come to rest kneeling."""
    step, start, idle = jax.jit(TASK.step), TASK.start(jax.random.key(0)), np.zeros(4, np.float32)

    def as_ours(walker):
        pose, velocity = jnp.float32(walker.pose), jnp.float32(walker.velocity)
        motion = start.sim.motion._replace(pose=pose, velocity=velocity)
        return start._replace(sim=start.sim._replace(motion=motion))

    def fall_in_ours(state):
        def advance(action):
            nonlocal state
            state = step(state, action)
            return float(state.sim.reward), bool(TASK.outcome(state).terminated)

        return fall(advance)

    falls = []
    for push in np.linspace(-5, 5, 21):
        theirs, crossed = Box2dWalker([], 1, push), Box2dWalker([], 1, push)
        knee, height = theirs.joints[1], theirs.pose[0, 1]
        assert (knee.anchorA - knee.anchorB).length == pytest.approx(0.2, abs=0.01)
        ours = step(as_ours(theirs), idle)
        theirs.step(idle)
        lifts = [ours.sim.motion.pose[0, 1] - height, theirs.pose[0, 1] - height]
        assert lifts == pytest.approx([0.05, 0.03], abs=0.005)
        put_into_box2d(ours.sim.motion, crossed)
        after_ours = [fall_in_ours(ours), fall(crossed.step)]
        falls.append([after_ours, [fall_in_ours(as_ours(theirs)), fall(theirs.step)]])
    # Each is indexed by whose first step was taken, and then by who took the others.
    steps, totals, lasts = np.moveaxis(np.median(falls, axis=0), -1, 0)
    assert (lasts == -100).all() and np.ptp(totals) < 2
    assert np.ptp(steps, axis=1).max() <= 15 and steps[0].max() < steps[1].min()


def test_gymnasium_draws_it():
    with make_gymnasium("walker_trivial", render_mode="rgb_array") as env:
        assert env.reset(seed=0)[0].shape == (24,)
        assert len(np.unique(env.render().reshape(-1, 3), axis=0)) > 5


@pytest.mark.slow
def test_a_trained_policy_walks_here_and_scores_alike_in_box2d():
    from acdc_experiments.fidelity.box2d_scores import evaluate_in_box2d
    from acdc_jax.policy.scoring import evaluate_returns

    policy = load_policy(POLICY)
    ours, theirs = (score(TASK, policy, 100, 0) for score in (evaluate_returns, evaluate_in_box2d))
    assert np.array(ours["test_returns"])[:10, 2].mean() > 230
    assert ours["eval_return"] == pytest.approx(theirs["eval_return"], abs=40)
