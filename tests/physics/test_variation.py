"""Each episode's factors, against C MuJoCo on models that are compiled with those values."""

import itertools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from acdc_envs import UsageError, factors_in, make
from acdc_envs.parameters import parameters_of
from acdc_envs.physics import load_backend
from acdc_envs.physics.base import INPUTS, Limits
from acdc_envs.physics.derived import VariedFields
from acdc_envs.physics.variation import Parameter, Variation
from acdc_envs.tasks import lean
from acdc_experiments.fidelity import agreement
from acdc_experiments.fidelity.scripted import CONTROLLERS
from acdc_jax.policy.scoring import episode_keys, play

ON_DEVICE = [pytest.param(name, marks=pytest.mark.slow) for name in ("mjx", "warp")]
PARAMETERS = {
    "crate": Parameter("mass", ("crate",), 0.2, 5),
    "size": Parameter("size", ("crate",), 0.8, 1.3),
    "friction": Parameter("friction", ("crate",), 0.2, 1),
    "link": Parameter("mass", ("lower", "cart"), 0.2, 5),
    "gain": Parameter("gain", ("*",), 0.5, 2),
    "damping": Parameter("damping", ("elbow",), 0.2, 5),
}
RANGES = {"object_mass": "0.3:3", "object_friction": "0.1:1", "object_size": "0.8:1.2"}


def scene(crate=1, size=1, friction=1, link=1, gain=1, damping=1):
    """A crate on the floor, a cart, and an arm that leans on a joint's and a tendon's limit."""
    return mujoco.MjModel.from_xml_string(f"""
    <mujoco><compiler angle="radian"/><default><geom contype="0" conaffinity="0"/></default>
    <worldbody><geom type="plane" size="1 1 1" contype="1"/>
      <body name="crate" pos="0 0 .049"><freejoint/>
        <geom type="box" size="{0.06 * size} {0.04 * size} {0.05 * size}" mass="{crate}"
          conaffinity="1" priority="1" friction="{friction} {0.005 * friction} {1e-4 * friction}"/>
      </body>
      <body name="cart" pos="2 0 1"><joint type="slide" range="-.001 1" armature=".3"/>
        <geom size=".1" mass="{link}"/></body>
      <body pos="1 0 1"><joint type="ball" damping=".1" armature=".01"/>
        <geom type="capsule" fromto="0 0 0 .2 .1 0" size=".02"/>
        <body name="lower" pos=".2 .1 0">
          <joint name="elbow" axis="0 1 0" range="-1 .01" damping="{0.3 * damping}"/>
          <geom type="capsule" fromto="0 0 0 .3 0 .1" size=".02" mass="{0.5 * link}"/>
        </body></body>
    </worldbody>
    <tendon><fixed range="-1 .015"><joint joint="elbow" coef="1"/></fixed></tendon>
    <actuator><position joint="elbow" kp="{20 * gain}" kv="{gain}"/></actuator>
    <sensor><subtreecom body="world"/></sensor></mujoco>""")


def drawn(count):
    low, high = np.array([one[2:] for one in PARAMETERS.values()]).T
    return np.random.default_rng(0).uniform(low, high, (count, len(low))).astype(np.float32)


def test_the_device_derives_the_constants_that_the_compiler_does():
    derive = jax.jit(VariedFields(Variation(scene(), PARAMETERS)))
    for factors in drawn(3):
        fields, compiled = derive(factors), scene(*factors.tolist())
        assert {"body_invweight0", "dof_invweight0", "tendon_invweight0"} < fields.keys()
        for name, values in fields.items():
            np.testing.assert_allclose(values, getattr(compiled, name), 1e-4, 1e-9, err_msg=name)


@pytest.mark.parametrize("backend", ["native", *ON_DEVICE])
def test_each_world_moves_as_its_own_compiled_model_does(backend):
    physics = load_backend(backend)(scene(), 25, Limits(), PARAMETERS)

    @jax.jit
    @jax.vmap
    def moved(factors):
        sim = physics.initial(qvel=np.r_[1, np.zeros(10)])._replace(factors=factors)
        sim = physics.step(sim._replace(qpos=sim.qpos.at[2].mul(factors[1])), ctrl=0.3)
        return jnp.r_[sim.qpos, sim.sensordata]

    def expected(factors):
        data = mujoco.MjData(model := scene(*factors.tolist()))
        data.qpos[2] *= factors[1]
        data.qvel[0], data.ctrl = 1, 0.3
        mujoco.mj_step(model, data, 25)
        mujoco.mj_forward(model, data)
        return np.r_[data.qpos, data.sensordata]

    for rows in np.split(drawn(8), 2):  # The second call must forget the first one's models.
        np.testing.assert_allclose(moved(rows), [*map(expected, rows)], atol=2e-5)


