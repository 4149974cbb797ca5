"""A Gymnasium goal environment as a task. It steps on the host, and the learner stays compiled."""

import functools
import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import cloudpickle
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs import plugins
from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.gym import stepper
from acdc_envs.gym.factories import Factory, factory_of, make_env
from acdc_envs.gym.probe import Probe, probe, row_by_row
from acdc_envs.gym.stepper import Status
from acdc_envs.gym.workers import Workers
from acdc_envs.locations import explain
from acdc_envs.physics.host_call import host_function
from acdc_envs.physics.native import usable_cores
from acdc_envs.settings import setting
from acdc_envs.task import FAILED, STOPPED, Observation, Outcome, State, Task, TaskSpec

_UNBOUNDED = 1e30
# A quicker step costs less than the message that would hand it to another process.
_WORTH_A_WORKER_SECONDS = 5e-5
_MOST_PROCESSES = 8


class History(NamedTuple):
    """All that decides an episode's state, and what its latest step reported."""

    seed: jax.Array
    steps: jax.Array
    actions: jax.Array
    status: Status


class GymTask(Task):
    """The task that `gym:ID` names. Its context is the seed of an episode.

    An episode that the environment ends early stands still, with no reward, until the horizon.
    """

    family = "gym"
    ignores = frozenset({"reward_type"})
    marks_ends = True
    factory: ClassVar[Factory]
    probe: ClassVar[Probe]

    max_episode_steps: int = setting(
        0, "steps after which an episode is cut; 0 is the environment's own limit", at_least=0
    )
    env_processes: int = setting(
        0, "processes that step environments; 0 is one a core, unless steps are quick", at_least=0
    )
    reward_floor: float = setting(-_UNBOUNDED, "the lowest reward, to which targets are clipped")
    reward_ceiling: float = setting(_UNBOUNDED, "the highest reward, to which targets are clipped")

    @functools.cached_property
    def spec(self) -> TaskSpec:  # type: ignore[override]
        """The environment's sizes, with actions that span its own bounds from −1 to 1."""
        found = self.probe
        if not (horizon := self.max_episode_steps or found.step_limit):
            raise UsageError(f"{type(self).__name__} has no time limit: set max_episode_steps")
        if found.step_limit and horizon > found.step_limit:
            raise UsageError(
                f"max_episode_steps cannot pass the environment's own {found.step_limit}"
            )
        sizes = found.observation_size, found.goal_size, found.actions.shape[0]
        return TaskSpec(*sizes, horizon, shortest_episode=horizon)

    @property
    def outer_action_range(self) -> np.ndarray | None:
        bounds = np.array([self.probe.actions.low, self.probe.actions.high], np.float32)
        return None if (bounds == [[-1], [1]]).all() else bounds

    @property
    def reward_range(self) -> tuple[float, float]:
        return (
            self.reward_floor if self.reward_floor > -_UNBOUNDED else -math.inf,
            self.reward_ceiling if self.reward_ceiling < _UNBOUNDED else math.inf,
        )

    def make_env(self, filmed: bool = False) -> gymnasium.Env:
        """Return a new environment, which renders RGB arrays if it is to be `filmed` and can."""
        return make_env(type(self).factory, filmed)

    def sample_context(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (stepper.SEED_DIGITS,), 0, stepper.SEED_BASE).astype(float)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        actions = jnp.zeros((self.spec.horizon, self.spec.action_size))
        return self._ask(context, jnp.zeros((), int), actions)

    def step(self, state: State, action: jax.Array) -> State:
        seed, count, actions, before = state.sim
        count = jnp.where(before.stopped, stepper.NO_REQUEST, count + 1)
        moved = self._ask(seed, count, actions.at[count - 1].set(action))
        still = state._replace(sim=state.sim._replace(status=before._replace(reward=0.0)))
        return jax.tree.map(functools.partial(jnp.where, before.stopped), still, moved)

    def outcome(self, state: State) -> Outcome:
        return Outcome(state.sim.status.reward, state.sim.status.success > 0, jnp.zeros((), bool))

    def end_mark(self, state: State) -> jax.Array:
        status = state.sim.status
        return jnp.where(status.failed > 0, FAILED, STOPPED * (status.stopped > 0))

    def reward(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Return what the environment's own `compute_reward` gives for the goals."""
        pairs = jnp.concatenate(jnp.broadcast_arrays(achieved, desired), axis=-1)
        rewards = jax.vmap(self._rewards)(jax.lax.stop_gradient(pairs).reshape(-1, pairs.shape[-1]))
        return rewards.reshape(pairs.shape[:-1])

    def success(self, achieved: jax.Array, desired: jax.Array) -> jax.Array:
        """Say whether `achieved` earns as much as `desired` itself. Only replay asks this."""
        return self.reward(achieved, desired) >= self.reward(desired, desired)

    def faults(self, state: State) -> dict[str, jax.Array]:
        return {"moved_goals": (state.sim.status.goal_moved > 0).astype(int)}

    def raise_on_faults(self, faults: Mapping[str, float]) -> None:
        if faults["moved_goals"]:
            raise SimulationError(
                "the environment's desired_goal moves within an episode, and replay needs it fixed"
            )

    def notes(self) -> list[str]:
        found = self.probe
        notes = {
            f"The agent does not see {', '.join(found.other_keys)}": found.other_keys,
            "The environment ignores its seed, so this run cannot be repeated": (
                not found.is_repeatable
            ),
            "compute_reward fails on batches, so it is called once for each goal, which is slow": (
                not found.batches_rewards
            ),
        }
        return [note for note, applies in notes.items() if applies]

    def _ask(self, seed: jax.Array, count: jax.Array, actions: jax.Array) -> State:
        answer = self._episodes(jnp.concatenate([seed, count[None], actions.ravel()], dtype="f"))
        sizes = self.spec.observation_size, self.spec.goal_size, self.spec.goal_size
        *obs, status = jnp.split(answer, np.cumsum(sizes))
        # Zeros here leave a broken episode running, so that its NaNs get it dropped.
        flags: list = list(jnp.nan_to_num(status[1:]))
        return State(History(seed, count, actions, Status(status[0], *flags)), Observation(*obs))  # type: ignore[arg-type]

    @functools.cached_property
    def _episodes(self) -> Callable[[jax.Array], jax.Array]:
        factory, is_slow = type(self).factory, self.probe.seconds_per_step > _WORTH_A_WORKER_SECONDS
        count = self.env_processes or (min(usable_cores(), _MOST_PROCESSES) if is_slow else 1)
        try:
            cloudpickle.dumps(factory if count > 1 else None)
        except Exception as error:  # Pickling raises many kinds.
            raise UsageError(
                f"the environment's factory cannot be sent to a worker ({explain(error)}): "
                "set env_processes to 1"
            ) from error
        workers = Workers(factory, self.probe, count)
        return host_function(workers.answer, stepper.answer_size(self.probe))

    @functools.cached_property
    def _rewards(self) -> Callable[[jax.Array], jax.Array]:
        env: Any = self.make_env()
        env.reset(seed=0)
        compute, lock = env.get_wrapper_attr("compute_reward"), threading.Lock()
        dtype = env.observation_space["desired_goal"].dtype

        def rewards(pairs: np.ndarray) -> np.ndarray:
            goals = np.split(pairs.astype(dtype), 2, axis=1)
            with lock:
                whole = self.probe.batches_rewards
                found = compute(*goals, {}) if whole else row_by_row(compute, *goals)
            return np.asarray(found, np.float32)[:, None]

        return host_function(rewards, 1)


def task_class(name: str) -> type[GymTask]:
    """Return the task for the environment `name`, or raise `UsageError` if it cannot be one."""
    if plugins.is_given(name.removeprefix(plugins.GYM)):  # It may have been given anew.
        return _class_of(name, factory_of(name))
    return _class_by_name(name)


def name_of(factory: Factory) -> str:
    """Return the name by which this process knows `factory`, a function that makes environments."""
    location = plugins.location_of(
        factory, lambda: _settings_of(_tried("the factory", make_env, factory))
    )
    return plugins.GYM + plugins.give(location, factory)


def _settings_of(env: gymnasium.Env) -> list:
    """What sets a new environment apart from others that a nameless factory might make."""
    layers: list[Any] = [env]
    while isinstance(layers[-1], gymnasium.Wrapper):
        layers.append(layers[-1].env)
    arguments = getattr(getattr(env, "spec", None), "kwargs", {})
    return [str(env), repr(arguments), *(item for one in layers for item in vars(one).items())]


@functools.cache
def _class_by_name(name: str) -> type[GymTask]:
    return _class_of(name, factory_of(name))


@functools.cache
def _class_of(name: str, factory: Factory) -> type[GymTask]:
    members = {"factory": staticmethod(factory), "probe": _tried(name, _probe_of, factory)}
    return type(name, (GymTask,), members | {"__module__": __name__})


def _probe_of(factory: Factory) -> Probe:
    found = probe(env := make_env(factory))
    env.close()
    return found


def _tried(name: str, work: Callable[[Factory], Any], factory: Factory) -> Any:
    try:
        return work(factory)
    except Exception as error:  # It comes from the user's code, which may raise anything.
        cause = error if isinstance(error, UsageError) else explain(error)
        raise UsageError(f"cannot train on {name}: {cause}") from error
