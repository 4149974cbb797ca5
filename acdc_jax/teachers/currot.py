"""CURROT (Klink et al. 2022): particles move towards the target while they stay mastered."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from acdc_envs.contexts import ContextSpace
from acdc_envs.errors import UsageError
from acdc_envs.parameters import context_units
from acdc_envs.settings import setting
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.teachers.base import PacedTeacher, Student
from acdc_jax.teachers.transport import moves, successes
from acdc_jax.teachers.transport.assignment import assign, squared_distances
from acdc_jax.teachers.transport.estimates import Estimate, estimate
from acdc_jax.teachers.transport.records import Records

Model = Callable[[jax.Array], Estimate]
_JITTER = 0.001
_BANDWIDTH_PER_RADIUS = 0.3
_ANCHOR_NOISE_PER_EPSILON = 0.005


class Curriculum(NamedTuple):
    """CURROT's particles (the contexts to practise), its buffers of episodes, and its phase."""

    particles: jax.Array
    successes: Records
    failures: Records  # The newest first.
    lowest_score: jax.Array  # Of the first update's episodes.
    searching: jax.Array
    gate_open: jax.Array


class CurrotState(NamedTuple):
    """The curriculum, the episodes that await its next update, and the count of episodes seen."""

    curriculum: Curriculum
    pending: Records
    episodes: jax.Array
    models: Any = ()  # For a subclass that learns from the episodes.


