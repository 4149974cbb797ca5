"""What `edit_model` adds collides, resets and is filmed."""

import subprocess
import sys

import jax
import mujoco
import numpy as np
import pytest

from acdc_envs import EggFull, FetchPickAndPlace, FetchPush, FetchSlide, HandReach, UsageError, make
from acdc_envs.adapters.rendering import Renderer
from acdc_envs.adapters.stock import make_stock
from examples.puck import MJCF, Puck

BOX, MESH = mujoco.mjtGeom.mjGEOM_BOX, mujoco.mjtGeom.mjGEOM_MESH
KEYS = jax.random.split(jax.random.key(0), 256)
ON_DEVICE = [pytest.param(name, marks=pytest.mark.slow) for name in ("mjx", "warp")]


def edited(base, edit, backend="native", **settings):
    class Edited(base):
        def edit_model(self, spec):
            edit(spec)

    return Edited(backend=backend, **settings)


def add_ball(spec, pos, **geom):
    body = spec.worldbody.add_body(name="ball", pos=pos)
    body.add_freejoint()
    body.add_geom(name="ball", size=[0.02, 0, 0], **geom)


def after(task, state, steps, action=0.0):
    action = np.full(task.spec.action_size, action, "f")
    step = jax.jit(task.step)
    for _ in range(steps):
        state = step(state, action)
    return state


@pytest.mark.parametrize("backend", ["native", *ON_DEVICE])
def test_the_example_wall_stops_a_block_that_would_slide_through(backend):
    def slid_to(task):
        state = jax.jit(task.start)(KEYS[0])
        qpos, qvel = state.sim.qpos.at[-7:-5].set([1.34, 0.88]), state.sim.qvel.at[-5].set(-1.0)
        return after(task, state._replace(sim=state.sim._replace(qpos=qpos, qvel=qvel)), 4).obs

    face = 0.83 + 0.025
    assert slid_to(make("fetch_push", "native")).achieved_goal[1] < face - 0.01
    assert slid_to(make("examples.wall:PushWithWall", backend)).achieved_goal[1] > face - 0.002


@pytest.mark.parametrize("size", [1, 1.5])
def test_no_block_starts_in_the_wall_and_the_arm_starts_as_before(size):
    walled, plain = (
        jax.jit(jax.vmap(make(name, "native", object_size=size).start))(KEYS).obs
        for name in ("examples.wall:PushWithWall", "fetch_push")
    )

    def inside(obs):
        gaps = np.abs(obs.achieved_goal[:, :2] - np.array([1.34, 0.82])) - np.array([0.06, 0.01])
        return (gaps < 0.025 * size - 0.002).all(axis=1)

    assert inside(plain).any() and not inside(walled).any()
    assert len(np.unique(walled.achieved_goal, axis=0)) > 200
    np.testing.assert_allclose(walled.observation[:, :3], plain.observation[:, :3], atol=1e-6)


def test_added_geoms_get_the_contacts_that_mujoco_gives_them():
    """All overlap, so the stock model, which has no list of pairs, shows each one's parameters."""

    def edit(spec):
        here = {"pos": [1.3, 0.75, 0.41]}
        spec.body("object0").pos = here["pos"]
        add_ball(spec, **here, friction=[0.3, 0.1, 0.1], solref=[0.05, 0.8], condim=4)
        spec.worldbody.add_geom(name="ice", size=[0.02] * 3, priority=1, friction=[0.1] * 3, **here)
        spec.worldbody.add_geom(name="hard", size=[0.02] * 3, solref=[-900, -30], **here)
        spec.worldbody.add_geom(name="ghost", size=[0.02] * 3, contype=0, conaffinity=0, **here)
        spec.body("object0").add_geom(name="knob", size=[0.03] * 3, margin=0.002)
        spec.add_exclude(bodyname1="ball", bodyname2="table0")

    def contacts(model):
        mujoco.mj_forward(model, data := mujoco.MjData(model))
        found = {}
        for one in data.contact:
            names = frozenset(model.geom(geom).name for geom in one.geom)
            if names & {"ball", "ice", "hard", "ghost", "knob"}:
                found[names] = np.r_[
                    one.friction, one.solref, one.solimp, one.dim, one.includemargin
                ]
        return found

    task = edited(FetchPush, edit)
    ours, theirs = contacts(task.model), contacts(task.stock_scene().compile())
    assert ours.keys() == theirs.keys() and len(ours) == 9
    for names in ours:
        np.testing.assert_allclose(ours[names], theirs[names], err_msg=str(names))


@pytest.mark.parametrize(("base", "backend"), [(FetchPush, "native"), (FetchSlide, "mjx")])
def test_an_edit_of_the_stock_object_reaches_the_port(base, backend):
    def edit(spec):
        spec.geom("object0").mass, spec.geom("object0").friction[0] = 5, 1.7

    model = edited(base, edit, backend).model
    assert model.body("object0").mass == 5 and model.pair_friction[-1, 0] == 1.7


