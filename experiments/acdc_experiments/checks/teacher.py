"""Checks of a teacher, on made-up episodes whose returns fall with the distance from a corner."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.plugins.locations import expect
from acdc_envs.task import Observation, Outcome, Task
from acdc_experiments.checks import SHAPES, Check, Exercise
from acdc_jax.config.config import Config
from acdc_jax.core.data import Attempt
from acdc_jax.loop.teaching import Round, teach
from acdc_jax.runs.shapes import check_state
from acdc_jax.teachers import Teacher

_WIDTH = 4
_ROUNDS = 16
# Each case's return at the easiest context and at the hardest, less the task's solved return.
_CASES = {"graded": (2.0, -2.0), "always solved": (1.0, 1.0), "never solved": (-1.0, -1.0)}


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


def teacher_checks(name: str, task: str = "point_mass", **settings: Any) -> dict[str, Check]:
    """Return the checks of the teacher `name` on `task`, in order."""
    config = Config(task, teacher=name, preset="smoke", backend="native", **settings)
    teacher, key = config.trainer().teacher, jax.random.key(0)
    exercise, space = Exercise(teacher, _exercise, _CASES), teacher.task.context_space

    def shapes() -> None:
        shape = jax.eval_shape(teacher.propose, jax.eval_shape(teacher.init, key), 0, key).shape
        wanted = teacher.task.sample_context(key).shape
        problem = f"propose gives shape {shape}, and a context has {wanted}"
        expect(shape == wanted, problem, teacher, "propose")
        exercise.scalar_metrics()

    def within_bounds() -> None:
        for case, result in exercise.results.items():
            if space:
                problem = f"a context lies outside {space.low} to {space.high} ({case})"
                expect(space.holds(result["context"]), problem, teacher, "propose")

    return {
        SHAPES: shapes,
        "finite, with equal returns too": exercise.finite,
        "contexts within bounds": within_bounds,
        "state that can be saved": lambda: check_state(teacher, jax.eval_shape(teacher.init, key)),
    }


def made_up_attempt(task: Task, context: jax.Array, score: Any, success: Any) -> Attempt:
    """Return an episode of `task` in `context` that rests where it starts.

    It earns its whole return, `score`, at the first step, and has this `success` at every step.
    """
    horizon, start = task.spec.horizon, task.reset(jax.random.key(0), context).obs
    obs = jax.tree.map(lambda field: jnp.tile(field, (horizon + 1, 1)), start)
    never = jnp.zeros(horizon, bool)
    steps = Outcome(jnp.zeros(horizon).at[0].set(score), never | success, never)
    return Attempt.of(context, obs, jnp.zeros((horizon, task.spec.action_size)), steps, horizon)


def _exercise(teacher: Teacher, easiest: jax.Array, hardest: jax.Array) -> dict[str, Any]:
    task, space = teacher.task, teacher.task.context_space
    student = IdleStudent(jnp.zeros(task.spec.action_size))

    def attempt(context: jax.Array) -> Attempt:
        lead = easiest + (hardest - easiest) * (space.to_unit(context).mean() if space else 0)
        return made_up_attempt(
            task, context, lead + (space.solved_return if space else 0), lead > 0
        )

    def run_round(state: Any, number: jax.Array) -> tuple[Any, dict[str, Any]]:
        keys = jax.random.split(jax.random.fold_in(jax.random.key(0), number), _WIDTH + 1)
        numbers = number * _WIDTH + jnp.arange(_WIDTH)
        contexts = jax.vmap(teacher.propose, (None, 0, 0))(state, numbers, keys[1:])
        episodes = Round(jax.vmap(attempt)(contexts), jnp.ones(_WIDTH, bool))
        state, totals = teach(teacher, state, student, episodes, keys[0])
        return state, {"context": contexts, "metrics": totals | teacher.metrics(state)}

    return jax.lax.scan(run_round, teacher.init(jax.random.key(1)), jnp.arange(_ROUNDS))[1]
