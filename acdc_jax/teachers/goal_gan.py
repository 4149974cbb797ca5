"""GoalGAN (Florensa et al. 2018): a GAN learns the contexts that succeed only sometimes."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax

from acdc_envs.settings import setting
from acdc_jax.core.data import Attempt, Metrics
from acdc_jax.networks.layers import Mlp
from acdc_jax.teachers.base import Student, Teacher

_ROLLOUTS = 2
_INTERMEDIATE = (0.25, 0.75)
_NOISE_SIZE = 4
_BATCH = 64
_PRETRAINING_CONTEXTS = 1000
_REMEMBERED = 1000
_DISCRIMINATOR = Mlp((128, 128, 1))
_PRETRAINING_ROUNDS = 4
# With a shorter memory, the generator collapses to a point that wanders.
_OPTIMIZER = optax.rmsprop(1e-3, decay=0.99, initial_scale=1.0, eps=1e-10)


class Gan(NamedTuple):
    """The weights of the generator and the discriminator, and their optimiser's state."""

    params: dict[str, Any]
    optimizer: optax.OptState


class GanState(NamedTuple):
    """The GAN, the contexts now being tried with their outcomes, and those solved earlier."""

    gan: Gan
    contexts: jax.Array  # Those now being tried,
    tries: jax.Array
    successes: jax.Array
    solved: jax.Array  # and a ring of those that have succeeded.
    solved_count: jax.Array
    episodes: jax.Array


class GoalGan(Teacher):
    """`goal_gan`: draws contexts from a GAN trained on those that succeed only sometimes."""

    gan_contexts: int = setting(200, "contexts tried, twice each, between trainings", at_least=1)
    gan_iterations: int = setting(250, "gradient steps of each training", at_least=1)
    gan_noise: float = setting(0.1, "noise on a context, as a share of its range", at_least=0)
    gan_replay_share: float = setting(0.2, "share of solved contexts", at_least=0, at_most=1)

    def init(self, key: jax.Array) -> GanState:
        keys, size = jax.random.split(key, 5), len(self.space.free)
        params = {
            "generator": self._generator.init(keys[0], jnp.zeros(_NOISE_SIZE)),
            "discriminator": _DISCRIMINATOR.init(keys[1], jnp.zeros(size)),
        }
        uniform = self.space.uniform(keys[2], _PRETRAINING_CONTEXTS)
        gan = Gan(params, _OPTIMIZER.init(params))
        gan = self._train(gan, uniform, jnp.ones(len(uniform), bool), keys[3], _PRETRAINING_ROUNDS)
        solved = jnp.zeros((_REMEMBERED, uniform.shape[1]))
        return self._next_round(gan, solved, jnp.zeros((), int), keys[4])

    def propose(self, state: GanState, number: jax.Array, key: jax.Array) -> jax.Array:
        return state.contexts[number // _ROLLOUTS % self.gan_contexts]

    def observe(
        self, state: GanState, attempt: Attempt, student: Student, key: jax.Array
    ) -> tuple[GanState, Metrics]:
        # An episode that began before the last training matches none.
        matches = (state.contexts == attempt.context).all(axis=1)
        state = state._replace(
            tries=state.tries + matches,
            successes=state.successes + matches * attempt.success,
            episodes=state.episodes + matches.any(),
        )
        is_due = state.episodes == _ROLLOUTS * self.gan_contexts
        state = jax.lax.cond(is_due, lambda: self._retrain(state, key), lambda: state)
        return state, {}

    def _retrain(self, state: GanState, key: jax.Array) -> GanState:
        train_key, round_key = jax.random.split(key)
        rates = state.successes / jnp.maximum(state.tries, 1)
        labels = (_INTERMEDIATE[0] <= rates) & (rates <= _INTERMEDIATE[1])
        # With nothing to imitate, the generator would only flee to the bounds.
        gan = jax.lax.cond(
            labels.any(),
            lambda: self._train(state.gan, state.contexts, labels, train_key),
            lambda: state.gan,
        )
        is_solved = state.successes > 0
        slots = (state.solved_count + jnp.cumsum(is_solved) - 1) % _REMEMBERED
        solved = state.solved.at[jnp.where(is_solved, slots, _REMEMBERED)].set(state.contexts)
        return self._next_round(gan, solved, state.solved_count + is_solved.sum(), round_key)

    def _next_round(
        self, gan: Gan, solved: jax.Array, solved_count: jax.Array, key: jax.Array
    ) -> GanState:
        keys, count = jax.random.split(key, 4), self.gan_contexts
        points = self._generate(gan.params, count, keys[0])
        points += self.gan_noise * jax.random.normal(keys[1], points.shape)
        old = solved[jax.random.randint(keys[2], (count,), 0, solved_count.clip(max=_REMEMBERED))]
        is_old = jax.random.bernoulli(keys[3], self.gan_replay_share, (count, 1))
        contexts = jnp.where(is_old & (solved_count > 0), old, self.space.from_unit(points))
        untried = jnp.zeros(count, int)
        return GanState(gan, contexts, untried, untried, solved, solved_count, jnp.zeros((), int))

    def _train(
        self, gan: Gan, contexts: jax.Array, labels: jax.Array, key: jax.Array, rounds: int = 1
    ) -> Gan:
        """Least squares: 1 for positive contexts, -1 for others and for fakes, which aim at 0."""

        def judge(params: dict[str, Any], points: jax.Array) -> jax.Array:
            return jnp.asarray(_DISCRIMINATOR.apply(params["discriminator"], 2 * points - 1))[:, 0]

        def loss(params: dict[str, Any], key: jax.Array) -> jax.Array:
            row_key, noise_key = jax.random.split(key)
            rows = jax.random.randint(row_key, (_BATCH,), 0, len(labels))
            real = judge(params, self.space.to_unit(contexts[rows])) - (2 * labels[rows] - 1)
            fakes = self._generate(params, _BATCH, noise_key)
            caught = judge(params, jax.lax.stop_gradient(fakes)) + 1
            passed = judge(jax.lax.stop_gradient(params), fakes)
            return jnp.mean(jnp.square(real) + jnp.square(caught) + jnp.square(passed))

        def step(gan: Gan, key: jax.Array) -> tuple[Gan, None]:
            changes, optimizer = _OPTIMIZER.update(jax.grad(loss)(gan.params, key), gan.optimizer)
            return Gan(optax.apply_updates(gan.params, changes), optimizer), None

        return jax.lax.scan(step, gan, jax.random.split(key, rounds * self.gan_iterations))[0]

    def _generate(self, params: dict[str, Any], count: int, key: jax.Array) -> jax.Array:
        noise = jax.random.normal(key, (count, _NOISE_SIZE))
        return jax.nn.sigmoid(jnp.asarray(self._generator.apply(params["generator"], noise)))

    @property
    def _generator(self) -> Mlp:
        return Mlp((256, 256, len(self.space.free)))
