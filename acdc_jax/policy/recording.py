"""Recording a policy's episodes as a Minari dataset."""

import contextlib
import dataclasses
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import gymnasium
import jax
import numpy as np

import acdc_jax
from acdc_envs.adapters.gymnasium_env import make_gymnasium
from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.sensing import true_state
from acdc_envs.settings import settings_of
from acdc_envs.task import Observation, Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.core.trees import take
from acdc_jax.episodes.playing import UNTRAINED, play
from acdc_jax.episodes.rollout import is_valid
from acdc_jax.features.scaling import to_outer_range
from acdc_jax.host.console import counted
from acdc_jax.host.files import draft_of, sync
from acdc_jax.policy.numpy_policy import Policy
from acdc_jax.runs.dataset import dataset_folder, import_minari
from acdc_jax.runs.run import MOST_DROPPED_EPISODES

_WIDEST = 1000


class Mixture(NamedTuple):
    """How many episodes to record, and how far they stray from the policy."""

    episodes: int
    random_share: float  # Of episodes whose actions are all uniform. They are evenly spread.
    noise: float  # The deviation added to the policy's actions, whose range counts as ±1.
    seed: int


def record(
    name: str, task_name: str, task: Task, policy: Policy, mixture: Mixture, origin: dict[str, Any]
) -> dict[str, Any]:
    """Write the dataset `name`, and return what its metadata say about it, with `origin`."""
    if not task.has_goals:
        raise UsageError(f"a dataset needs goals, and {task_name} has none")
    minari, folder = import_minari(), dataset_folder(name)
    with _draft_for(folder) as draft, _environment(task_name, task) as env:
        sizes = task.spec.observation_size, task.spec.goal_size, task.spec.goal_size
        boxes = [gymnasium.spaces.Box(-np.inf, np.inf, (size,), np.float64) for size in sizes]
        seen = gymnasium.spaces.Dict(dict(zip(Observation._fields, boxes, strict=True)))
        storage = minari.dataset.minari_storage.MinariStorage.new(
            draft / "data", seen, env.action_space, _storable(env.spec)
        )
        episodes = counted(_episodes(task, policy, mixture), mixture.episodes, f"Recording {name}")
        facts = origin | mixture._asdict() | {"task": task_name, "backend": task.backend}
        facts |= _write(draft / "data" / "main_data.hdf5", episodes)
        facts |= {"version": acdc_jax.__version__, **task.provenance()}
        description = "{episodes} episodes of {task}, of which the share {random_share} is random. "
        description += "The rest follow the policy {policy}, with action noise of {noise}."
        storage.update_metadata(
            {"dataset_id": name, "minari_version": minari.__version__, "acdc": facts}
            | {"algorithm_name": "acdc record", "description": description.format(**facts)}
            | {"total_episodes": mixture.episodes, "total_steps": facts["steps"]}
            | {"requirements": ["acdc-jax"], "dataset_size": storage.get_size()}
        )
    return {"dataset": name, "folder": str(folder), **facts}


def _write(path: Path, episodes: Iterator[tuple[dict, bool]]) -> dict[str, Any]:
    """Minari's own writer slows down as a file grows, and pads each array to let it grow too."""
    import h5py

    totals = []
    with h5py.File(path, "w") as file:
        for number, (arrays, success) in enumerate(episodes):
            group, steps = file.create_group(f"episode_{number}"), len(arrays["actions"])
            group.attrs.update(id=number, total_steps=steps)
            group.update(arrays)
            totals.append((steps, success))
    lengths, successes = zip(*totals, strict=True)
    return {"steps": sum(lengths), "success_rate": float(np.mean(successes))}


@contextlib.contextmanager
def _draft_for(folder: Path) -> Iterator[Path]:
    """Give a hidden folder, which Minari passes over, and rename it to `folder` once it is full."""
    draft, lock = draft_of(folder), draft_of(folder).with_suffix(".lock")
    with contextlib.ExitStack() as cleanup:
        try:
            cleanup.enter_context(filelock.FileLock(lock, blocking=False))
        except filelock.Timeout:
            raise UsageError(f"another process is recording {folder}") from None
        # The lock can go once nobody may write here again.
        cleanup.callback(lambda: lock.unlink(missing_ok=True) if folder.exists() else None)
        if folder.exists():
            raise UsageError(f"{folder} exists, and stays as it is. Choose another id")
        shutil.rmtree(draft, ignore_errors=True)  # A kill left it.
        cleanup.callback(shutil.rmtree, draft, ignore_errors=True)
        draft.mkdir()
        yield draft
        for file in draft.rglob("*"):
            sync(file)
        draft.rename(folder)


