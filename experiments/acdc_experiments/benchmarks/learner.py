"""The time of an update: all of a cycle but the physics, with a full buffer and no warm-up left."""

import itertools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp

from acdc_envs.machine.devices import local_device
from acdc_experiments.benchmarks.measuring import (
    Effort,
    Rows,
    apart,
    compile_timed,
    in_turns,
    plain_learner,
    seconds,
)
from acdc_experiments.checks.strategy import made_up_episodes
from acdc_experiments.rows import Row
from acdc_jax.config.config import Config
from acdc_jax.core.data import Episodes, Progress
from acdc_jax.core.trees import map_rows
from acdc_jax.loop import compiler_options, stack
from acdc_jax.loop.episodes import EpisodeTrainer, RunState
from acdc_jax.replay import STRATEGIES

_FILLED_AT_ONCE = 2000
_PRODUCTS = 200


def strategies(effort: Effort) -> Rows:
    """Yield each replay strategy's time per update against HER's, under the paper's protocol."""
    preset = "smoke" if effort.toy else "paper"
    for name in ["acdc"] if effort.toy else [name for name in STRATEGIES if name != "her"]:
        pair = [{"preset": preset, "replay": replay} for replay in (name, "her")]
        yield {"replay": name} | apart(_against_baseline, *pair, effort.repeats)


def buffer_growth(effort: Effort) -> Rows:
    """Yield ACDC's time per update with ten million stored transitions against one million."""
    small = 1000 if effort.toy else 1_000_000
    for preset in _presets(effort):
        pair = [{"preset": preset, "buffer_size": size} for size in (10 * small, small)]
        yield pair[0] | apart(_against_baseline, *pair, effort.repeats)


def efficiency(effort: Effort) -> Rows:
    """Yield the learner's FLOPs a second against those of bare matrix products.

    The FLOPs are those of the agent's update alone, and the time includes the replay's work too.
    Push has the plain critic, and the Egg its default learner.
    """
    for preset, replay in itertools.product(_presets(effort), ("acdc", "her")):
        named = {"task": "fetch_push", "preset": preset, "replay": replay}
        yield named | apart(_against_products, plain_learner(preset) | named, effort.repeats)
    if not effort.toy:
        named = {"task": "hand_egg_full", "preset": "fast", "replay": "acdc"}
        yield named | apart(_against_products, named, effort.repeats)


class UpdateTimer:
    """A timer of the learning in a run of `config`, on a buffer full of made-up episodes."""

    def __init__(self, config: Config) -> None:
        self.trainer = cast(EpisodeTrainer, config.trainer())
        self.runs = stack([self.trainer])
        self.state = jax.jit(jax.vmap(_filled))(self.runs)
        arguments, options = (self.runs, self.state, 0), compiler_options(self.runs, local_device())
        self._cycle, self.compile_seconds = compile_timed(learn, *arguments, options=options)
        self._numbers = itertools.count(1)
        # The first call also takes its memory from the system.
        self.state = jax.block_until_ready(self._cycle(self.runs, self.state, 0))

    def update_ms(self) -> float:
        """Return an update's mean milliseconds, over enough cycles to include all periodic work."""
        schedule = self.trainer.schedule
        period = getattr(self.trainer.replay, "cycles_per_rescoring", lambda episodes: 1)
        cycles = int(period(schedule.capacity))

        def work() -> RunState:
            for number in itertools.islice(self._numbers, cycles):
                self.state = self._cycle(self.runs, self.state, number)
            return self.state

        return 1000 * seconds(work) / (cycles * schedule.updates_per_cycle)


@jax.jit(donate_argnums=1)
def learn(runs: EpisodeTrainer, states: RunState, cycle: jax.Array) -> RunState:
    """Return the stacked `states` after each of `runs` has learned from a cycle of made-up data."""
    return map_rows(lambda trainer, state: _learn(trainer, state, cycle), runs, states)


def _presets(effort: Effort) -> tuple[str, ...]:
    return ("smoke",) if effort.toy else ("paper", "fast")


def _on_push(settings: Row) -> Config:
    return Config("fetch_push", **plain_learner(settings["preset"]) | settings)


def _against_baseline(settings: Row, baseline: Row, repeats: int) -> Row:
    own, other = (UpdateTimer(_on_push(given)) for given in (settings, baseline))
    times = {"update_ms": own.update_ms, "baseline_ms": other.update_ms}
    return in_turns(times, "ratio", repeats) | {"compile_seconds": own.compile_seconds}


def _against_products(settings: Row, repeats: int) -> Row:
    timer = UpdateTimer(Config(**settings))
    work = _update_flops(timer.trainer) / 1e9
    rates = {"gflop_per_second": lambda: 1000 * work / timer.update_ms()}
    rates["products_gflop_per_second"] = _product_rate(timer.trainer)
    rest = {"compile_seconds": timer.compile_seconds}
    return {"update_gflop": work} | in_turns(rates, "share", repeats) | rest


def _update_flops(trainer: EpisodeTrainer) -> float:
    def update(state: RunState, key: jax.Array) -> Any:
        slots = jnp.zeros(trainer.schedule.batch_size, int)
        batch = trainer.replay.transitions(state.buffer, slots, key)
        return trainer.agent.learn(state.agent, batch, Progress.none(), key)

    lowered = jax.jit(update).lower(jax.eval_shape(trainer.init), jax.random.key(0))
    costs: Any = lowered.cost_analysis()
    return float(costs["flops"])


def _product_rate(trainer: EpisodeTrainer) -> Callable[[], float]:
    """GFLOPs a second in a chain of products of a hidden layer's shape and precision."""
    agent, rows = trainer.agent, trainer.schedule.batch_size
    inputs = jax.random.normal(jax.random.key(0), (rows, agent.hidden_size))
    turn = jax.random.orthogonal(jax.random.key(1), agent.hidden_size)

    @jax.jit
    def chain(inputs: jax.Array, turn: jax.Array) -> jax.Array:
        with jax.default_matmul_precision(agent.network_precision):
            return jax.lax.fori_loop(0, _PRODUCTS, lambda _, x: x @ turn, inputs, unroll=2)

    chain(inputs, turn).block_until_ready()
    return lambda: 2e-9 * rows * turn.size * _PRODUCTS / seconds(lambda: chain(inputs, turn))


def _filled(trainer: EpisodeTrainer) -> RunState:
    capacity = trainer.schedule.capacity
    count = min(capacity, _FILLED_AT_ONCE)

    def fill(number: jax.Array, state: RunState) -> RunState:
        key = jax.random.fold_in(jax.random.key(0), number)
        episodes = _walks(trainer, count, key)
        buffer, slots = state.buffer.insert(episodes, jnp.ones(count, bool))
        progress = Progress.none()
        replay = trainer.replay.observe(state.replay, buffer, episodes, slots, progress, key)
        return state._replace(replay=replay, buffer=buffer)

    return jax.lax.fori_loop(0, -(-capacity // count), fill, trainer.init())


def _learn(trainer: EpisodeTrainer, state: RunState, cycle: jax.Array) -> RunState:
    schedule = trainer.schedule
    progress = Progress(*jnp.array([schedule.capacity + cycle * schedule.num_envs, 0, 0]))
    episodes = _walks(trainer, schedule.num_envs, jax.random.key(cycle))
    state, slots = trainer.store(state, episodes, jnp.ones(schedule.num_envs, bool))
    return trainer.learn(state, episodes, slots, progress)[0]


def _walks(trainer: EpisodeTrainer, count: int, key: jax.Array) -> Episodes:
    return made_up_episodes(trainer.replay, jax.random.normal(key, (count,)), 0.01, key)
