"""A policy's episodes as a video."""

import contextlib
import math
from pathlib import Path

import imageio.v2 as imageio
import jax

from acdc_envs.errors import choose
from acdc_envs.rendering import renderer_for
from acdc_envs.task import Task
from acdc_jax.core.trees import take
from acdc_jax.policy import scoring
from acdc_jax.policy.numpy_policy import Policy

_SHORTEST_FRAME_SECONDS = 0.039


def film(task: Task, policy: Policy, episodes: int, seed: int, file: Path) -> None:
    """Write a video of `episodes` episodes of `policy` on `task` to `file`, an .mp4 or a .gif."""
    suffix = choose("video format", file.suffix, (".mp4", ".gif"))
    stride = math.ceil(_SHORTEST_FRAME_SECONDS / task.spec.step_seconds)
    seconds = stride * task.spec.step_seconds
    timing: dict = (
        {"fps": 1 / seconds} if suffix == ".mp4" else {"duration": 1000 * seconds, "loop": 0}
    )
    with contextlib.closing(renderer_for(task)) as renderer:
        states = list(scoring.play(task, policy, scoring.episode_keys(episodes, seed)))
        states = jax.device_get(states[::stride])
        outcome = jax.jit(jax.vmap(task.outcome))
        file.parent.mkdir(parents=True, exist_ok=True)
        with imageio.get_writer(file, **timing) as writer:
            for episode in range(episodes):
                for state in states:
                    writer.append_data(renderer.frame(take(state, episode)))
                    if outcome(state).terminated[episode]:
                        break
