"""Each feature of MJCF equals plain MuJoCo in every episode, or its backend refuses it by name."""

import jax
import mujoco
import numpy as np
import pytest

from acdc_envs import UsageError
from acdc_envs.physics import load_backend
from acdc_envs.physics.base import Limits

ROBOT = """
<mujoco>
  <option timestep="0.004" {option}><flag {flag}/></option>
  <default><geom contype="0" conaffinity="0"/></default>
  <worldbody>
    <geom name="floor" type="plane" size="9 9 1" conaffinity="1" {floor}/>
    <site name="hook" pos="0.2 0.1 1.2" euler="0 10 0"/>
    <body name="upper" pos="0 0 1" {body}>
      <joint name="shoulder" axis="0 1 0" {joint}/>
      <geom name="rod" type="capsule" fromto="0 0 0 .3 0 0" size=".03" {rod}/>
      <camera name="eye" pos="0.1 0 0.1" resolution="9 9"/>
      <body name="lower" pos="0.3 0 0">
        <joint name="elbow" axis="0 1 1"/>
        <geom name="hand" type="box" size=".05 .04 .03" pos=".2 0 0"/>
        <site name="tip" pos=".2 0 0" euler="20 0 0"/>
        <site name="down" pos=".2 0 -.1" zaxis="0 0 -1"/>
        <body pos="0 0 .1"><joint name="ball" type="ball" {ball}/>
          <geom size=".03" pos=".05 .02 0"/></body>
      </body>
    </body>
    <body name="toy" pos="2 0 0.049"><freejoint/>
      <geom name="toy" size="0.05 0.1 0.07" contype="1" {toy}/>
      <site name="pad" size=".2"/>
    </body>
  </worldbody>
  <tendon>
    <fixed name="cord" {tendon}><joint joint="shoulder" coef="1"/><joint joint="elbow" coef="-2"/>
    </fixed>
    <spatial name="string" {string}><site site="hook"/><site site="tip"/></spatial>
  </tendon>
  <actuator><position name="servo" joint="shoulder" kp="9" kv="1" {servo}/>{actuator}</actuator>
  <sensor>{sensor}</sensor>
  <equality>{equality}</equality>
  {extra}
</mujoco>
"""
NOWHERE, NATIVE, NOT_MJX = {"native", "mjx", "warp"}, {"mjx", "warp"}, {"mjx"}
FILTER = '<general name="lag" joint="elbow" dyntype="filter" dynprm=".02" {}/>'
FRAME_SENSORS = "pos", "quat", "xaxis", "yaxis", "zaxis", "linvel", "angvel"
# What fills the robot's gaps, the backends that refuse it, and a word of their refusal.
FEATURES = {
    "actuator delay": ({"servo": 'delay="0.02" nsample="8"'}, NATIVE, "servo"),
    "sensor delay": (
        {"sensor": '<jointpos name="late" joint="elbow" delay="0.02" nsample="8"/>'},
        NATIVE,
        "late",
    ),
    "sensor interval": (
        {"sensor": '<jointpos name="slow" joint="elbow" interval="0.05" nsample="2"/>'},
        NATIVE,
        "slow",
    ),
    "clock": ({"sensor": '<clock name="now"/>'}, NATIVE, "now"),
    "plasticity": ({"joint": 'stiffness="30" springyield="0.5"'}, NATIVE, "shoulder"),
    "plugin": (
        {
            "actuator": '<plugin joint="elbow" plugin="mujoco.pid" instance="pid" actdim="1"/>',
            "extra": """<extension><plugin plugin="mujoco.pid"><instance name="pid">
                <config key="kp" value="1"/><config key="ki" value="9"/></instance></plugin>
                </extension>""",
        },
        NATIVE,
        "plugin",
    ),
    "sleep": ({"flag": 'sleep="enable"'}, NOWHERE, "sleep"),
    "noslip": ({"option": 'noslip_iterations="3"'}, NATIVE, "noslip"),
    "force sensors": (
        {"sensor": '<touch name="press" site="pad"/><accelerometer site="tip"/>'},
        NOT_MJX,
        "press",
    ),
    "tendon sensor": ({"sensor": '<tendonpos name="long" tendon="cord"/>'}, NOT_MJX, "long"),
    "camera sensor": (
        {"sensor": '<framepos name="view" objtype="camera" objname="eye"/>'},
        NOT_MJX,
        "view",
    ),
    "energy sensor": ({"sensor": "<e_potential/>"}, NOT_MJX, "E_POTENTIAL"),
    "early activation": ({"actuator": FILTER.format('actearly="true"')}, NOT_MJX, "lag"),
    "actuator armature": ({"servo": 'armature="0.5"'}, NOT_MJX, "servo"),
    "actuator damping": ({"servo": 'damping="2"'}, NOT_MJX, "servo"),
    "polynomial damping": ({"joint": 'damping="1 2 3"'}, NOT_MJX, "shoulder"),
    "polynomial spring": ({"joint": 'stiffness="1 20 90"'}, NOT_MJX, "shoulder"),
    "polynomial tendon": ({"tendon": 'stiffness="1 2 3" damping="0 .001"'}, NOT_MJX, "cord"),
    "adhesion": ({"toy": 'adhesion="30"'}, NOT_MJX, "toy"),
    "conveyor": ({"floor": 'surfacevel="1 0 0 0 0 0"'}, NOT_MJX, "floor"),
    "fluid shape": ({"option": 'density="900"', "rod": 'fluidshape="ellipsoid"'}, NOT_MJX, "rod"),
    "disabled group": ({"option": 'actuatorgroupdisable="0"'}, NOT_MJX, "actuatorgroupdisable"),
    "elliptic cone": ({"option": 'cone="elliptic"'}, NOT_MJX, "elliptic"),
    "RK4": ({"option": 'integrator="RK4"'}, NOT_MJX, "integrator"),
    "other sensors": (
        {
            "sensor": "".join(
                f'<frame{kind} objtype="{on}" objname="{name}" {ref}/>'
                for kind in FRAME_SENSORS
                for on, name, ref in [
                    ("site", "tip", ""),
                    ("body", "lower", 'reftype="xbody" refname="upper"'),
                    ("geom", "hand", 'reftype="site" refname="pad"'),
                ]
            )
            + """<jointpos joint="elbow" cutoff="0.02"/><jointvel joint="elbow"/><gyro site="tip"/>
            <ballquat joint="ball"/><ballangvel joint="ball"/><velocimeter site="tip"/>
            <magnetometer site="tip"/><rangefinder site="down"/><subtreecom body="upper"/>
            <subtreelinvel body="upper"/><subtreeangmom body="upper"/>"""
        },
        (),
        "",
    ),
    "passive forces": (
        {
            "option": 'density="90" viscosity="0.1" wind="1 0 0"',
            "body": 'gravcomp="0.8"',
            "joint": 'stiffness="4" springref="20" damping="1" actuatorfrcrange="-1 1"',
            "string": 'stiffness="20" springlength="0.1" damping="1" armature="0.1"',
        },
        (),
        "",
    ),
    "actuators": (
        {
            "option": 'integrator="implicitfast"',
            "servo": 'ctrlrange="-.3 .3" forcerange="-3 3"',
            "actuator": FILTER.format('actrange="-.1 .1"')
            + """<motor tendon="string"/><motor site="tip" gear="0 1 0 0 0 .1"/>
            <position site="tip" refsite="hook" gear="0 0 1 0 0 0" kp="5" kv="1"/>
            <intvelocity joint="elbow" actrange="-1 1"/><motor joint="ball" gear="0 0 .001"/>""",
        },
        (),
        "",
    ),
    "connects": (
        {
            "equality": """<connect body1="lower" body2="toy" anchor=".1 0 0" solref=".1 1"/>
            <connect site1="tip" site2="hook" solref=".2 1"/><weld body1="toy" active="false"/>"""
        },
        (),
        "",
    ),
    "welds": (
        {
            "equality": """<weld site1="tip" site2="hook" solref=".2 1" torquescale=".5"/>
            <weld body1="lower" body2="toy" anchor="0 .1 0" solref=".1 1"/>"""
        },
        (),
        "",
    ),
    "couplings and limits": (
        {
            "equality": '<joint joint1="elbow" joint2="shoulder" polycoef="0 -1 .5 0 0"/>',
            "ball": 'range="0 5"',
            "joint": 'range="-3 3" margin="0.01" frictionloss=".1"',
            "string": 'range="0 .37" frictionloss=".2"',
        },
        (),
        "",
    ),
    "margin and gap": ({"toy": 'margin="0.01" gap="0.005" condim="4"'}, (), ""),
    "capsule on a plane": ({"toy": 'type="capsule" euler="90 30 0" friction=".2"'}, (), ""),
    "no dampers": ({"flag": 'damper="disable"', "joint": 'damping="9"'}, (), ""),
    "no limits": (
        {"flag": 'limit="disable" frictionloss="disable"', "joint": 'range="0 1" frictionloss="9"'},
        (),
        "",
    ),
}


