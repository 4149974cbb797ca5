"""Steps a second across Gymnasium's interface: of our tasks in it, and of its tasks in our loop."""

import functools

import jax
import jax.numpy as jnp
from gymnasium.vector import SyncVectorEnv

from acdc_envs.adapters.gymnasium_env import make_gymnasium
from acdc_envs.adapters.gymnasium_vector import make_vector
from acdc_envs.adapters.stock import make_stock
from acdc_envs.registry import make
from acdc_envs.task import State
from acdc_envs.tasks.gym.task import GymTask
from acdc_experiments.benchmarks.measuring import Effort, Rows, apart, in_turns, seconds
from acdc_experiments.benchmarks.physics import gymnasium_rate, random_actions
from acdc_experiments.rows import Row
from acdc_jax.episodes.playing import episode_keys

_TASKS = ("fetch_push", "hand_block_full")
# An environment with a quick step, and one with a slow one.
_FOREIGN = ("gym:PointMaze_UMaze-v3", "gym:FetchPickAndPlace-v4")
_FOREIGN_WIDTH, _FOREIGN_STEPS = 20, 50


def vector_envs(effort: Effort) -> Rows:
    """Yield the steps a second of our single and vector environments, beside those of stock."""
    for task in _TASKS[: 1 if effort.toy else None]:
        for width in (1, 2 if effort.toy else 32):
            yield {"task": task, "width": width} | apart(_beside_stock, task, width, effort.repeats)


def foreign_steps(effort: Effort) -> Rows:
    """Yield a compiled step of a `gym:` task in one process, beside the environment's own."""
    for name in _FOREIGN[: 1 if effort.toy else None]:
        yield {"task": name} | apart(_beside_own_step, name, effort.repeats)


def _beside_stock(name: str, width: int, repeats: int) -> Row:
    task, stock = make(name), functools.partial(make_stock, name)
    if width == 1:
        ours, theirs = make_gymnasium(name), stock()
        actions = random_actions(task, 5, task.spec.horizon)
    else:  # Each timing spans an episode and the restart after it.
        ours, theirs = make_vector(name, width), SyncVectorEnv([stock] * width)  # type: ignore[assignment]
        actions = random_actions(task, 1, task.spec.horizon + 1, width)
    for env in (ours, theirs):
        env.reset(seed=0)
    gymnasium_rate(ours, actions)  # It compiles.
    rates = {"steps_per_second": lambda: gymnasium_rate(ours, actions)}
    rates["stock_steps_per_second"] = lambda: gymnasium_rate(theirs, actions)
    return in_turns(rates, "ratio", repeats)


def _beside_own_step(name: str, repeats: int) -> Row:
    task = make(name, env_processes=1, max_episode_steps=_FOREIGN_STEPS)
    assert isinstance(task, GymTask)
    actions = random_actions(task, _FOREIGN_STEPS, _FOREIGN_WIDTH)
    envs = [task.make_env() for _ in range(_FOREIGN_WIDTH)]

    @jax.jit
    def through_task(keys: jax.Array) -> State:
        def step(state: State, action: jax.Array) -> tuple[State, None]:
            return jax.vmap(task.step)(state, action), None

        return jax.lax.scan(step, jax.vmap(task.start)(keys), jnp.asarray(actions))[0]

    def directly() -> None:
        for seed, env in enumerate(envs):
            env.reset(seed=seed)
        for row in actions:
            for env, action in zip(envs, row, strict=True):
                env.step(action)

    keys, per_step = episode_keys(_FOREIGN_WIDTH, seed=0), 1e6 / actions[..., 0].size
    jax.block_until_ready(through_task(keys))  # It compiles.
    times = {
        "microseconds": lambda: per_step * seconds(lambda: through_task(keys)),
        "own_microseconds": lambda: per_step * seconds(directly),
    }
    return in_turns(times, "ratio", repeats)
