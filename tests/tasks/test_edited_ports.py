"""What a user does to a built-in robot's task takes effect, is filmed, or is refused clearly."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from acdc_envs import State, UsageError, make
from acdc_envs.adapters.rendering import Renderer
from acdc_envs.plugins.shapes import require_shapes
from acdc_envs.tasks import lean
from acdc_envs.tasks.fetch import model as fetch
from acdc_envs.tasks.fetch.tasks import FetchPush, FetchSlide
from acdc_envs.tasks.hand.manipulate import EggFull
from acdc_jax.episodes.rollout import run_episode


def edited(base, edit, backend="native", **settings):
    class Edited(base):
        def build_model(self):
            edit(model := super().build_model())
            return model

    return Edited(backend=backend, **settings)


def slide(task):
    """How far the cube slides in a second, from 0.3 m/s."""
    model, data = task.model, mujoco.MjData(task.model)
    data.joint(fetch.OBJECT_JOINT).qpos[:3] = 1.3, 0.5, 0.425
    data.joint(fetch.OBJECT_JOINT).qvel[1] = 0.3
    model.joint(fetch.OBJECT_JOINT).damping = 0
    data.eq_active[:] = 0
    mujoco.mj_step(model, data, nstep=100)
    return data.joint(fetch.OBJECT_JOINT).qpos[1] - 0.5


def test_a_cube_on_a_slippery_table_slides_as_coulomb_says():
    def oil(model):
        model.geom("object0").friction[0] = model.geom("table0").friction[0] = 0.1

    assert slide(edited(FetchPush, oil)) == pytest.approx(0.3**2 / (2 * 0.1 * 9.81), rel=0.1)
    assert slide(edited(FetchPush, lambda model: None)) < 0.01


@pytest.mark.parametrize(
    ("base", "backend", "names"),
    [
        (FetchPush, "native", ("table0", "object0")),
        (FetchSlide, "warp", ("table0", "object0")),
        (EggFull, "native", ("robot0:C_palm0", "object")),
    ],
)
@pytest.mark.parametrize("priority", [0, 1])
def test_a_pair_gets_what_mujoco_mixes_from_its_geoms(base, backend, names, priority):
    values = [
        {"friction": [0.2, 0.1, 0.01], "solref": [0.03, 0.9], "condim": 3, "priority": priority},
        {"friction": [0.3, 0.01, 0.02], "solimp": [0.8, 0.9, 0.002, 0.4, 3], "condim": 6},
    ]

    def edit(model):
        for name, fields in zip(names, values, strict=True):
            for field, value in fields.items():
                getattr(model.geom(name), field)[:] = value

    model = edited(base, edit, backend).model
    colliding = {"sunken" if backend == "warp" else names[0], names[1]}
    (pair,) = [
        pair
        for pair in map(model.pair, range(model.npair))
        if {model.geom(pair.geom1[0]).name, model.geom(pair.geom2[0]).name} == colliding
    ]
    assert pair.dim == (3 if priority else 6)
    frictions = [0.2, 0.2, 0.1, 0.01, 0.01] if priority else [0.3, 0.3, 0.1, 0.02, 0.02]
    np.testing.assert_allclose(pair.friction, frictions)
    np.testing.assert_allclose(pair.solref, [0.03, 0.9] if priority else [0.025, 0.95])
    np.testing.assert_allclose(pair.solimp[4], 2 if priority else 2.5)


def test_an_edit_of_the_pair_itself_wins_and_no_edit_changes_nothing():
    def edit(model):
        model.geom("object0").friction[0], model.pair_friction[:, :2] = 3, 0.5

    assert (edited(FetchPush, edit).model.pair_friction[:, 0] == 0.5).all()
    assert edited(FetchPush, lambda model: None).provenance() == make("fetch_push").provenance()


class Delayed(FetchPush):
    def reset(self, key, context):
        state = super().reset(key, context)
        return State({"robot": state.sim, "waiting": jnp.zeros(4)}, state.obs)

    def step(self, state, action):
        after = super().step(State(state.sim["robot"], state.obs), state.sim["waiting"])
        return State({"robot": after.sim, "waiting": action}, after.obs)


def test_a_state_may_hold_more_than_a_sim():
    def play(task):
        return run_episode(task, lambda obs, key: jnp.ones(4), jax.random.key(0))

    (late, faults), (prompt, expected) = play(Delayed(backend="native")), play(make("fetch_push"))
    assert faults == expected
    moved, moved_at_once = (np.diff(one.obs.observation[:3, 0]) for one in (late, prompt))
    assert abs(moved[0]) < 1e-3 < moved_at_once[0] == pytest.approx(moved[1], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "method", "words"),
    [
        ("critic_hints", lambda self, obs: obs.observation[0], r"shape \(\), .* \(any,\)"),
        ("critic_hints", lambda self, obs: [1.0], "no array"),
        ("state_change", lambda self, obs, later: jnp.zeros((2, 2)), r"shape \(2, 2\)"),
        ("waypoint_towards", lambda self, a, b: a[0], r"shape \(3,\), .* \(4, 3\)"),
        ("is_beyond_recovery", lambda self, goals: goals[2] < 0, r"shape \(3,\), .* \(4,\)"),
        ("goal_features", lambda self, goals: goals[:2], r"shape \(2, 3\)"),
    ],
)
def test_an_aid_of_the_wrong_shape_is_named_with_its_line(name, method, words):
    task = type("Slipped", (FetchPush,), {name: method, "__module__": __name__})(backend="native")
    with pytest.raises(UsageError, match=rf"test_edited_ports.py:\d+: {name} gives {words}"):
        require_shapes(task)


def paint(model):
    model.geom("object0").size, model.geom("object0").rgba = 0.05, (1, 0, 1, 1)


class WithRock(FetchPush):
    def build_model(self):
        spec = fetch.stock_scene(self.scene)
        lean.add_frame_sensors(spec, "grip", "robot0:grip", "pos")
        spec.add_mesh(name="rock", uservert=np.r_[0.1 * np.eye(3), [[0, 0, 0]]].ravel())
        rock = {"type": mujoco.mjtGeom.mjGEOM_MESH, "meshname": "rock", "rgba": [1, 0, 1, 1]}
        spec.worldbody.add_geom(pos=[1.4, 0.6, 0.4], **rock)
        return spec.compile()


def magenta_pixels(task):
    first = make("fetch_push").start(jax.random.key(0))
    sim = first.sim if task.model.nq == len(first.sim.qpos) else task.physics.initial()
    renderer = Renderer(task, 120, 120)
    red, green, blue = renderer.frame(State((sim, 0), first.obs)).astype(int).transpose(2, 0, 1)
    renderer.close()
    return np.sum(np.minimum(red, blue) > 50 + green)


@pytest.mark.opengl
def test_a_film_shows_the_geoms_that_were_changed_or_added():
    drawn = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert drawn.returncode == 0, drawn.stderr
    stock, painted, rock = map(int, drawn.stdout.split())
    assert stock == 0 and painted > 30 and rock > 10


if __name__ == "__main__":  # OpenGL stays out of the tests' own process.
    tasks = make("fetch_push"), edited(FetchPush, paint), WithRock(backend="native")
    print(*map(magenta_pixels, tasks))