class Currot(PacedTeacher):
    """`currot`: moves a set of contexts towards the task's own while the agent masters them."""

    particles: int = setting(100, "N, the particles, and the size of each buffer", at_least=3)
    transport_epsilon: float = setting(0.5, "ε; a particle moves by at most its root", above=0)
    wait_for_gate: bool = setting(
        True, "hold the particles still until their mean estimated return first reaches δ"
    )
    constant_bonus: float = setting(0.0, "added to each return that the teacher sees, as a control")
    bonus_fade_episodes: float = setting(
        0.0, "if above 0, that bonus is divided by 1 + the episodes so far / this", at_least=0
    )

    def check(self) -> None:
        if self.episodes_per_update >= self.particles:
            raise UsageError(
                f"episodes_per_update ({self.episodes_per_update}) must be below "
                f"particles ({self.particles})"
            )

    def init(self, key: jax.Array) -> CurrotState:
        dimensions = len(self.space.low)
        empty = Records.empty(self.particles, dimensions)
        flags = jnp.ones((), bool), jnp.zeros((), bool)
        curriculum = Curriculum(
            self.space.uniform(key, self.particles), empty, empty, jnp.zeros(()), *flags
        )
        pending = Records.empty(self.episodes_per_update, dimensions)
        return CurrotState(curriculum, pending, jnp.zeros((), int))

    def propose(self, state: CurrotState, number: jax.Array, key: jax.Array) -> jax.Array:
        particle_key, jitter_key = jax.random.split(key)
        particle = jax.random.choice(particle_key, state.curriculum.particles)
        jitter = _JITTER * jax.random.uniform(jitter_key, particle.shape, minval=-1)
        return super().space.clip(
            (particle + jitter * self.space.extent) * context_units(self.task)
        )

    @property
    def space(self) -> ContextSpace:
        """The task's box of contexts in its `context_units`, in which all distances are taken."""
        space, units = super().space, context_units(self.task)
        return space._replace(low=space.low / units, high=space.high / units)

    def targets(self, count: int, key: jax.Array) -> jax.Array:
        return super().targets(count, key) / context_units(self.task)

    def observe(
        self, state: CurrotState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[CurrotState, Metrics]:
        return self.record(state, attempt.context, self.score(attempt), 0.0, key), {}

    def record(
        self, state: CurrotState, context: jax.Array, score: jax.Array, appeal: Any, key: jax.Array
    ) -> CurrotState:
        """Return the state with one more episode's `context`, `score` and `appeal` recorded.

        Every `episodes_per_update` episodes, this also updates the curriculum.
        """
        slot = state.episodes % self.episodes_per_update
        entry = context / context_units(self.task), score + self.bonus(state), appeal, True
        pending = Records(*(a.at[slot].set(b) for a, b in zip(state.pending, entry, strict=True)))
        curriculum = jax.lax.cond(
            slot == self.episodes_per_update - 1,
            lambda: self.update(state.curriculum, pending, key),
            lambda: state.curriculum,
        )
        return CurrotState(curriculum, pending, state.episodes + 1, state.models)

    def bonus(self, state: CurrotState) -> jax.Array:
        """Return what is added to the next episode's return, in a control experiment."""
        fade = self.bonus_fade_episodes
        return self.constant_bonus * jnp.where(fade > 0, fade / (fade + state.episodes), 1)

    def update(self, curriculum: Curriculum, new: Records, key: jax.Array) -> Curriculum:
        """Return `curriculum` with the `new` episodes in its buffers, and its particles moved.

        With `wait_for_gate`, they stay until their mean estimated return first reaches δ.
        """
        admit_key, thinning_key, repair_key, move_key = jax.random.split(key, 4)
        curriculum = self._admit(curriculum, new, admit_key)
        model = self.performance_model(curriculum, thinning_key)
        is_ready = model(curriculum.particles).score.mean() >= self.return_threshold
        gate_open = curriculum.gate_open | is_ready | (not self.wait_for_gate)
        particles = jax.lax.cond(
            gate_open,
            lambda: self._move(self._repair(curriculum, model, repair_key), model, move_key),
            lambda: curriculum.particles,
        )
        return curriculum._replace(particles=particles, gate_open=gate_open)

    def performance_model(self, curriculum: Curriculum, key: jax.Array) -> Model:
        """Return a function that estimates the return at contexts, from the buffered episodes."""
        records = curriculum.successes.then(curriculum.failures)
        records = records.take(jax.random.permutation(key, records.size))
        return functools.partial(estimate, records, _BANDWIDTH_PER_RADIUS * self._radius)

    def metrics(self, state: CurrotState) -> Metrics:
        return {"gate_open": state.curriculum.gate_open, "searching": state.curriculum.searching}

    @property
    def working_bytes(self) -> int:
        """The memory to compare every candidate with every record, in a few float32 arrays."""
        return 14 * self.particles * moves.CANDIDATES * 2 * self.particles

    @property
    def _radius(self) -> jax.Array:
        return jnp.sqrt(self.transport_epsilon)

    def _admit(self, old: Curriculum, new: Records, key: jax.Array) -> Curriculum:
        threshold, targets = self.return_threshold, self.targets(self.particles, key)
        kept, admitted = jax.lax.cond(
            old.searching,
            lambda: successes.admit_while_searching(old.successes, new),
            lambda: successes.admit_mastered(old.successes, new, threshold, targets),
        )
        failed = new.only(~admitted & old.gate_open).take(slice(None, None, -1))
        return old._replace(
            successes=kept,
            failures=failed.then(old.failures).packed(self.particles),
            lowest_score=jnp.where(old.successes.filled.any(), old.lowest_score, new.scores.min()),
            searching=old.searching & (successes.median_score(old.successes) <= threshold),
        )

    def _anchors(self, curriculum: Curriculum, key: jax.Array) -> jax.Array:
        """Successful contexts, scattered the more widely the further they fall short of δ."""
        source_key, noise_key = jax.random.split(key)
        sources = successes.anchor_sources(curriculum.successes, curriculum.searching, source_key)
        worst = jnp.maximum(self.return_threshold - curriculum.lowest_score, 1e-6)
        shortfall = jnp.clip((self.return_threshold - sources.scores) / worst, 0, 1)
        least_std = _ANCHOR_NOISE_PER_EPSILON * self.transport_epsilon
        std = least_std + shortfall[:, None] * self.space.extent / 4
        return successes.scatter(sources.contexts, std, self.space, noise_key)

    def _repair(self, curriculum: Curriculum, model: Model, key: jax.Array) -> jax.Array:
        """The particles, of which those estimated below δ have jumped to anchors."""
        particles, anchors = curriculum.particles, self._anchors(curriculum, key)
        failing = model(particles).score < self.return_threshold
        usable = model(anchors).score >= self.return_threshold
        usable |= usable.sum() < failing.sum()
        chosen = assign(squared_distances(particles, anchors), usable, failing)
        return jnp.where(failing[:, None], anchors[chosen], particles)

    def _move(self, particles: jax.Array, model: Model, key: jax.Array) -> jax.Array:
        target_key, line_key, offset_key = jax.random.split(key, 3)
        targets = self.targets(self.particles, target_key)
        directions = moves.sliced_directions(particles, targets, line_key)
        is_mastered = model(particles).score >= self.return_threshold
        offsets = moves.candidate_offsets(directions, is_mastered, self._radius, offset_key)
        candidates = self.space.clip(particles[:, None] + offsets)
        choose = functools.partial(moves.best_candidate, threshold=self.return_threshold)
        return jax.vmap(choose)(candidates, particles + directions, jax.vmap(model)(candidates))
