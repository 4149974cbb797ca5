"""A walker's policy, scored in Box2D."""

from typing import Any

import numpy as np

from acdc_envs.task import Task
from acdc_envs.tasks.walker.tasks import MASTERED_RETURN
from acdc_experiments.fidelity.box2d_walker import Box2dWalker
from acdc_jax.episodes import evaluation, playing
from acdc_jax.policy.numpy_policy import Policy


def evaluate_in_box2d(task: Task, policy: Policy, episodes: int, seed: int) -> dict[str, Any]:
    """Return the success rate, mean return and each episode's return of `policy` in Box2D.

    The tracks are those that our own walker `task` gets for the same `episodes` and `seed`.
    """
    contexts, states, _ = evaluation.starts(task, playing.episode_keys(episodes, seed))
    pushes = np.random.default_rng(seed).uniform(-5, 5, episodes).tolist()
    tracks = zip(*(field.tolist() for field in states.sim.track), pushes, strict=True)
    returns = np.array([Box2dWalker(*track).play(policy) for track in tracks])
    return {
        "success_rate": float(np.mean(returns > MASTERED_RETURN)),
        "eval_return": float(returns.mean()),
        "test_returns": np.column_stack([contexts, returns]).tolist(),
    }
