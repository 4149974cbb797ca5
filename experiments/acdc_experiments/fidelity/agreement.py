"""One control step from the same states: a backend against C MuJoCo, or a GPU against the CPU."""

from typing import Any

import jax
import numpy as np

from acdc_envs.registry import make
from acdc_envs.robot import MujocoTask
from acdc_envs.task import Observation, Task
from acdc_experiments.fidelity.scripted import CONTROLLERS
from acdc_jax.episodes.playing import episode_keys, play
from acdc_jax.loop import LOOPS_IN_GRAPHS

TOLERANCE = 1e-3
_EPISODES, _MOMENTS = 32, (0, 7, 14, 21, 28)


def one_step_errors(name: str, backend: str, loops_in_graphs: bool = False) -> np.ndarray:
    """Return each state's largest `qpos` difference after one step of `backend` and of C MuJoCo.

    The states are taken at five times from 32 native episodes of the task `name`. Half of the
    episodes act at random. Where a script exists, the rest push or grasp the object.
    """
    task = make(name, backend)
    assert isinstance(task, MujocoTask)
    # C MuJoCo on this backend's own model: a substitute shape is measured elsewhere.
    native = type(task)(backend="native")
    object.__setattr__(native, "model", task.model)
    rng, actions = np.random.default_rng(0), []

    def act(obs: Observation) -> np.ndarray:
        action = rng.uniform(-1, 1, (_EPISODES, task.spec.action_size)).astype(np.float32)
        if name in CONTROLLERS:
            action[::2] = CONTROLLERS[name](obs)[::2]
        actions.append(action)
        return action

    states = list(play(native, act, episode_keys(_EPISODES, seed=0)))
    options = LOOPS_IN_GRAPHS if loops_in_graphs else None
    step = jax.jit(jax.vmap(task.step), compiler_options=options)
    errors = [
        np.abs(step(states[t], actions[t]).sim.qpos - states[t + 1].sim.qpos).max(axis=1)
        for t in _MOMENTS
    ]
    return np.concatenate(errors)


def walker_on_two_devices(task: Task, width: int) -> dict[str, Any]:
    """Compare single steps of the walker `task` on the default device with those on the CPU.

    The steps follow `width` episodes of random actions. Returns a summary of the errors in pose,
    and whether they passed.
    """
    cpu, step, errors = jax.devices("cpu")[0], jax.jit(jax.vmap(task.step)), []
    state = jax.device_put(jax.vmap(task.start)(episode_keys(width, seed=0)), cpu)
    for action in np.random.default_rng(0).uniform(-1, 1, (50, width, 4)).astype(np.float32):
        ours = step(jax.device_put(state, jax.devices()[0]), action).sim.motion.pose
        state = step(state, action)
        errors += np.abs(np.array(ours) - np.array(state.sim.motion.pose)).max(axis=(1, 2)).tolist()
    return summarize(np.array(errors))


def summarize(errors: np.ndarray) -> dict[str, Any]:
    """Return a row on `errors`, which has `passed` if at least 95% are within `TOLERANCE`."""
    share = float(np.mean(errors <= TOLERANCE))
    return {
        "states": len(errors),
        "median_qpos_error": float(np.median(errors)),
        "p95_qpos_error": float(np.percentile(errors, 95)),
        "share_within_1e-3": share,
        "passed": share >= 0.95,
    }
