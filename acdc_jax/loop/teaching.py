"""Showing a teacher the episodes that have ended, and logging what it chose and saw."""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp

from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.core.trees import take
from acdc_jax.teachers.base import Student, Teacher

_LOGGED_CONTEXTS = 24


class Source(Protocol):
    """Episodes that `teach` can show to a teacher, one at a time."""

    @property
    def complete(self) -> jax.Array:
        """A flat mask of the episodes to show."""

    def attempt(self, index: jax.Array) -> Attempt:
        """Return the episode at this `index` of the mask `complete`."""
        ...


class Round(NamedTuple):
    """Episodes that ran side by side, and a mask of those to show to the teacher."""

    attempts: Attempt
    complete: jax.Array

    def attempt(self, index: jax.Array) -> Attempt:
        """Return the episode at this `index` of the mask `complete`."""
        return take(self.attempts, index)


class TeachingLog(NamedTuple):
    """The contexts played, a mask of the episodes shown, and the metrics that `teach` summed."""

    contexts: jax.Array
    complete: jax.Array
    totals: Metrics


def teach(
    teacher: Teacher, state: Any, student: Student, source: Source, key: jax.Array
) -> tuple[Any, Metrics]:
    """Show `teacher` each complete episode of `source`. Return its state and its summed metrics.

    Runs fall due for a teacher's costly updates at different times. Under a plain `vmap` each would
    pay for one after every episode, so they take turns.
    """
    # As plain leaves: JAX would put booleans in the pytrees, which Brax's normaliser converts.
    leaves, structure = jax.tree.flatten((teacher, state, student, source, key))
    in_turns = jax.custom_batching.sequential_vmap
    return in_turns(lambda own: _teach(*jax.tree.unflatten(structure, own)))(leaves)


def _teach(
    teacher: Teacher, state: Any, student: Student, source: Source, key: jax.Array
) -> tuple[Any, Metrics]:
    (order,) = jnp.nonzero(source.complete, size=len(source.complete))

    @jax.jit
    def observe(state: Any, turn: jax.Array) -> tuple[Any, Metrics]:
        attempt = source.attempt(order[turn])
        state, metrics = teacher.observe(state, attempt, student, jax.random.fold_in(key, turn))
        # Without a metric, the default teacher's turns are compiled away.
        scored = {"train_return": teacher.score(attempt)} if teacher.needs_context_space else {}
        return state, scored | metrics

    def show(turn: jax.Array, carry: tuple[Any, Metrics]) -> tuple[Any, Metrics]:
        state, metrics = observe(carry[0], turn)
        return state, jax.tree.map(jnp.add, carry[1], metrics)

    with jax.default_matmul_precision("float32"):
        zeros = dict.fromkeys(observe.eval_shape(state, order[0])[1], jnp.zeros(()))
        return jax.lax.fori_loop(0, source.complete.sum(), show, (state, zeros))


def teaching_metrics(teacher: Teacher, state: Any, logs: TeachingLog) -> Metrics:
    """Return the metrics of `teacher`, and of the contexts that it chose, from an epoch's `logs`.

    The entry `contexts` is an evenly spaced sample of the contexts that were practised.
    """
    complete = logs.complete.ravel()
    contexts = logs.contexts.reshape(len(complete), -1)
    metrics = teacher.metrics(state)
    metrics |= {name: totals.sum() / complete.sum() for name, totals in logs.totals.items()}
    for name, values in teacher.task.context_metrics(contexts).items():
        metrics[name] = jnp.nanmedian(jnp.where(complete, values, jnp.nan))
    if teacher.needs_context_space:
        ranks = jnp.arange(_LOGGED_CONTEXTS) * complete.sum() // _LOGGED_CONTEXTS
        chosen = contexts[jnp.searchsorted(jnp.cumsum(complete), ranks, side="right")]
        metrics["contexts"] = jnp.where(complete.any(), chosen, jnp.nan)
    return metrics
