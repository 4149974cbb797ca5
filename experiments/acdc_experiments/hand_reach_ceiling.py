"""What share of HandReach's goals can the hand meet at all, by inverse kinematics?"""

from typing import Any

import mujoco
import numpy as np
from scipy import optimize

from acdc_envs import make
from acdc_envs.adapters.stock import make_stock
from acdc_envs.tasks.hand.model import FINGERTIPS

_GOALS = 1000


def can_meet(goal: np.ndarray, model: mujoco.MjModel, slack: Any, tolerance: float) -> bool:
    """Return whether joints at most `slack` beyond their limits bring the fingertips to `goal`.

    It searches from eight starts, and ignores collisions and coupled joints, which only hinder.
    """
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    tips = [model.site(f"robot0:S_{tip}").id for tip in FINGERTIPS]
    limits = model.jnt_range.T + np.array([[-1], [1]]) * slack

    def error(joints: np.ndarray) -> np.ndarray:
        data.qpos = joints
        mujoco.mj_kinematics(model, data)
        return (data.site_xpos[tips].ravel() - goal) / tolerance

    def jacobian(joints: np.ndarray) -> np.ndarray:
        error(joints)
        mujoco.mj_comPos(model, data)
        rows = np.zeros((len(tips), 3, model.nv))
        for row, tip in zip(rows, tips, strict=True):
            mujoco.mj_jacSite(model, data, row, None, tip)
        return rows.reshape(-1, model.nv) / tolerance

    starts = [limits.mean(axis=0), *rng.uniform(limits[0], limits[1], (7, model.nq))]
    fits = (
        optimize.least_squares(error, start, jacobian, limits, ftol=1e-4, gtol=1e-3, max_nfev=60)
        for start in starts
    )
    return any(np.linalg.norm(fit.fun) < 1 for fit in fits)


def overshoots(env: Any) -> np.ndarray:
    """Return how far each joint of `env` passes its soft limits, with the motors at extremes."""
    rng, (lowest, highest) = np.random.default_rng(0), env.unwrapped.model.jnt_range.T
    joints = []
    for seed in range(20):
        env.reset(seed=seed)
        for action in rng.choice([-1.0, 1.0], (10, 20)).repeat(5, axis=0):
            env.step(action)
            joints.append(env.unwrapped.data.qpos.copy())
    return np.maximum(joints - highest, lowest - joints).max(axis=0).clip(0)


def main() -> None:
    """Print the share of stock's first goals that the hand can meet, which bounds any success rate.

    Limits are soft, so a second share lets each joint pass them as far as its motor drives it.
    """
    task, shares = make("hand_reach", "native"), []
    with make_stock(task) as env:
        model = env.get_wrapper_attr("model")
        unmet = [env.reset(seed=seed)[0]["desired_goal"] for seed in range(_GOALS)]
        stretch = overshoots(env)
    for slack in (0.0, stretch):
        unmet = [goal for goal in unmet if not can_meet(goal, model, slack, task.tolerance)]
        shares.append(1 - len(unmet) / _GOALS)
    print(
        f"Of {_GOALS:,} goals the hand meets {shares[0]:.1%} within its joints' limits, "
        f"and {shares[1]:.1%} with their overshoot of up to {stretch.max():.3f} rad."
    )


if __name__ == "__main__":
    main()
