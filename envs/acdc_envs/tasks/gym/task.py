"""A Gymnasium goal environment as a task. It steps on the host, and the learner stays compiled."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import cloudpickle
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.errors import SimulationError, UsageError
from acdc_envs.machine.devices import usable_cores
from acdc_envs.physics.host_call import host_function
from acdc_envs.plugins import loading
from acdc_envs.plugins.fingerprint import fingerprint
from acdc_envs.plugins.locations import explain
from acdc_envs.settings import Need, setting
from acdc_envs.task import Observation, Outcome, State, Task, TaskSpec, unit_of
from acdc_envs.tasks.gym import stepper
from acdc_envs.tasks.gym.effector import checked_entries
from acdc_envs.tasks.gym.factories import Factory, factory_of, ingredients_of, make_env
from acdc_envs.tasks.gym.probe import KEYS, Probe, probe
from acdc_envs.tasks.gym.rewards import ROW_BY_ROW, Judge
from acdc_envs.tasks.gym.stepper import Status
from acdc_envs.tasks.gym.workers import UNREPEATABLE, Workers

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
    ticket: jax.Array


class GymTask(Task):
    """The task that `gym:ID` names. Its context is the seed of an episode.

    An episode that the environment ends early stands still until the horizon. Unless it
    succeeded, it goes on paying any cost of that state, so that ending early gains nothing.
    """

    family = "gym"
    ignores = frozenset({"reward_type"})
    factory: ClassVar[Factory]
    probe: ClassVar[Probe]
    ingredients: ClassVar[list]  # As `ingredients_of` gives them.
    env_spec: ClassVar[gymnasium.envs.registration.EnvSpec | None]

    max_episode_steps: int = setting(
        0, "steps after which an episode is cut; 0 is the environment's own limit", at_least=0
    )
    env_processes: int = setting(
        0, "processes that step environments; 0 is one a core, unless steps are quick", at_least=0
    )
    reward_floor: float = setting(
        -_UNBOUNDED, "the lowest reward, to which targets are clipped", needs=Need.TRAINING
    )
    reward_ceiling: float = setting(
        _UNBOUNDED, "the highest reward, to which targets are clipped", needs=Need.TRAINING
    )
    effector: str = setting(  # type: ignore[assignment]
        "none",
        "the observation's entries, such as 0:3, that locate the part that moves the object",
        needs=Need.REPLAY,
    )

    def __post_init__(self) -> None:
        # The setting's value also serves as the method of that name.
        sizes = self.probe.observation_size, self.probe.goal_size
        object.__setattr__(self, "effector", checked_entries(self.effector, *sizes))

    @property
    def tolerance(self) -> float:  # type: ignore[override]
        """The unit of the learner's lengths. The environment itself judges success."""
        # Where episodes do not repeat, each process would measure another distance.
        measured = self.probe.repeats_episodes and float(f"{self.probe.goal_distance / 3:.2g}")
        return measured or Task.tolerance * self.goal_unit

    @functools.cached_property
    def spec(self) -> TaskSpec:  # type: ignore[override]
        """The environment's sizes, with actions that span its own bounds from −1 to 1."""
        found = self.probe
        if not (horizon := self.max_episode_steps or found.step_limit):
            raise UsageError(f"{type(self).__name__} has no time limit: give --max-episode-steps")
        if found.step_limit and horizon > found.step_limit:
            raise UsageError(
                f"max_episode_steps cannot pass the environment's own {found.step_limit}"
            )
        if horizon < found.verdict_step:
            raise UsageError(
                f"the environment reports success only at its step {found.verdict_step}, so "
                "max_episode_steps cannot be less"
            )
        sizes = found.observation_size, found.goal_size, found.actions.shape[0]
        bounds = np.array([found.actions.low, found.actions.high], np.float32)
        outer = None if (bounds == [[-1], [1]]).all() else bounds
        return TaskSpec(
            *sizes, horizon, shortest_episode=horizon, ends_early=True, outer_action_range=outer
        )

    @property
    def reward_range(self) -> tuple[float, float]:
        return (
            self.reward_floor if self.reward_floor > -_UNBOUNDED else -math.inf,
            self.reward_ceiling if self.reward_ceiling < _UNBOUNDED else math.inf,
        )

    @property
    def goal_unit(self) -> float:
        return unit_of(self.probe.goal_distance)

    def make_env(self, filmed: bool = False) -> gymnasium.Env:
        """Return a new environment, which renders RGB arrays if it is to be `filmed` and can."""
        return make_env(type(self).factory, filmed)

    def sample_context(self, key: jax.Array) -> jax.Array:
        return jax.random.randint(key, (stepper.SEED_DIGITS,), 0, stepper.SEED_BASE).astype(float)

    def reset(self, key: jax.Array, context: jax.Array) -> State:
        steps, actions = jnp.zeros((), int), jnp.zeros((self.spec.horizon, self.spec.action_size))
        answer = self._ask(context, steps, jnp.zeros(stepper.TICKET_DIGITS), actions[0])
        obs, status, ticket = self._read(answer)
        actions *= ticket[0]  # XLA would make constant zeros anew at every step of a loop.
        return State(History(context, steps, actions, status, ticket), obs)

    def step(self, state: State, action: jax.Array) -> State:
        seed, steps, actions, before, ticket = state.sim
        actions = actions.at[steps].set(action)
        count = jnp.where(before.stopped, stepper.NO_REQUEST, steps + 1)

        def is_unknown(answer: jax.Array) -> jax.Array:
            return answer[-1] == stepper.UNKNOWN

        def ask_in_full(answer: jax.Array) -> jax.Array:
            wanted = jnp.where(is_unknown(answer), count, stepper.NO_REQUEST)
            return self._ask(seed, wanted, ticket, actions)

        # Under `vmap` a `cond` would send every action at every step.
        answer = jax.lax.while_loop(is_unknown, ask_in_full, self._ask(seed, count, ticket, action))
        cost = jnp.where(before.success, 0, jnp.minimum(before.lingering, 0))
        still = steps, state.obs, before._replace(reward=cost), ticket
        steps, obs, status, ticket = jax.tree.map(
            functools.partial(jnp.where, before.stopped), still, (count, *self._read(answer))
        )
        return State(History(seed, steps, actions, status, ticket), obs)

    def outcome(self, state: State) -> Outcome:
        return Outcome(state.sim.status.reward, state.sim.status.success > 0, jnp.zeros((), bool))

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
            UNREPEATABLE: not found.repeats_episodes,
            ROW_BY_ROW: not found.batches_rewards,
        }
        return [note for note, applies in notes.items() if applies]

    def _ask(self, *request: jax.Array) -> jax.Array:
        return self._episodes(jnp.concatenate([part.ravel() for part in request], dtype="f"))

    def _read(self, answer: jax.Array) -> tuple[Observation, Status, jax.Array]:
        spec = self.spec
        sizes = spec.observation_size, spec.goal_size, spec.goal_size, len(Status._fields)
        *obs, status, ticket = jnp.split(answer, np.cumsum(sizes))
        # Zeros for the flags leave a broken episode running, so that its NaNs get it dropped.
        flags = Status._fields.index("success")
        fields: list = [*status[:flags], *jnp.nan_to_num(status[flags:])]
        return Observation(*obs), Status(*fields), jnp.nan_to_num(ticket)

    @functools.cached_property
    def _episodes(self) -> Callable[[jax.Array], jax.Array]:
        factory, is_slow = type(self).factory, self.probe.seconds_per_step > _WORTH_A_WORKER_SECONDS
        count = self.env_processes or (min(usable_cores(), _MOST_PROCESSES) if is_slow else 1)
        try:
            cloudpickle.dumps((factory, self.probe) if count > 1 else None)
        except Exception as error:  # Pickling raises many kinds.
            raise UsageError(
                f"the environment's factory cannot be sent to a worker ({explain(error)}): "
                "set env_processes to 1"
            ) from error
        workers = Workers(factory, self.probe, self.spec.horizon, count)
        return host_function(workers.answer, stepper.answer_size(self.probe), self.probe.uses_jax)

    @functools.cached_property
    def _rewards(self) -> Callable[[jax.Array], jax.Array]:
        @functools.cache  # Not now: an environment that uses JAX cannot run during a trace.
        def judge_and_types() -> tuple[Judge, list[np.dtype]]:
            env: Any = self.make_env()
            return self.probe.judge(env), [env.observation_space[key].dtype for key in KEYS[1:]]

        def rewards(pairs: np.ndarray) -> np.ndarray:
            judge, types = judge_and_types()
            achieved, desired = (
                (goals if dtype.kind == "f" else goals.round()).astype(dtype)
                for goals, dtype in zip(np.split(pairs, 2, axis=1), types, strict=True)
            )
            return judge.rewards(achieved, desired).astype(np.float32)[:, None]

        return host_function(rewards, 1, self.probe.uses_jax)


