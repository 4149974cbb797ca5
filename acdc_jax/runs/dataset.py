"""Reading a Minari dataset, and fitting it to a run's buffer."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from acdc_envs import registry
from acdc_envs.errors import UsageError
from acdc_envs.sensing import sensing_of
from acdc_envs.task import Observation, Task
from acdc_envs.tasks.gym.task import GymTask
from acdc_jax.core.data import Ending, Episodes
from acdc_jax.host.console import counted
from acdc_jax.loop.schedules import EpisodeSchedule


def import_minari() -> Any:
    """Return Minari, or raise `UsageError` if the extra that brings it is not installed."""
    try:
        import h5py  # noqa: F401, which Minari imports only once it has a file.
        import minari
    except ImportError as error:
        raise UsageError('datasets need their extra: pip install ".[datasets]"') from error
    return minari


def dataset_folder(name: str) -> Path:
    """Return the folder in which Minari keeps, or would keep, the dataset with this id."""
    minari = import_minari()
    try:
        minari.dataset.minari_dataset.parse_dataset_id(name)
    except (ValueError, TypeError) as error:
        raise UsageError(
            f"{name!r} is no dataset id, which looks like mine/push-v0. MINARI_DATASETS_PATH names "
            "the folder that holds the datasets"
        ) from error
    return minari.storage.get_dataset_path(name)


class Origin(NamedTuple):
    """What an environment's Gymnasium spec tells of it. None is unknown."""

    task: str | None = None  # The built-in task that it is, in any version.
    reward: str | None = None
    maze: str | None = None  # Its rows of walls. Where its starts and goals lie may differ.

    @classmethod
    def of(cls, spec: Any) -> "Origin":
        """Return what `spec` tells, which may be None."""
        if spec is None:
            return cls()
        name = str(spec.kwargs.get("name") if spec.namespace == "acdc" else spec.id)
        is_dense = spec.kwargs.get("reward_type") == "dense" or "Dense-v" in name
        walls = np.atleast_2d(np.array(spec.kwargs.get("maze_map"), object) == 1).astype(int)
        maze = " ".join("".join(map(str, row)) for row in walls) if walls.any() else None
        return cls(_built_in(name), "dense" if is_dense else "sparse", maze)


class Dataset(NamedTuple):
    """All the episodes of a dataset, end to end. Each has one state more than it has steps."""

    name: str
    origin: Origin
    action_bounds: np.ndarray
    length: np.ndarray
    digest: str
    observation: np.ndarray
    achieved_goal: np.ndarray
    desired_goal: np.ndarray  # One for each episode.
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray  # One for each episode.

    @property
    def record(self) -> dict[str, Any]:
        """The entries of config.json that say which data a run had."""
        return {"dataset_digest": self.digest, "dataset_episodes": len(self.length)}

    def require_fit(self, schedule: EpisodeSchedule, collects: bool) -> None:
        """Raise `UsageError` unless all of it suits the task and the buffer of `schedule`."""
        if problem := self._misfit(schedule.task):
            raise UsageError(f"the dataset {self.name} does not fit the task: {problem}")
        spare = schedule.num_envs * (collects and schedule.keep_dataset)
        if (needed := len(self.length) + spare) > schedule.capacity:
            raise UsageError(
                f"the dataset {self.name} has {len(self.length):,} episodes, and the buffer holds "
                f"{schedule.capacity:,}{', which leaves no room for new ones' * bool(spare)}: give "
                f"--buffer-size {needed * schedule.task.spec.horizon} or more"
            )

    def episodes(self, task: Task) -> Episodes:
        """Return the episodes as a buffer stores them: past its end, each stands still."""
        times, length = np.arange(task.spec.horizon + 1), self.length[:, None]
        first_steps = np.cumsum(length, axis=0) - length
        states = first_steps + np.arange(len(length))[:, None] + np.minimum(times, length)
        steps, live = first_steps + np.minimum(times[:-1], length - 1), times[:-1] < length
        action = self.action[steps]
        if (bounds := task.spec.outer_action_range) is not None:
            action = 2 * (action - bounds[0]) / (bounds[1] - bounds[0]) - 1
        action = action.clip(-1, 1) * live[..., None]
        achieved, ending = self.achieved_goal[states], Ending(self.length)  # type: ignore[arg-type]
        if task.spec.ends_early:
            ending = self._as_paid(task, achieved[:, 1:], self.reward[steps])
        fields: Any = self.observation[states], achieved, action, self.desired_goal, ending
        return Episodes(*fields)

    def _as_paid(self, task: Task, achieved: np.ndarray, paid: np.ndarray) -> Ending:
        """Split what a Gymnasium environment paid beyond `compute_reward`, as its stepper does."""
        goals = achieved, np.broadcast_to(self.desired_goal[:, None], achieved.shape)
        rest = paid - np.asarray(jax.jit(task.reward)(*goals))
        success = np.asarray(jax.jit(task.success)(*goals))
        usual = np.maximum.accumulate(np.where(success, 0, rest).clip(0), axis=1)
        bonus = (rest - usual).clip(0)
        terms = np.stack([np.ones_like(rest), rest - bonus, bonus], axis=-1)
        fields: Any = self.length, self.terminated & ~success[:, -1], terms
        return Ending(*fields)

    def _misfit(self, task: Task) -> str | None:
        spec = task.spec
        for kind, theirs, ours in zip(Origin._fields, self.origin, _origin_of(task), strict=True):
            if theirs and ours and theirs != ours:
                return f"it was recorded with the {kind} {theirs}, and not {ours}"
        if (sensing := sensing_of(task)) and sensing.policy_size < spec.observation_size:
            return "observation_noise and critic_parameters need more than a dataset holds"
        sizes = spec.observation_size, spec.goal_size, spec.goal_size, spec.action_size
        for field, size in zip((*Observation._fields, "action"), sizes, strict=True):
            if (shape := getattr(self, field).shape[1:]) != (size,):
                return f"its {field} has the shape {shape}, and not {(size,)}"
        bounds = [[-1], [1]] if spec.outer_action_range is None else spec.outer_action_range
        if not np.allclose(self.action_bounds, bounds):
            return "its actions range from {} to {}".format(*self.action_bounds)
        if (longest := self.length.max()) > spec.horizon:
            return f"episode {self.length.argmax()} has {longest} steps, of at most {spec.horizon}"
        return None


