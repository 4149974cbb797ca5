"""A stored run, opened for study: its settings, metrics, policy, critic and buffer."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acdc_envs.errors import UsageError
from acdc_envs.sensing import sensing_of
from acdc_envs.task import Observation
from acdc_jax.config.code import warn_of_changed_code
from acdc_jax.config.config import Config
from acdc_jax.config.methods import PLUGGABLE
from acdc_jax.config.stored import require_trust, settings_to_repeat
from acdc_jax.core.data import Batch, Episodes
from acdc_jax.features.scaling import to_outer_range
from acdc_jax.features.waypoints import towards_waypoint
from acdc_jax.host.console import say
from acdc_jax.policy.loading import load_policy
from acdc_jax.policy.numpy_policy import Policy, as_fields
from acdc_jax.replay.buffer import Buffer
from acdc_jax.replay.curriculum import Curriculum
from acdc_jax.runs import checkpoint, memory
from acdc_jax.runs.folder import RunFolder
from acdc_jax.runs.migrations import REMOVED, as_if_never_set
from acdc_jax.runs.replay_picture import episode_scores
from acdc_jax.runs.trained import locate


class StoredRun:
    """A run as `load_run` opens it. Whatever needs its checkpoint is read on first use.

    `config` is the dictionary in its config.json, and `metrics` has a dictionary for each epoch.
    """

    def __init__(self, path: Path, import_code: bool) -> None:
        self._folder, self._import_code = RunFolder(locate(path)), import_code
        self.path = self._folder.path
        self.config: dict[str, Any] = self._folder.read_config()
        self.metrics: list[dict[str, Any]] = self._folder.read_metrics()
        warn_of_changed_code(self.config, import_code)

    @functools.cached_property
    def policy(self) -> Policy:
        """The latest policy, as `load_policy` gives it."""
        return load_policy(self.path, self._import_code)

    def q(self, observation: Any, action: Any) -> np.ndarray:
        """Return the critic's estimate of the discounted return after `action`.

        `observation` is a dictionary as the policy takes, and `action` is as the policy gives.
        Their leading batch axes broadcast against each other, and the result has those axes.
        """
        if not (self._trainer.agent.replays and self._trainer.agent.estimates_returns):
            raise UsageError(f"{self.config['agent']} estimates no returns of actions")
        return self._over_rows(_q, observation, action)

    def value(self, observation: Any) -> np.ndarray:
        """Return the discounted return that the agent expects from `observation`, as in `q`."""
        if not self._trainer.agent.estimates_returns:
            raise UsageError(f"{self.config['agent']} estimates no returns")
        return self._over_rows(_value, observation)

    def predict(self, observation: Any, action: Any) -> dict[str, np.ndarray]:
        """Return the observation that the lookahead critic's model expects after `action`.

        The arguments are as for `q`, and the result is a dictionary as the policy takes.
        """
        if not getattr(self._trainer.agent, "lookahead", None):
            raise UsageError("only a run with the lookahead critic has a model")
        return self._over_rows(_predict, observation, action)._asdict()

    @functools.cached_property
    def buffer(self) -> Episodes | Batch:
        """The stored episodes, oldest first. Without goals, they are single transitions."""
        stored, spec = self._state.buffer, self._trainer.agent.task.spec
        rows = self._oldest_first(
            stored.episodes if isinstance(stored, Buffer) else stored and stored.rows
        )
        return rows._replace(action=to_outer_range(rows.action, spec.outer_action_range))

    @functools.cached_property
    def scores(self) -> dict[str, np.ndarray]:
        """ACDC's view of each episode of `buffer`, as it stood at the end of training.

        `diversity` and `quality` are its two scores, and `combined` is F, which ranks the episodes.
        `weight` is the probability with which a replayed transition comes from the episode.
        """
        strategy = getattr(self._trainer, "replay", None)
        if not isinstance(strategy, Curriculum):
            raise UsageError(f"{self.config['replay']} replay keeps no ACDC scores")
        return self._oldest_first(episode_scores(strategy, self._state.replay, self._state.buffer))

    def _over_rows(self, function: Callable, observation: Any, action: Any = None) -> Any:
        """Apply `function` to flat rows of the arguments, and give its result their batch axes."""
        spec, fields = self._trainer.agent.task.spec, vars(as_fields(observation))
        parts = {name: fields.get(name, np.zeros(())) for name in Observation._fields}
        sensing = sensing_of(self._trainer.agent.task)
        if sensing and parts["observation"].shape[-1:] == (sensing.policy_size + sensing.factors,):
            no_noise = np.zeros((*parts["observation"].shape[:-1], sensing.error_size))
            parts["observation"] = np.append(parts["observation"], no_noise, axis=-1)
        low, high = (-1, 1) if spec.outer_action_range is None else spec.outer_action_range
        if action is not None:
            parts["action"] = 2 * (np.asarray(action) - low) / (high - low) - 1
        sizes = spec.observation_size, spec.goal_size, spec.goal_size, spec.action_size
        for (name, part), size in zip(parts.items(), sizes, strict=False):
            if part.shape[-1:] != (size,):
                raise UsageError(f"{name} must have {size} entries on its last axis: {part.shape}")
        batch = np.broadcast_shapes(*(part.shape[:-1] for part in parts.values()))
        rows: list[Any] = [
            np.broadcast_to(part, (*batch, size)).reshape(math.prod(batch), size).astype("f")
            for part, size in zip(parts.values(), sizes, strict=False)
        ]
        result = function(self._trainer.agent, self._state.agent, Observation(*rows[:3]), *rows[3:])
        return jax.tree.map(lambda x: np.array(x).reshape(batch + x.shape[1:]), result)

    def _oldest_first(self, rows: Any) -> Any:
        if (stored := self._state.buffer) is None:
            raise UsageError(f"{self.config['agent']} keeps no buffer")
        if isinstance(stored, Buffer):
            order = np.argsort(-np.asarray(stored.ages)[: stored.size])
        else:
            order = np.roll(np.arange(stored.size), -int(stored.head))
        return jax.tree.map(lambda field: np.asarray(field)[order], rows)

    @functools.cached_property
    def _trainer(self) -> Any:
        require_trust(self.config, ("task", *PLUGGABLE), self._import_code)
        # Nothing is simulated, so the run's own backend need not be installed.
        kept = {key: value for key, value in self.config.items() if key not in REMOVED}
        return Config(**settings_to_repeat(kept | {"backend": "native"}, {})).trainer()

    @functools.cached_property
    def _state(self) -> Any:
        shapes = memory.state_shapes(self._trainer)
        epoch, arrays = checkpoint.read_state(self._folder.checkpoints)
        if epoch < len(self.metrics):
            say(f"The critic and buffer are those of the last checkpoint, after epoch {epoch}.")
        arrays = as_if_never_set(arrays, self.config, self._trainer.agent.task)
        return checkpoint.as_state(arrays, shapes, self._folder.checkpoints / str(epoch))


def load_run(path: str | os.PathLike[str], import_code: bool = False) -> StoredRun:
    """Open the run folder at `path`, for its settings, metrics, policy, Q-values and buffer.

    A user's own class that the run names is imported only with `import_code`.
    """
    return StoredRun(Path(path).expanduser(), import_code)


@jax.jit
def _q(agent: Any, state: Any, obs: Observation, actions: jax.Array) -> jax.Array:
    return agent.action_value(state, obs, actions)


@jax.jit
def _value(agent: Any, state: Any, obs: Observation) -> jax.Array:
    return jax.vmap(agent.value, (None, 0))(state, obs)


@jax.jit
def _predict(agent: Any, state: Any, obs: Observation, actions: jax.Array) -> Observation:
    expected = towards_waypoint(lambda agent, *rest: agent.lookahead.expected(*rest))
    return expected(agent, state, obs, actions)._replace(desired_goal=obs.desired_goal)