def task_class(name: str) -> type[GymTask]:
    """Return the task for the environment `name`, or raise `UsageError` if it cannot be one."""
    if loading.is_given(name.removeprefix(loading.GYM)):  # It may have been given anew.
        return _class_of(name, factory_of(name))
    return _class_by_name(name)


def name_of(factory: Factory) -> str:
    """Return the name by which this process knows `factory`, a function that makes environments."""
    location = loading.location_of(factory, lambda: _tried("the factory", ingredients_of, factory))
    return loading.GYM + loading.give(location, factory)


def was_redefined(name: str, cls: type[GymTask]) -> bool:
    """Say whether `name` now makes another environment than when `cls` was made for it."""
    now = _tried(name, ingredients_of, factory_of(name))
    return fingerprint(now) != fingerprint(cls.ingredients)


def forget_environments() -> None:
    """Let the next task of each environment probe and make it anew."""
    _class_by_name.cache_clear()
    _class_of.cache_clear()


@functools.cache
def _class_by_name(name: str) -> type[GymTask]:
    return _class_of(name, factory_of(name))


@functools.cache
def _class_of(name: str, factory: Factory) -> type[GymTask]:
    return type(name, (GymTask,), _tried(name, _members, factory) | {"__module__": __name__})


def _members(factory: Factory, env: gymnasium.Env) -> dict[str, Any]:
    found = probe(env)
    try:
        with jax.transfer_guard("disallow_explicit"):  # JAX then refuses any seed, action or goal.
            obs, _ = env.reset(seed=0)
            env.step(found.actions.low)
            found.judge(env).reward(np.array(obs["achieved_goal"]), np.array(obs["desired_goal"]))
    except Exception:  # The environment may have wrapped JAX's error in its own.
        found = found._replace(uses_jax=True)
    members = {"factory": staticmethod(factory), "probe": found, "env_spec": env.unwrapped.spec}
    return members | {"ingredients": ingredients_of(factory, env)}


def _tried(name: str, work: Callable[[Factory, gymnasium.Env], Any], factory: Factory) -> Any:
    try:
        found = work(factory, env := make_env(factory))
        env.close()
        return found
    except Exception as error:  # It comes from the user's code, which may raise anything.
        cause = error if isinstance(error, UsageError) else explain(error)
        raise UsageError(f"cannot train on {name}: {cause}") from error