def compiled_port(name, backend, factors, monkeypatch):
    """The port's model, with the factors written into its spec before it is compiled."""
    mass, friction, size, gain = (factors.get(key, 1) for key in (*RANGES, "actuator_gain"))
    compile_lean = lean.compile_lean

    def edited(spec, stock, substeps):
        body = spec.body("object0") or spec.body("object")
        body.mass, body.inertia = body.mass * mass, body.inertia * mass * size**2
        for geom in body.geoms:
            geom.size = geom.size * size
        for pair in spec.pairs:
            if {pair.geomname1, pair.geomname2} & {geom.name for geom in body.geoms}:
                pair.friction = pair.friction * friction
        for actuator in spec.actuators:
            actuator.gainprm[0] *= gain
            actuator.biasprm[1] *= gain
        model, plain = compile_lean(spec, stock, substeps), spec.compile()
        # The port gives every body stock's weights, and the object's are now others.
        model.body(body.name).invweight0 = plain.body(body.name).invweight0
        model.dof_invweight0[-6:] = plain.dof_invweight0[-6:]
        return model

    with monkeypatch.context() as patch:
        patch.setattr(lean, "compile_lean", edited)
        return make(name, backend, **ranges_of(name)).build_model()


def ranges_of(name):
    gain = {} if name in ("fetch_push", "fetch_slide") else {"actuator_gain": "0.5:2"}
    return RANGES | gain | ({"start_pool": 64} if "hand" in name else {})


@pytest.mark.parametrize("backend", ["native", *ON_DEVICE])
@pytest.mark.parametrize("name", ["fetch_push", "fetch_pick_and_place", "hand_egg_full"])
def test_a_port_takes_one_step_as_c_mujoco_does(name, backend, monkeypatch):
    """The states, the actions and the bound are those of `agreement.one_step_errors`."""
    task, native = (make(name, one, **ranges_of(name)) for one in (backend, "native"))
    rng, count = np.random.default_rng(0), 8 if backend == "native" else 32

    def act(obs):
        action = rng.uniform(-1, 1, (count, task.spec.action_size)).astype(np.float32)
        action[::2] = CONTROLLERS.get(name, lambda _: action)(obs)[::2]
        return action

    states = list(itertools.islice(play(native, act, episode_keys(count, 0)), 30))
    models = [
        compiled_port(name, backend, dict(zip(parameters_of(task), row, strict=True)), monkeypatch)
        for row in factors_in(states[0]).tolist()
    ]
    advance, errors, unscaled = jax.jit(jax.vmap(task.physics.advance)), [], []
    for before, after in zip(states[::7], states[1::7], strict=True):
        controls = {key: getattr(after.sim, key) for key in ("ctrl", "mocap_pos", "mocap_quat")}
        sims = jax.tree.map(np.asarray, before.sim._replace(**controls))
        for index, qpos in enumerate(np.asarray(advance(sims).qpos)):
            errors.append(qpos_error(sims, index, qpos, task.substeps, models[index]))
            unscaled.append(qpos_error(sims, index, qpos, task.substeps, task.model))
    print(agreement.summarize(np.array(errors)))
    assert agreement.summarize(np.array(errors))["passed"]
    assert backend != "native" or max(errors) < 1e-5
    assert not agreement.summarize(np.array(unscaled))["passed"]


def qpos_error(sims, index, qpos, substeps, model):
    data = mujoco.MjData(model)
    for name in INPUTS:
        getattr(data, name)[:] = getattr(sims, name)[index]
    mujoco.mj_step(model, data, substeps)
    return np.abs(qpos - data.qpos).max()


@pytest.mark.slow
def test_factors_give_a_gpu_no_callback_and_no_loop_to_wait_for():
    def lowered(**settings):
        task, key = make("fetch_push", "mjx", **settings), jax.random.key(0)
        episode = jax.jit(lambda key: task.step(task.start(key), jnp.zeros(4)))
        return episode.trace(key).lower(lowering_platforms=("cuda",)).as_text()

    plain, varied = lowered(), lowered(**RANGES)
    assert "callback" not in varied
    assert varied.count("stablehlo.while") == plain.count("stablehlo.while") > 0


@pytest.mark.parametrize(
    ("kind", "name", "cause"),
    [
        ("mass", "barrel", "no body 'barrel'"),
        ("friction", "cart", 'priority="1"'),
        ("size", "world", "primitive shape"),
    ],
)
def test_what_cannot_be_scaled_exactly_is_refused(kind, name, cause):
    model = scene()
    model.geom_conaffinity[model.body("cart").geomadr] = 1
    with pytest.raises(UsageError, match=f"mine cannot vary: .*{cause}"):
        Variation(model, {"mine": Parameter(kind, (name,), 1, 2)})
