"""The inverse kinematics behind HandReach's ceiling, against poses made by forward kinematics."""

import mujoco
import numpy as np

from acdc_envs import make
from acdc_envs.adapters.stock import make_stock
from acdc_envs.tasks.hand.model import FINGERTIPS
from acdc_experiments.hand_reach_ceiling import can_meet


def test_a_goal_is_met_only_if_the_joints_can_take_its_pose():
    with make_stock(make("hand_reach", "native")) as env:
        model = env.unwrapped.model
    data = mujoco.MjData(model)

    def fingertips(joints):
        data.qpos = joints
        mujoco.mj_kinematics(model, data)
        return np.concatenate([data.site(f"robot0:S_{tip}").xpos for tip in FINGERTIPS])

    for joints in np.random.default_rng(1).uniform(*model.jnt_range.T, (5, model.nq)):
        assert can_meet(fingertips(joints), model, 0, 0.01)
    overstretched = fingertips(model.jnt_range[:, 0] - 0.2)
    assert not can_meet(overstretched, model, 0, 0.01) and can_meet(overstretched, model, 0.3, 0.01)