def read_dataset(name: str) -> Dataset:
    """Return the local dataset with this id. It is read again only if its files have changed."""
    if not (folder := dataset_folder(name) / "data").is_dir():
        raise UsageError(
            f"there is no dataset {name} in {import_minari().storage.get_dataset_path()}. "
            f"`acdc record` writes one, and `minari download {name}` fetches a public one"
        )
    try:
        stamps = sorted((file, file.stat().st_mtime_ns) for file in folder.iterdir())
        return _read(name, folder, tuple(stamps))
    except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
        raise UsageError(f"cannot use the dataset {name}: {error}") from error


@functools.cache
def _built_in(name: str) -> str | None:
    """Public data name older versions of the ids."""
    stem = functools.partial(re.sub, r"-v\d+$", "")
    return {stem(one): registry.task_name(one) for one in registry.SPELLINGS}.get(stem(name))


def _origin_of(task: Task) -> Origin:
    """Our own tasks compute every reward anew, so data with either kind suit them."""
    if isinstance(task, GymTask):
        return Origin.of(task.env_spec)
    return Origin(_built_in(str(task.stock_id)))


@functools.lru_cache(maxsize=4)
def _read(name: str, folder: Path, stamps: tuple) -> Dataset:
    minari = import_minari()
    metadata = minari.dataset.minari_storage.MinariStorage.read_raw_metadata(folder)
    # Without them Minari would run whatever code the dataset names as its environment.
    if not metadata.keys() >= {"observation_space", "action_space"}:
        raise ValueError("its metadata lack observation_space or action_space")
    stored = minari.MinariDataset(folder)
    if not getattr(stored.observation_space, "spaces", {}).keys() >= {*Observation._fields}:
        raise ValueError("its observations are no dictionaries with goals")
    if not hasattr(actions := stored.action_space, "low") or not len(stored):
        raise ValueError("it has no episodes with continuous actions")
    rows = [*map(_checked, counted(stored.iterate_episodes(), len(stored), f"Reading {name}"))]
    length = np.array([len(row[3]) for row in rows], np.int32)
    fields = [np.concatenate(column) for column in zip(*rows, strict=True)]
    digest = hashlib.sha256()
    for field in (length, *fields):
        digest.update(field.data)
    origin, bounds = Origin.of(stored.env_spec), np.array([actions.low, actions.high])
    return Dataset(name, origin, bounds, length, digest.hexdigest()[:16], *fields)


def _checked(episode: Any) -> tuple[np.ndarray, ...]:
    """One episode's part of each array of a `Dataset`."""
    named = {key: episode.observations[key] for key in Observation._fields}
    named |= {"action": episode.actions, "reward": episode.rewards}
    with np.errstate(over="ignore"):
        arrays = {key: np.asarray(values, np.float32) for key, values in named.items()}
    steps = len(episode.actions)
    for key, values in arrays.items():
        if not steps or len(values) != steps + (key in Observation._fields):
            raise ValueError(f"episode {episode.id} has {steps} steps and {len(values)} of {key}")
        if not np.isfinite(values).all():
            raise ValueError(f"episode {episode.id} has NaN or infinity in its {key}")
    observation, achieved, desired, action, reward = arrays.values()
    if (desired != desired[0]).any():
        raise ValueError(f"the desired_goal moves within episode {episode.id}")
    return observation, achieved, desired[:1], action, reward, episode.terminations[-1:] > 0
