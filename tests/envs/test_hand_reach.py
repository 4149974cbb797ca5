"""How many of HandReach's goals the hand can meet at all. docs/results.md quotes the shares."""

import mujoco
import numpy as np
import pytest
from scipy import optimize

from acdc_envs import make
from acdc_envs.hand.model import FINGERTIPS
from acdc_envs.stock import make_stock


def can_meet(goal, model, slack, tolerance):
    """By inverse kinematics from eight starts. Collisions and coupled joints would only hinder."""
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    tips = [model.site(f"robot0:S_{tip}").id for tip in FINGERTIPS]
    limits = model.jnt_range.T + np.array([[-1], [1]]) * slack

    def error(joints):
        data.qpos = joints
        mujoco.mj_kinematics(model, data)
        return (data.site_xpos[tips].ravel() - goal) / tolerance

    def jacobian(joints):
        error(joints)
        mujoco.mj_comPos(model, data)
        rows = np.zeros((len(tips), 3, model.nv))
        for row, tip in zip(rows, tips, strict=True):
            mujoco.mj_jacSite(model, data, row, None, tip)
        return rows.reshape(-1, model.nv) / tolerance

    starts = [limits.mean(axis=0), *rng.uniform(*limits, (7, model.nq))]
    fits = (
        optimize.least_squares(error, start, jacobian, limits, ftol=1e-4, gtol=1e-3, max_nfev=60)
        for start in starts
    )
    return any(np.linalg.norm(fit.fun) < 1 for fit in fits)


def overshoots(env):
    """The furthest that each joint passes its soft limits, with the motors at their extremes."""
    rng, (lowest, highest) = np.random.default_rng(0), env.unwrapped.model.jnt_range.T
    joints = []
    for seed in range(20):
        env.reset(seed=seed)
        for action in rng.choice([-1.0, 1.0], (10, 20)).repeat(5, axis=0):
            env.step(action)
            joints.append(env.unwrapped.data.qpos.copy())
    return np.maximum(joints - highest, lowest - joints).max(axis=0).clip(0)


@pytest.mark.slow
def test_some_of_stock_s_goals_are_out_of_reach():
    task = make("hand_reach", "native")
    with make_stock(task) as env:
        model = env.unwrapped.model
        goals = [env.reset(seed=seed)[0]["desired_goal"] for seed in range(1000)]
        stretch = overshoots(env)
    assert stretch.max() == pytest.approx(0.024, abs=0.003)
    for slack, share in ((0, 0.950), (stretch, 0.978)):
        goals = [goal for goal in goals if not can_meet(goal, model, slack, task.tolerance)]
        assert 1 - len(goals) / 1000 == pytest.approx(share, abs=0.003)