def test_fetch_takes_bodies_sensors_meshes_and_actuators_and_starts_them_as_given():
    def edit(spec):
        add_ball(spec, [1.5, 1.0, 0.5])
        spec.add_mesh(name="rock", uservert=np.r_[0.05 * np.eye(3), [[0, 0, 0]]].ravel())
        post = spec.worldbody.add_body(pos=[1.1, 1.0, 0.4], mocap=True)
        post.add_geom(type=MESH, meshname="rock")
        flap = spec.body("robot0:gripper_link").add_body(pos=[-0.1, 0.1, 0])
        flap.add_joint(name="flap", damping=1), flap.add_geom(type=BOX, size=[0.01] * 3)
        spec.add_actuator(target="flap", trntype=mujoco.mjtTrn.mjTRN_JOINT)
        where = {"type": mujoco.mjtSensor.mjSENS_FRAMEPOS, "objtype": mujoco.mjtObj.mjOBJ_BODY}
        spec.add_sensor(name="my_ball_pos", objname="ball", **where)

    task, plain = edited(FetchPickAndPlace, edit), make("fetch_pick_and_place", "native")
    first = jax.jit(task.start)(KEYS[0])
    last = after(task, first, 10, 0.1)
    np.testing.assert_allclose(task.physics.sensor(first.sim, "my_ball_pos"), [1.5, 1, 0.5])
    assert task.physics.sensor(last.sim, "my_ball_pos")[2] == pytest.approx(0.42, abs=0.002)
    np.testing.assert_allclose(last.sim.mocap_pos[1], [1.1, 1.0, 0.4])
    expected = after(plain, jax.jit(plain.start)(KEYS[0]), 10, 0.1).obs.observation
    np.testing.assert_allclose(last.obs.observation, expected, atol=2e-3)


@pytest.mark.parametrize(("base", "settings"), [(HandReach, {}), (EggFull, {"start_pool": 2})])
def test_the_hand_observes_as_before_and_holds_an_added_ball(base, settings):
    def edit(spec):
        add_ball(spec, [1, 0.87, 0.2] if base is HandReach else [1.5, 1, 0.02])
        flag = spec.body("robot0:forearm").add_body(pos=[0.3, 0, 0])  # Its joint precedes others.
        flag.add_joint(range=[-1, 1]), flag.add_geom(size=[0.01] * 3)

    task, plain = edited(base, edit, **settings), base(**settings)
    first = jax.jit(task.start)(KEYS[0])
    for ours, theirs in zip(first.obs, jax.jit(plain.start)(KEYS[0]).obs, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-2)
    height = after(task, first, 8).sim.qpos[-5]
    assert height > 0.1 if base is HandReach else height == pytest.approx(0.02, abs=0.002)


def test_a_robot_of_your_own_is_edited_if_it_gives_its_spec():
    class FromSpec(Puck):
        def build_model(self):
            return mujoco.MjSpec.from_string(MJCF)

    task = edited(FromSpec, lambda spec: add_ball(spec, [0, 0, 1]))
    assert task.model.nq == task.visual_data().model.nq == 2 + 7
    with pytest.raises(UsageError, match="MjSpec"):
        _ = edited(Puck, print).model


def test_bad_scenes_are_refused_with_the_cause():
    def lid(spec):
        spec.worldbody.add_geom(type=BOX, pos=[1.3, 0.75, 0.42], size=[0.3, 0.3, 0.01])

    with pytest.raises(UsageError, match="no place to start"):
        edited(FetchPush, lid).start(KEYS[0])
    with pytest.raises(UsageError, match=r"test_scenes.py:\d+: AttributeError"):
        _ = edited(FetchPush, lambda spec: spec.body("shelf").add_geom()).model
    with pytest.raises(UsageError, match="lacks the scene"):
        make_stock(make("examples.wall:PushWithWall"))


def magenta_pixels(task, place):
    state = task.start(KEYS[0])
    sim = state.sim._replace(qpos=state.sim.qpos.at[-7:-4].set(place))
    renderer = Renderer(task, 120, 120)
    red, green, blue = renderer.frame(state._replace(sim=sim)).astype(int).transpose(2, 0, 1)
    renderer.close()
    return np.sum(np.minimum(red, blue) > 50 + green)


@pytest.mark.slow
@pytest.mark.opengl
def test_a_film_shows_an_added_body_where_it_is():
    drawn = subprocess.run([sys.executable, "-m", "tests.tasks.test_scenes"], capture_output=True)
    assert drawn.returncode == 0, drawn.stderr
    fetch, hand = map(int, drawn.stdout.split())
    assert fetch > 4 and hand > 30


if __name__ == "__main__":  # OpenGL stays out of the tests' own process.
    for base, place in ((FetchPush, (1.5, 0.6, 0.5)), (HandReach, (1, 0.87, 0.22))):
        task = edited(base, lambda spec: add_ball(spec, [0, 0, 5], rgba=[1, 0, 1, 1]))
        # One of the Hand's goal markers is magenta too.
        print(magenta_pixels(task, place) - magenta_pixels(task, (0, 0, 9)))
