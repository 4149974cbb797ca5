"""A policy's episodes as a video."""

import contextlib
import functools
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import imageio.v2 as imageio
import jax
import numpy as np

from acdc_envs.adapters.rendering import headless, renderer_for
from acdc_envs.adapters.sensed_env import as_sensed
from acdc_envs.errors import UsageError, choose
from acdc_envs.task import Task
from acdc_envs.tasks.gym.playing import play_episodes
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.core.trees import take
from acdc_jax.episodes.playing import UNTRAINED, episode_keys, play
from acdc_jax.host.files import replace_file, require_replaceable

_SHORTEST_FRAME_SECONDS = 0.039
# A comment near the start of each film, by which we know one that may be replaced.
_MARK = "Filmed by acdc-jax"


def film(task: Task, policy: Callable, episodes: int, seed: int, file: Path) -> None:
    """Write a video of `episodes` episodes of `policy` on `task` to `file`, an .mp4 or a .gif.

    An earlier film is replaced once the new one is whole, and any other file is refused.
    """
    suffix = choose("video format", file.suffix, (".mp4", ".gif"))
    require_replaceable(file, "a film that acdc made", _is_film)
    stride = math.ceil(_SHORTEST_FRAME_SECONDS / task.spec.step_seconds)
    seconds = stride * task.spec.step_seconds
    marked = ["-metadata", f"comment={_MARK}", "-movflags", "+faststart"]
    options: dict = (
        {"fps": 1 / seconds, "output_params": marked}
        if suffix == ".mp4"
        else {"duration": 1000 * seconds, "loop": 0, "comment": _MARK}
    )
    # Otherwise ffmpeg is started by a fork, which JAX's threads make unsafe.
    os.environ["IMAGEIO_FFMPEG_NO_PREVENT_SIGINT"] = "1"
    with tempfile.TemporaryDirectory(prefix="acdc-") as folder:
        with contextlib.ExitStack() as cleanup:
            draft = Path(folder, f"film{suffix}")

            @functools.cache  # A writer that gets no frame fails as it closes.
            def writer() -> Any:
                return cleanup.enter_context(imageio.get_writer(draft, **options))

            def keep(frame: np.ndarray) -> None:
                writer().append_data(frame)

            if isinstance(task, GymTask):
                _film_gymnasium(task, policy, episodes, seed, keep)
            else:
                _film_port(task, policy, episode_keys(episodes, seed), stride, keep)
        file.parent.mkdir(parents=True, exist_ok=True)
        replace_file(file, draft.read_bytes())


def require_camera(task: Task) -> None:
    """Raise `UsageError` unless `task` can be drawn on this machine."""
    with _filmed_env(task) if isinstance(task, GymTask) else contextlib.closing(renderer_for(task)):
        pass


def _is_film(file: Path) -> bool:
    with file.open("rb") as stream:
        return _MARK.encode() in stream.read(2**20)


def _film_port(task: Task, policy: Callable, keys: jax.Array, stride: int, keep: Callable) -> None:
    with contextlib.closing(renderer_for(task)) as renderer:
        states = jax.device_get(list(play(task, policy, keys))[::stride])
        outcome = jax.jit(jax.vmap(task.outcome))
        for episode in range(len(keys)):
            for state in states:
                keep(renderer.frame(take(state, episode)))
                if outcome(state).terminated[episode]:
                    break


def _film_gymnasium(
    task: GymTask, policy: Callable, episodes: int, seed: int, keep: Callable
) -> None:
    first, horizon = UNTRAINED + seed, task.spec.horizon
    with _filmed_env(task) as env:
        list(play_episodes(env, policy, episodes, horizon, first, lambda: keep(env.render())))


@contextlib.contextmanager
def _filmed_env(task: GymTask) -> Iterator[gymnasium.Env]:
    needs = "to be filmed, the environment needs the render_mode rgb_array"
    with headless(), contextlib.ExitStack() as cleanup:
        try:
            env = cleanup.enter_context(task.make_env(filmed=True))
        except TypeError as error:  # Its constructor takes no render_mode.
            raise UsageError(f"{needs}: {error}") from error
        if env.render_mode != "rgb_array":
            raise UsageError(needs)
        yield as_sensed(env, task)