class Gaps(dict):
    def __missing__(self, key):
        return ""


def robot(gaps):
    return mujoco.MjModel.from_xml_string(ROBOT.format_map(Gaps(gaps)))


def play(model, start, step):
    """Five control steps, which begin with the toy sliding."""
    rng, qvel = np.random.default_rng(0), np.r_[1, -2, 1, 0, 0, 0.5, 0.3, 0, 0, 0, 1.0]
    seen = [start(qvel)]
    for _ in range(5):
        seen.append(step(rng.uniform(-1, 1, model.nu)))
    return np.array(seen)


def in_plain_mujoco(model):
    data = mujoco.MjData(model)

    def start(qvel):
        data.qvel = qvel
        mujoco.mj_forward(model, data)
        return np.r_[data.qpos, data.sensordata]

    def step(ctrl):
        data.ctrl = np.float32(ctrl)
        mujoco.mj_step(model, data, nstep=5)
        mujoco.mj_copyData(spare := mujoco.MjData(model), model, data)
        mujoco.mj_step1(model, spare)
        return np.r_[spare.qpos, spare.sensordata]

    return play(model, start, step)


def on_backend(physics, initial, advance):
    sims = []

    def shown(sim):
        sims.append(sim)
        return np.r_[sim.qpos, sim.sensordata]

    return play(
        physics.model,
        lambda qvel: shown(initial(qvel)),
        lambda ctrl: shown(advance(sims[-1], ctrl)),
    )


def cases():
    for name, (_, refusing, _) in FEATURES.items():
        for backend in ("native", "mjx", "warp"):
            is_quick = backend == "native" or (backend == "mjx" and backend in refusing)
            yield pytest.param(name, backend, marks=() if is_quick else pytest.mark.slow)


@pytest.mark.parametrize(("name", "backend"), list(cases()))
def test_a_feature_is_plain_mujoco_s_or_refused(name, backend):
    gaps, refusing, word = FEATURES[name]
    model = robot(gaps)
    if backend in refusing:
        with pytest.raises(UsageError, match=f"the {backend} backend cannot run.*{word}"):
            load_backend(backend)(model, 5, Limits())
        return
    physics, expected = load_backend(backend)(model, 5, Limits()), in_plain_mujoco(model)
    initial = jax.jit(lambda qvel: physics.initial(qvel=qvel))
    advance = jax.jit(lambda sim, ctrl: physics.step(sim, ctrl=ctrl))
    for _ in range(2):
        np.testing.assert_allclose(on_backend(physics, initial, advance), expected, 1e-3, 1e-3)
