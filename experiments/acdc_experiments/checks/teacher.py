"""Checks of a teacher, on made-up episodes whose returns fall with the distance from a corner."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from acdc_envs.plugins.locations import at_method
from acdc_envs.task import Observation, Outcome, Task
from acdc_experiments.checks import SHAPES, Check
from acdc_jax.config.config import Config
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.loop import stack
from acdc_jax.loop.teaching import Round, teach
from acdc_jax.teachers import Teacher

_WIDTH = 4
_ROUNDS = 16
# Each case's return at the easiest context and at the hardest, less the task's solved return.
_CASES = {"graded": (2, -2), "always solved": (1, 1), "never solved": (-1, -1)}


class IdleStudent(NamedTuple):
    """A stand-in for the agent, which always takes `idle_action` and expects no return."""

    idle_action: jax.Array
    discount: float = 0.95

    def action(self, obs: Observation) -> jax.Array:
        """Return `idle_action`, whatever `obs` is."""
        return self.idle_action

    def value(self, obs: Observation) -> jax.Array:
        """Return a value of zero, whatever `obs` is."""
        return jnp.zeros(())


class Trace(NamedTuple):
    """The contexts that a teacher proposed in each round, and its metrics."""

    contexts: Any
    metrics: Metrics


class TeacherChecks:
    """The checks of the teacher `name` on `task`. Each returns a problem, or None."""

    def __init__(self, name: str, task: str = "point_mass", **settings: Any) -> None:
        config = Config(task, teacher=name, preset="smoke", backend="native", **settings)
        self._trainer = config.trainer()
        self._teacher, self._task = self._trainer.teacher, self._trainer.teacher.task

    def all(self) -> dict[str, Check]:
        """Return the checks in order, by the names under which they are reported."""
        return {
            SHAPES: self.shapes,
            "finite, with equal returns too": self.finite,
            "contexts within bounds": self.within_bounds,
            "state that can be saved": self.can_be_saved,
        }

    def shapes(self) -> str | None:
        """Check that `propose` gives the shape of a context, and that the metrics are scalars."""
        key = jax.random.key(0)
        state, wanted = (
            jax.eval_shape(self._teacher.init, key),
            self._task.sample_context(key).shape,
        )
        if (shape := jax.eval_shape(self._teacher.propose, state, 0, key).shape) != wanted:
            problem = f"propose gives shape {shape}, and a context has {wanted}"
            return at_method(self._teacher, "propose", problem)
        metrics = self._traces["graded"].metrics
        arrays = [name for name, values in metrics.items() if values.ndim != 1]
        if arrays:
            return at_method(self._teacher, "metrics", f"metrics must be scalars: {arrays}")
        return None

    def finite(self) -> str | None:
        """Check that contexts and metrics are finite, even when all returns are equal."""
        for case, trace in self._traces.items():
            for name, values in {"a context": trace.contexts, **trace.metrics}.items():
                if not np.isfinite(values).all():
                    return f"{name} is not finite ({case})"
        return None

    def within_bounds(self) -> str | None:
        """Check that every proposed context lies within the task's `context_space`."""
        for case, trace in self._traces.items():
            space = self._task.context_space
            if space and not space.holds(trace.contexts):
                problem = f"a context lies outside {space.low} to {space.high} ({case})"
                return at_method(self._teacher, "propose", problem)
        return None

    def can_be_saved(self) -> str | None:
        """Check that the teacher's state holds no random key, which could not be saved."""
        leaves = jax.tree.leaves(jax.eval_shape(self._teacher.init, jax.random.key(0)))
        if any(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves):
            problem = "the state holds a random key: use the one that each method is given"
            return at_method(self._teacher, "init", problem)
        return None

    @functools.cached_property
    def _traces(self) -> dict[str, Trace]:
        """The cases run side by side under `vmap`, as the runs of a sweep would."""
        teachers = stack([self._trainer] * len(_CASES)).teacher
        leads = jnp.array(list(_CASES.values()), float)
        traces = jax.device_get(jax.jit(jax.vmap(_exercise))(teachers, leads))
        return {case: jax.tree.map(lambda x, i=i: x[i], traces) for i, case in enumerate(_CASES)}


def made_up_attempt(task: Task, context: jax.Array, score: Any, success: Any) -> Attempt:
    """Return an episode of `task` in `context` that rests where it starts.

    It earns its whole return, `score`, at the first step, and has this `success` at every step.
    """
    horizon, start = task.spec.horizon, task.reset(jax.random.key(0), context).obs
    obs = jax.tree.map(lambda field: jnp.tile(field, (horizon + 1, 1)), start)
    never = jnp.zeros(horizon, bool)
    steps = Outcome(jnp.zeros(horizon).at[0].set(score), never | success, never)
    return Attempt.of(context, obs, jnp.zeros((horizon, task.spec.action_size)), steps, horizon)


def _exercise(teacher: Teacher, leads: jax.Array) -> Trace:
    task, space = teacher.task, teacher.task.context_space
    student = IdleStudent(jnp.zeros(task.spec.action_size))

    def attempt(context: jax.Array) -> Attempt:
        lead = leads[0] + (leads[1] - leads[0]) * (space.to_unit(context).mean() if space else 0)
        return made_up_attempt(
            task, context, lead + (space.solved_return if space else 0), lead > 0
        )

    def run_round(state: Any, number: jax.Array) -> tuple[Any, Trace]:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), number), _WIDTH + 1)
        numbers = number * _WIDTH + jnp.arange(_WIDTH)
        contexts = jax.vmap(teacher.propose, (None, 0, 0))(state, numbers, keys[1:])
        episodes = Round(jax.vmap(attempt)(contexts), jnp.ones(_WIDTH, bool))
        state, totals = teach(teacher, state, student, episodes, keys[0])
        return state, Trace(contexts, totals | teacher.metrics(state))

    return jax.lax.scan(run_round, teacher.init(jax.random.key(1)), jnp.arange(_ROUNDS))[1]
