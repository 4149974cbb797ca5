"""What share of HandReach's goals can the hand meet at all, by inverse kinematics?"""

import argparse
from typing import Any, NamedTuple

import mujoco
import numpy as np
from scipy import optimize

from acdc_envs import make
from acdc_envs.adapters.stock import make_stock
from acdc_envs.tasks.hand.model import FINGERTIPS
from acdc_experiments.cli.arguments import at_least


class Ceiling(NamedTuple):
    """The shares of HandReach's goals that the hand can meet, which bound any success rate."""

    within_limits: float  # The share of goals that are met with every joint within its limits.
    with_overshoot: float  # The share if each may also pass them as far as its motor drives it.
    largest_overshoot: float  # In radians.


def measure(goals: int) -> Ceiling:
    """Return the shares that the hand can meet of the goals of stock's first `goals` seeds."""
    task = make("hand_reach", "native")
    with make_stock(task) as env:
        model = env.get_wrapper_attr("model")
        unmet = [env.reset(seed=seed)[0]["desired_goal"] for seed in range(goals)]
        stretch = overshoots(env)
    shares = []
    for slack in (0.0, stretch):
        unmet = [goal for goal in unmet if not can_meet(goal, model, slack, task.tolerance)]
        shares.append(1 - len(unmet) / goals)
    return Ceiling(shares[0], shares[1], float(stretch.max()))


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
    """Print the share of HandReach's goals that the hand can meet, out of `--goals` goals."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--goals", type=at_least(1), default=1000, metavar="N", help="[1000]")
    found = measure(goals := parser.parse_args().goals)
    print(
        f"Of {goals:,} goals the hand meets {found.within_limits:.1%} within its joints' limits, "
        f"and {found.with_overshoot:.1%} with their overshoot of up to "
        f"{found.largest_overshoot:.3f} rad."
    )


if __name__ == "__main__":
    main()