def _environment(name: str, task: Task) -> Any:
    if isinstance(task, GymTask):
        return task.make_env()
    defaults = {key: setting.default for key, setting in settings_of(type(task)).items()}
    changed = {k: getattr(task, k) for k, usual in defaults.items() if getattr(task, k) != usual}
    return make_gymnasium(name, "native", **changed)


def _storable(spec: Any) -> Any:
    """`spec` with its class given by name, or None if there is none that JSON can hold."""
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        if callable(made_by := spec.entry_point):
            name = f"{made_by.__module__}:{made_by.__qualname__}"
            spec = dataclasses.replace(spec, entry_point=name)
        return spec.to_json() and spec
    return None


def _episodes(task: Task, policy: Policy, mixture: Mixture) -> Iterator[tuple[dict, bool]]:
    """Yield each episode's arrays by name, and its success. One that explodes is replaced."""
    # Equal batches, so that one compilation serves all.
    width = -(-mixture.episodes // -(-mixture.episodes // _WIDEST))
    # Neither training nor `acdc eval` meets these starts and goals.
    root = jax.random.fold_in(jax.random.key(UNTRAINED + mixture.seed), UNTRAINED)
    rng, dropped = np.random.default_rng(mixture.seed), 0
    randoms = np.rint(np.arange(mixture.episodes + 1) * mixture.random_share)
    waiting = np.diff(randoms) > 0  # Whether each episode that is still to come is random.
    for number in itertools.count():
        is_random, waiting = waiting[:width], waiting[width:]
        if not len(is_random):
            return
        keys = jax.random.split(jax.random.fold_in(root, number), width)
        played = _play(task, policy, keys, np.resize(is_random, width), mixture.noise, rng)
        valid = np.asarray(is_valid(played, task))[: len(is_random)]
        waiting, dropped = np.append(waiting, is_random[~valid]), dropped + np.sum(~valid)
        if dropped > MOST_DROPPED_EPISODES * mixture.episodes:
            raise SimulationError(f"{dropped} episodes turned non-finite or exploded")
        yield from (_until_its_end(*take(played, int(row))) for row in np.flatnonzero(valid))


def _play(
    task: Task, policy: Policy, keys: jax.Array, is_random: np.ndarray, noise: float, rng: Any
) -> tuple:
    """The observations, actions, outcomes and stops of a batch, by episode and then by step."""
    bounds, actions, seen = task.spec.outer_action_range, [], []
    low, high = (-1, 1) if bounds is None else bounds

    def act(obs: Observation) -> np.ndarray:
        action = 2 * (policy(obs) - low) / (high - low) - 1
        noisy = (action + noise * rng.normal(size=action.shape)).clip(-1, 1)
        action = np.where(is_random[:, None], rng.uniform(-1, 1, action.shape), noisy)
        actions.append(to_outer_range(action, bounds).clip(low, high).astype(np.float32))
        return action.astype(np.float32)

    for state in play(task, act, keys):
        seen.append(jax.device_get((state.obs, *_judge(task, state))))
    obs, outcome, stopped = jax.tree.map(lambda *steps: np.stack(steps, axis=1), *seen)
    later = jax.tree.map(lambda field: field[:, 1:], (outcome, stopped))
    return obs, np.stack(actions, axis=1), *later


@jax.jit(static_argnums=0)
def _judge(task: Task, states: Any) -> tuple:
    outcome = jax.vmap(task.outcome)(states)
    if not isinstance(task, GymTask):
        return outcome, outcome.terminated
    status = true_state(states).sim.status
    return outcome._replace(terminated=status.failed > 0), status.stopped > 0


def _until_its_end(obs: Observation, action: Any, outcome: Any, stopped: Any) -> tuple[dict, bool]:
    steps = np.append(stopped[:-1], True).argmax() + 1
    success, is_last = outcome.success[steps - 1], np.arange(steps) == steps - 1
    terminated = outcome.terminated[steps - 1] or (success and steps < len(action))
    episode = {
        **{f"observations/{key}": values[: steps + 1] for key, values in obs._asdict().items()},
        "actions": action[:steps],
        "rewards": outcome.reward[:steps],
        "terminations": is_last & terminated,
        "truncations": is_last & ~np.bool(terminated),
    }
    return episode, bool(success)
