"""What a user can watch of a run as it trains: films, ACDC's picture, TensorBoard and wandb."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.plugins.locations import explain
from acdc_envs.task import Observation
from acdc_jax.agents.base import Agent, AgentAsStudent
from acdc_jax.config.parts import build_task
from acdc_jax.core.data import over_batch_axes
from acdc_jax.features.scaling import to_outer_range
from acdc_jax.host.console import say
from acdc_jax.host.files import replace_file
from acdc_jax.replay.curriculum import Curriculum
from acdc_jax.runs import transfer
from acdc_jax.runs.filming import film, require_camera
from acdc_jax.runs.replay_picture import picture, replay_view
from acdc_jax.runs.run import Run
from acdc_jax.runs.tensorboard import EventFile
from acdc_jax.runs.wandb_logger import WandbLogger

# Another backend would take minutes to compile for one episode.
_FILMED_ON = "native"


def require_filmable(runs: Iterable[Run]) -> None:
    """Raise `UsageError` if one of `runs` is to be filmed, and its task cannot be drawn here."""
    filmed = {run.config["task"]: run.config for run in runs if run.config["video_every"]}
    for name, config in filmed.items():
        try:
            require_camera(build_task(config, _FILMED_ON))
        except UsageError as error:
            raise UsageError(f"--video-every cannot film {name}: {error}") from error


@contextlib.contextmanager
def watching(run: Run, row: int, wandb: WandbLogger) -> Iterator[Callable[[Any], None]]:
    """Give a function that shows the newest epoch of `run`, from its `row` of a wave's states."""
    with wandb.following(run), contextlib.ExitStack() as cleanup:
        events = None
        if run.config["tensorboard"]:
            events = cleanup.enter_context(contextlib.closing(EventFile(run)))

        def show(states: Any) -> None:
            if events:
                events.log(run.history[-1])
            for name, draw in _due(run).items():
                file = run.folder.media(len(run.history))[name]
                try:
                    draw(run, states, row, file)
                except Exception as error:  # A user's drawing code must not cost them a run.
                    say(f"Warning: continuing without {file}: {explain(error)}")
            wandb.log(run)

        yield show


def _due(run: Run) -> dict[str, Callable]:
    epoch, every = len(run.history), run.config["video_every"]
    if run.failure or not (epoch == run.config["epochs"] or (every and epoch % every == 0)):
        return {}
    due: dict[str, Callable] = {"video": _film} if every else {}
    has_scores = isinstance(getattr(run.trainer, "replay", None), Curriculum)
    if has_scores and (every or run.config["wandb"] != "off"):
        due["replay"] = _picture
    return due


def _film(run: Run, states: Any, row: int, file: Path) -> None:
    act = functools.partial(_actions, run.trainer.agent, transfer.read(states.agent, row))

    def policy(obs: Any) -> np.ndarray:
        if not isinstance(obs, Observation):
            obs = Observation(*(jnp.asarray(obs[name], "f") for name in Observation._fields))
        return np.array(act(obs))

    film(build_task(run.config, _FILMED_ON), policy, episodes=1, seed=0, file=file)


def _picture(run: Run, states: Any, row: int, file: Path) -> None:
    view = replay_view(cast(Any, run.trainer).replay, states, row)
    file.parent.mkdir(exist_ok=True)
    replace_file(file, picture(view, f"What is replayed after epoch {len(run.history)}"))


@jax.jit
def _actions(agent: Agent, state: Any, obs: Observation) -> jax.Array:
    actions = over_batch_axes(AgentAsStudent(agent, state).action, obs)
    return to_outer_range(actions, agent.task.spec.outer_action_range)
